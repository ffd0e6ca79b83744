import contextlib
import os
import pty
import subprocess
import sys

from tests.archives import make_archive, run_command


def test_ingest_status_and_changes_speak_json(tmp_path, scheduler):
    photos = make_archive(tmp_path / "photos", range(2))
    (photos / "bad\x1b[2J.jpg").write_text("no")
    place = {"cwd": tmp_path, "env": os.environ | {"TEXSTORE_STORE": "named.zarr"}}
    report = run_command("ingest", "photos", "--scheduler", scheduler, "--json", **place)
    expected = {"added": 2, "unchanged": 0, "moved": 0, "changed": 0, "missing": 0, "failed": 1, "waiting": 0}
    assert expected.items() <= report.items()
    status = run_command("status", "--store", tmp_path / "named.zarr", "--json")
    assert {
        "files": 2,
        "images": 2,
        "regions": report["regions"],
        "patches": 40,
        "failed": 1,
    }.items() <= status.items()
    assert run_command("changes", 1, "--json", **place)["added_images"] == [0, 1]
    listed = run_command("status", "--failed", **place).stdout
    assert "photos/bad\\x1b[2J.jpg" in listed and "\x1b" not in listed


def test_exit_statuses_tell_failure_from_wrong_usage(tmp_path):
    assert "texstore ingest" in run_command("status", cwd=tmp_path, status=1).stderr
    assert "mounted" in run_command("ingest", "typo", "--json", cwd=tmp_path, status=1)["error"]
    assert "size is 5" in run_command("ingest", ".", "--size", 5, cwd=tmp_path, status=2).stderr
    run_command("ingest", cwd=tmp_path, status=2)
    assert not list(tmp_path.iterdir())


def test_a_terminal_gets_a_progress_bar_with_rate_and_time_left(tmp_path, scheduler):
    make_archive(tmp_path / "photos", range(3))
    screen, terminal = pty.openpty()
    command = [sys.executable, "-m", "texstore", "ingest", "photos", "--scheduler", scheduler]
    env = os.environ | {"TERM": "xterm"}
    with subprocess.Popen(command, cwd=tmp_path, stdout=subprocess.PIPE, stderr=terminal, env=env) as process:
        os.close(terminal)
        shown = b""
        with contextlib.suppress(OSError):  # how Linux says that the other end has closed
            while piece := os.read(screen, 4096):
                shown += piece
        assert b"3 added" in process.communicate()[0]
    os.close(screen)
    assert all(word in shown for word in (b"Ingesting", b"3/3", b"/s", b"left")), shown


def test_help_loads_no_heavy_library():
    script = "import sys, texstore.cli; print(*{name.partition('.')[0] for name in sys.modules})"
    loaded = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, check=True
    ).stdout.split()
    assert not {"numpy", "zarr", "prefect", "distributed", "PIL", "fastapi"} & set(loaded)


def test_a_rescan_that_finds_nothing_new_loads_no_heavy_library(tmp_path, store, ingest):
    ingest(photos := make_archive(tmp_path / "photos", [0]))
    script = "import sys, texstore; assert texstore.ingest(*sys.argv[1:]).unchanged; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script, photos, store], text=True).split()
    assert not {"numba", "zarr", "prefect", "distributed", "faiss", "pandas"} & set(loaded)
