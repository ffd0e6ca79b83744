"""Read a file under a root. This is defined in `texstore.sources`."""

from texstore.sources import locate, read_file, read_photo

__all__ = ["locate", "read_file", "read_photo"]
