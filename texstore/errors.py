"""Every error that texstore raises on purpose. Each says what, where and what to do."""


class TexstoreError(Exception):
    """A failure that the user can act on. Fronts show its message without a traceback."""


class UsageError(TexstoreError, ValueError):
    """An argument has a value that cannot work."""


class NotFoundError(TexstoreError, LookupError):
    """An id, path or name is not in the store."""


class NotReadyError(TexstoreError):
    """A step was run before the one that it needs."""


class ConflictError(TexstoreError):
    """A change would erase what someone else has done since."""


class PathError(TexstoreError):
    """A failure that concerns one file, folder or URL."""

    def __init__(self, path: object, reason: str) -> None:
        super().__init__(str(path), reason)
        self.path = str(path)
        self.reason = reason

    def __str__(self) -> str:
        return f"{self.path}: {self.reason}"


class InputError(PathError):
    """A photo, mask, annotation, catalog or model cannot be used until it changes."""


class PassingError(PathError):
    """An I/O failure that may be gone on the next try."""


class ChangingError(PassingError):
    """A file changed while it was being read."""


class StoreError(PathError):
    """A store cannot be opened or written as asked."""


class DamagedError(StoreError):
    """A stored object is missing or fails its checksum."""
