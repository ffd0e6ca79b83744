"""What the command line decides before and after a command."""

import os
import signal
import subprocess
import sys

import click
import pytest
from click.testing import CliRunner

from texstore import cli
from texstore.cli.prefect_api import has_prefect_api
from texstore.flows import turn_off_usage_reports

URL = "http://127.0.0.1:9/api"
PROFILES = f'active = "a"\n[profiles.a]\nPREFECT_API_URL = "{URL}"'


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ({}, False),
        ({".env": f"export prefect_api_url='{URL}'  # ours"}, True),
        ({".env": f"# PREFECT_API_URL={URL}"}, False),
        ({".env/pyvenv.cfg": ""}, False),
        ({"prefect.toml": f'api.url = "{URL}"'}, True),
        ({"prefect.toml": f'api.url = "{URL}"', ".env": "PREFECT_API_URL="}, False),
        ({"pyproject.toml": f'[tool.prefect.api]\nurl = "{URL}"'}, True),
        ({"pyproject.toml": '[project]\ndependencies = ["prefect"]'}, False),
        ({"home/profiles.toml": PROFILES}, True),
        ({"mine.toml": PROFILES, "prefect.toml": 'profiles_path = "mine.toml"'}, True),
    ],
)
def test_the_prefect_api_is_found_where_prefect_finds_it(tmp_path, monkeypatch, files, expected):
    turn_off_usage_reports()
    from prefect.settings import Settings

    for name, text in files.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PREFECT_HOME", str(tmp_path / "home"))
    assert has_prefect_api() == bool(Settings().api.url) == expected


def test_looking_for_the_api_loads_no_prefect_and_passes_over_broken_files(tmp_path):
    (tmp_path / ".env").write_bytes(b"PREFECT_\xff")
    (tmp_path / "prefect.toml").write_text("api = 3")
    (tmp_path / "pyproject.toml").write_text("[tool.prefect")
    code = "import sys, texstore.cli.prefect_api as it; print(it.has_prefect_api(), 'prefect' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path).split() == [b"False"] * 2


def test_input_that_ends_early_is_not_taken_for_ctrl_d(monkeypatch, capsys):
    def read_nothing():
        raise EOFError("Ran out of input")

    monkeypatch.setitem(cli.app.commands, "read", click.Command("read", callback=read_nothing))
    monkeypatch.setattr(cli.gc, "set_threshold", lambda *_: None)
    monkeypatch.setattr(sys, "argv", ["texstore", "read"])
    monkeypatch.setattr(signal, "signal", lambda *_: None)
    with pytest.raises(SystemExit, match="1"):
        cli.main()
    message = capsys.readouterr().err
    assert all(part in message for part in ("Ran out of input", "read_nothing", os.path.basename(__file__)))


def test_the_list_of_commands_has_whole_sentences():
    listing = CliRunner().invoke(cli.app, ["--help"]).output.partition("Commands:")[2]
    assert "..." not in listing
    assert "mirrored or turned photos." in " ".join(listing.split())
