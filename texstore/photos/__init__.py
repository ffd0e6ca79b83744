"""Decode photos, and read their metadata."""

import logging
import warnings


def silence_decoders() -> None:
    """Drop the decoders' remarks on flawed metadata, which are harmless and name no file.

    This changes the whole process, so only texstore's own call it: the command line and local workers.
    """
    warnings.filterwarnings("ignore", category=UserWarning, module=r"PIL\.TiffImagePlugin")
    logging.getLogger("tifffile").addHandler(logging.NullHandler())
