"""Find the photos under a root. This is defined in `texstore.sources`."""

from texstore.sources import Found, Unreadable, scan

__all__ = ["Found", "Unreadable", "scan"]
