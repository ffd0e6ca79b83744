"""When two names of a concept or a class are one name. Labels, catalogs, models and queries all ask here."""

import unicodedata


def tidy_name(name: str) -> str:
    """The form in which a name is kept: accents composed, and single spaces between its words."""
    return " ".join(unicodedata.normalize("NFC", name).split())


def fold_name(name: str) -> str:
    """The form in which names are compared, whatever their case, spacing and Unicode form."""
    return tidy_name(unicodedata.normalize("NFKC", name).casefold())
