"""The columns of the `scene` feature set."""

VERSION = 1
BLOCKS = {"wlc": 96, "colour": 6, "position": 4, "context": 12}
WIDTH = sum(BLOCKS.values())
