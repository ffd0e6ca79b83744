"""Similarity, filters and the index."""
