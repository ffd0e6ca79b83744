import html
import re
import subprocess
import sys
from pathlib import Path

from tests.archives import make_beach, save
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
    assert reference.count("://") == 1, "only the server's own address"
    assert all(f"<code>{name}</code>, " in reference for name in ("wsd", "wlc", "texture", "scene"))


def test_every_field_is_described(client):
    openapi = client.get("/openapi.json").json()
    types = openapi["components"]["schemas"]
    fields = {(name, key): one for name in types for key, one in types[name].get("properties", {}).items()}
    for path, methods in openapi["paths"].items():
        fields |= {(path, one["name"]): one for own in methods.values() for one in own.get("parameters", ())}
    assert [key for key, one in fields.items() if not one.get("description")] == []


def test_the_references_requests_work_as_they_are_written(copy, serve, tmp_path, scheduler):
    client = serve(copy, scheduler=scheduler)
    save(make_beach(9)[0], tmp_path / "photo.jpg")
    start, *requests = map(html.unescape, re.findall("<pre.*?>(.*?)</pre>", client.get("/docs").text, re.S))
    assert len(requests) == sum(map(len, client.get("/openapi.json").json()["paths"].values()))
    script = ["set -ex", start, *(f"{one} --silent --fail-with-body --noproxy '*'" for one in requests)]
    done = subprocess.run(["bash", "-c", "\n".join(script)], capture_output=True, cwd=tmp_path)
    assert done.returncode == 0, (done.stderr[-300:], done.stdout[-300:])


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
