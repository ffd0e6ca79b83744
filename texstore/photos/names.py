"""File names as text that can be stored and shown, and the names that photos have."""

import re

PICTURE_SUFFIXES = frozenset(
    "jpg jpeg jpe jfif mpo png tif tiff webp avif heic heif hif gif bmp".split()  # noqa: SIM905
)
RAW_SUFFIXES = frozenset(
    "3fr arw cr2 cr3 crw dcr dng erf iiq kdc mef mos mrw nef nrw orf pef raf raw rw2 rwl sr2 srf srw x3f".split()  # noqa: SIM905, E501
)
PHOTO_SUFFIXES = PICTURE_SUFFIXES | RAW_SUFFIXES

# The escape character is U+FFFD, which no ordinary name holds, unlike % and the backslash.
_UNSTORABLE = re.compile("[\ud800-\udfff\ufffd]")
_ESCAPED = re.compile("\ufffd(d[89a-f][0-9a-f]{2}|fffd)")
# Control characters, surrogates, line separators, and the marks that reverse the direction of text.
_UNSHOWABLE = re.compile("[\x00-\x1f\x7f-\x9f\ud800-\udfff\u2028-\u202e\u2066-\u2069]")


def escape(name: str) -> str:
    """Turn a name from the operating system into valid UTF-8 text. Ordinary names stay as they are.

    A byte that is not UTF-8 becomes U+FFFD and four hex digits: Latin-1 ``café`` is ``caf�dce9``.
    """
    return name if name.isascii() else _UNSTORABLE.sub(lambda match: f"\ufffd{ord(match[0]):04x}", name)


def unescape(text: str) -> str:
    """Give back the name that `escape` was given."""
    return _ESCAPED.sub(lambda match: chr(int(match[1], 16)), text)


def shown(text: str) -> str:
    """Spell out the characters that would move a terminal's cursor or disguise a name."""
    return _UNSHOWABLE.sub(lambda match: ascii(match[0])[1:-1], text)


def split_suffix(path: str) -> tuple[str, str]:
    """Split ``a/b.JPG`` into ``a/b`` and ``jpg``. The suffix is empty if there is none."""
    stem, dot, suffix = path.rpartition(".")
    return (stem, suffix.lower()) if dot and "/" not in suffix else (path, "")
