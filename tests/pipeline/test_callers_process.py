"""Importing and using the library leaves its caller's process as it was."""

import subprocess
import sys

SCRIPT = """
import copy, gc, logging, os, signal, sys, warnings

# What these do as they load is their own affair.
import dask, distributed, imagecodecs, numba, numpy as np, pandas, pillow_heif, scipy.sparse.csgraph
import scipy.ndimage, skimage, tifffile, xarray, zarr
from PIL import AvifImagePlugin, Image, ImageFile

def state():
    loggers = [logging.getLogger(name) for name in ("", "distributed", "tifffile", "PIL", "numba")]
    return {
        "zarr": copy.deepcopy(zarr.config.config),
        "warnings": list(warnings.filters),
        "collector": (gc.isenabled(), gc.get_freeze_count()),
        "loggers": [(one.level, list(one.handlers), list(one.filters)) for one in loggers],
        "pillow": (Image.MAX_IMAGE_PIXELS, ImageFile.LOAD_TRUNCATED_IMAGES),
        "threads": (AvifImagePlugin.DEFAULT_MAX_THREADS, pillow_heif.options.DECODE_THREADS),
        "environment": dict(os.environ),
        "signals": [signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)],
        "numpy": np.geterr(),
    }

os.mkdir("photos")
picture = Image.fromarray(np.random.default_rng(0).integers(0, 256, (96, 128, 3), np.uint8))
picture.save("photos/a.tif")
picture.save("photos/b.avif")
pillow_heif.from_pillow(picture).save("photos/c.heic")
before = state()

import texstore

assert texstore.ingest("photos", store="store", workers=1).added == 3
store = texstore.open("store")
assert store.patches.wlc.values.shape == (36, 96)
for name in os.listdir("photos"):
    assert store.search(open(f"photos/{name}", "rb").read(), k=1)
changed = {name: (before[name], now) for name, now in state().items() if now != before[name]}
sys.exit(f"changed: {changed}" if changed else 0)
"""


def test_the_callers_process_is_left_alone(tmp_path):
    done = subprocess.run([sys.executable, "-c", SCRIPT], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
