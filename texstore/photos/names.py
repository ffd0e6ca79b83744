"""File names as text that can be stored and shown, and the names that photos have."""

import re

PICTURE_SUFFIXES = frozenset(
    """
    jpg jpeg jpe jfif mpo png tif tiff btf tf8 webp avif heic heif hif gif bmp jxl jp2 j2k j2c jpc jpf jpx
    """.split()  # noqa: SIM905
)
RAW_SUFFIXES = frozenset(
    "3fr arw cr2 cr3 crw dcr dng erf iiq kdc mef mos mrw nef nrw orf pef raf raw rw2 rwl sr2 srf srw x3f".split()  # noqa: SIM905, E501
)
TIFF_SUFFIXES = frozenset({"tif", "tiff", "btf", "tf8"})
PHOTO_SUFFIXES = PICTURE_SUFFIXES | RAW_SUFFIXES
# Videos and other pictures. An ingest counts them, so that no one takes them for included.
UNSUPPORTED_SUFFIXES = frozenset(
    """
    3g2 3gp asf avi braw crm divx dv flv insv lrv m2t m2ts m2v m4v mkv mod mov mp4 mpeg mpg mts mxf ogv qt r3d
    tod vob webm wmv
    ai apng ari bay bpg cap cur czi dcm dds dib dpx emf eps exr fff fit fits flif fts gpr hdp hdr heics
    icns ico insp j2p jng jpm jps jxr k25 kra lif mdc mng nd2 ndpi ora ori pam pbm pcd pct pcx pfm pgm pic
    pict pnm ppm psb psd psp ptx qoi ras rgb rwz sgi svg svgz svs tga wbmp wdp wmf xbm xcf xpm
    """.split()  # noqa: SIM905
)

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


def is_media(path: str) -> bool:
    """Whether a path is named like a picture or a video, of a kind that texstore reads or not."""
    suffix = split_suffix(path)[1]
    return suffix in PHOTO_SUFFIXES or suffix in UNSUPPORTED_SUFFIXES
