"""Small photo archives for tests, and what a store holds in a form that two stores can be compared by."""

import json
import multiprocessing
import subprocess
import sys

import numpy as np
from PIL import Image

import texstore

CLASSES = ("void", "sky", "sea", "sand")
_COLOURS = np.array([(0, 0, 0), (120, 170, 235), (20, 80, 120), (215, 190, 140)])
_GRAIN = np.array([0, 1, 14, 28])


def make_beach(seed, width=160, height=128):
    """Smooth sky over rippled sea over grainy sand, different for each seed. Gives pixels and mask."""
    rng = np.random.default_rng(seed)
    y, x = np.mgrid[:height, :width]
    horizon, shore = rng.uniform(0.3, 0.4) * height, rng.uniform(0.66, 0.74) * height
    mask = (1 + (y > horizon) + (y > shore + 3 * np.sin(x / 15 + seed))).astype(np.uint8)
    noise = np.where(mask == 2, rng.normal(size=(height, 1)), rng.normal(size=(height, width)))
    pixels = _COLOURS[mask] + rng.uniform(-12, 12, 3) + (noise * _GRAIN[mask])[..., None]
    return pixels.clip(0, 255).astype(np.uint8), mask


def save(pixels, path, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(pixels).save(path, **options)
    return path


def make_archive(folder, seeds, *, masks=None, **size):
    """Write beach-SEED.jpg for each seed, and with `masks` its mask there and ../classes.txt."""
    for seed in seeds:
        pixels, mask = make_beach(seed, **size)
        save(pixels, folder / f"beach-{seed}.jpg", quality=92)
        if masks is not None:
            save(mask, masks / f"beach-{seed}.png")
    if masks is not None:
        (masks.parent / "classes.txt").write_text("\n".join(CLASSES))
    return folder


def contents(store):
    """Everything that readers get, by photo, without the ids: they depend on the order of commits."""
    opened = texstore.open(store)
    images = opened.images
    ids = images.image.values
    tables = [opened.features(images=ids, of=kind) for kind in ("regions", "patches")]
    found = {}
    for image, root, path in zip(ids, images.root.values, images.path.values, strict=True):
        regions, patches = (
            {name: values[table["image"] == image] for name, values in table.items()} for table in tables
        )
        patches["region"] = np.where(patches["region"] < 0, -1, patches["region"] - regions["region"][0])
        found[root, path] = {
            name: values.tolist()
            for name, values in (regions | patches).items()
            if name not in ("image", "patch")
        }
    return found


def run_command(*arguments, status=0, **options):
    """Run the real command line. With --json among the arguments, give its parsed output."""
    command = [sys.executable, "-m", "texstore", *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True, **options)
    assert done.returncode == status, done.stdout + done.stderr
    assert "Traceback" not in done.stderr, done.stderr
    return json.loads(done.stdout) if "--json" in command and done.stdout else done


def passes_in_a_fork(check):
    """Tell whether a function returns in a forked process, without failing or hanging."""
    process = multiprocessing.get_context("fork").Process(target=check)
    process.start()
    process.join(60)
    process.kill()
    return process.exitcode == 0
