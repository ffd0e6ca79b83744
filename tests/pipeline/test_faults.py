"""Short runs of the fault benchmark. Each has its own cluster and, for S3, its own server and dummy keys."""

import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest


def run_trials(tmp_path, place, kills, races, *more):
    """Give the names of the trials, all of which have ended well."""
    options = [f"--place={place}", f"--kills={kills}", f"--races={races}", f"--keep={tmp_path}", *more]
    command = [sys.executable, "-m", "benchmarks.faults", *options]
    done = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    names = re.findall(r"^ok +(.*?) \(", done.stdout, re.MULTILINE)
    assert len(names) == kills + races
    return names


def test_kills_and_races_on_disk(tmp_path):
    names = run_trials(tmp_path, "disk", 11, 6)
    steps = ("ingest", "tiled", "backfill", "label", "train", "classify", "compact", "prune", "forget")
    assert {f"kill driver of {step}" for step in steps} < set(names)
    assert {word for name in names if name.startswith("race") for word in name.split()} > set(steps)


@pytest.mark.skipif(not shutil.which("weed"), reason="SeaweedFS is absent; put `weed` on the PATH")
def test_kills_and_races_on_s3(tmp_path):
    run_trials(tmp_path, "s3", 4, 1, "--only=of (ingest|label|forget)|race label and ingest")
