"""Importing this loads all that drivers and workers would load for themselves. The fork server does so."""

import gc
import importlib
import pkgutil
import tempfile
from pathlib import Path

import numpy as np

import texstore
import texstore.pipeline
from tests.archives import make_archive

for module in pkgutil.walk_packages(texstore.pipeline.__path__, "texstore.pipeline."):
    importlib.import_module(module.name)
for name in ("benchmarks.faults", "distributed", "texstore.api", "texstore.annotations.source"):
    importlib.import_module(name)
with tempfile.TemporaryDirectory() as folder:
    texstore.show(make_archive(Path(folder), [0]) / "beach-0.jpg", Path(folder, "no store"))
for describe in (texstore.wlc, texstore.wsd):
    describe(np.zeros((64, 64), np.uint8))
gc.freeze()
