"""Compact, verify, repair and prune."""
