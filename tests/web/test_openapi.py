import re
import subprocess
import sys
from pathlib import Path

from texstore.web import service as limits

CHECKS = (
    "not_a_server_error,status_code_conformance,content_type_conformance,response_schema_conformance,"
    "negative_data_rejection,unsupported_method"
)
MANUAL = Path(__file__).parents[2] / "docs" / "http.md"


def test_schemathesis_finds_no_fault(copy, serve, tmp_path):
    token = "a-token-for-this-test"
    url = serve(copy, token=token).base_url.join("/openapi.json")
    options = (
        f"--checks {CHECKS} --phases examples,fuzzing --max-examples 12 --seed 6 --generation-database none"
    )
    command = [sys.executable, "-m", "schemathesis.cli", "run", str(url), *options.split()]
    # Retraining takes no input to vary.
    command += ["--exclude-operation-id", "start_retraining", "--header", f"Authorization: Bearer {token}"]
    done = subprocess.run(command, capture_output=True, text=True, cwd=tmp_path)
    assert done.returncode == 0, done.stdout + done.stderr
    assert int(re.search(r"(\d+) generated", done.stdout)[1]) > 100


def test_the_reference_and_the_manual_have_every_route(client):
    reference, manual = client.get("/docs").text, MANUAL.read_text(encoding="utf-8")
    for path, methods in client.get("/openapi.json").json()["paths"].items():
        assert f"<code>{path}</code>" in reference
        assert all(f"`{method.upper()} {path}`" in manual for method in methods)
    assert "<code>[x, y, width, height]</code>" in reference
    assert "://" not in reference


def test_the_manual_states_the_limits():
    manual = MANUAL.read_text(encoding="utf-8")
    for name in (
        "HITS",
        "BATCH",
        "BATCH_HITS",
        "BATCH_BOXES",
        "IDS",
        "JSON_VALUES",
        "ARROW_VALUES",
        "PICTURE_SIDE",
    ):
        assert f"| {getattr(limits, name):,} |" in manual
    assert f"| {limits.UPLOAD_BYTES >> 20} MiB |" in manual and f"| {limits.BODY_BYTES >> 20} MiB |" in manual
