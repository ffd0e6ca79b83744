"""A short, seeded run of the fault script."""

from benchmarks.faults import run_trials


def test_kills_and_races_on_disk(tmp_path):
    assert run_trials(tmp_path, str(tmp_path / "stores"), kills=8, races=5) == {
        ("kills", True): 8,
        ("races", True): 5,
    }


def test_kills_and_races_on_s3(tmp_path, s3):
    assert run_trials(tmp_path, s3, kills=3, races=1) == {("kills", True): 3, ("races", True): 1}
