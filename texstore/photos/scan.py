"""Find the photos under a root. This is defined in `texstore.sources`."""

from texstore.sources import Found, Unreadable, scan
from texstore.sources.folder import OWN_MARKS

__all__ = ["OWN_MARKS", "Found", "Unreadable", "scan"]
