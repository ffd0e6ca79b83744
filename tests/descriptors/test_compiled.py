import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import texstore
from texstore.descriptors.compiled import kernel


def run(code, **options):
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, **options)
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout.strip()


def test_readers_load_no_numba():
    code = """
import sys, texstore.descriptors.sets as sets, texstore.descriptors.picture
[sets.feature_set(name) for name in (*sets.DEFAULT_SETS, "max-square-rgb")]
print("numba" in sys.modules)
"""
    assert run(code) == "False"


def test_warm_up_leaves_nothing_to_compile_and_exits_cleanly():
    code = """
import sys, numpy as np
from numba.core.event import install_recorder
from tests.descriptors.planes import awkward_regions
from texstore.descriptors.picture import Picture
from texstore.descriptors.sets import DEFAULT_SETS
from texstore.descriptors.sets import feature_set
with install_recorder("numba:compile") as compiles:
    for shape in (600, 800), (75, 41):
        pixels = np.random.default_rng(0).integers(0, 256, (*shape, 3), np.uint8)
        pixels.flags.writeable = shape[0] == 75
        picture, regions = Picture(pixels), awkward_regions(shape)
        regions.numbers.flags.writeable = shape[0] == 75
        for chosen in map(feature_set, DEFAULT_SETS):
            chosen.compute(*([picture] if chosen.grid else [picture, regions]))
print(len(compiles.buffer), "numba.np.linalg" in sys.modules)
"""
    root = Path(__file__).parents[2]
    run("from texstore.descriptors.sets import warm_up; warm_up()", cwd=root)
    assert run(code, cwd=root) == "0 False"


def test_a_read_only_package_compiles_once_until_its_folder_changes(tmp_path):
    package = tmp_path / "site" / "texstore"
    shutil.copytree(Path(texstore.__file__).parent, package, ignore=shutil.ignore_patterns("__pycache__"))
    (package / "descriptors" / "__pycache__").touch()  # unlike permissions, a file in the way stops root too
    code = """
import numpy as np
from texstore.descriptors import colour, picture
assert "site" in colour.__file__ and colour.planes(picture.Picture(np.ones((2, 2, 3), "u1")), "grey").all()
print(sum(colour._convert.stats.cache_hits.values()))
"""
    env = {name: value for name, value in os.environ.items() if name != "NUMBA_CACHE_DIR"}

    def run_at(home):
        return run(code, cwd=package.parent, env=env | {"HOME": str(home), "XDG_CACHE_HOME": str(home)})

    assert [run_at(tmp_path / "home"), run_at(tmp_path / "home")] == ["0", "1"]
    with (package / "descriptors" / "lanes.py").open("a") as neighbour:
        neighbour.write("# edited\n")
    assert run_at(tmp_path / "home") == "0"
    (tmp_path / "no home").touch()
    assert run_at(tmp_path / "no home") == "0"


def test_of_several_processes_one_compiles(tmp_path):
    code = """
import numpy as np
from texstore.descriptors import wlc
wlc.describe_patches(np.zeros((1, 4, 4), np.int8), 4)
print(sum(wlc._describe.stats.cache_misses.values()))
"""
    with ThreadPoolExecutor(3) as pool:
        misses = pool.map(lambda _: run(code, env=os.environ | {"NUMBA_CACHE_DIR": str(tmp_path)}), range(3))
    assert sorted(misses) == ["0", "0", "1"]


@pytest.mark.parametrize("suffix", ["nbi", "nbc"])
def test_a_damaged_cache_file_is_made_again(tmp_path, monkeypatch, suffix):
    monkeypatch.setattr("numba.config.CACHE_DIR", str(tmp_path))

    def double(value):
        return 2 * value

    def is_loaded():
        compiled = kernel(double)
        assert compiled(21) == 42
        return bool(compiled.stats.cache_hits)

    assert not is_loaded()
    [file] = tmp_path.rglob(f"*.{suffix}")
    whole = file.read_bytes()
    half = len(whole) // 2
    for damaged in (b"", whole[:half], bytes(len(whole)), whole[:half] + bytes(64) + whole[half + 64 :]):
        file.write_bytes(damaged)
        assert [is_loaded(), is_loaded()] == [False, True]
