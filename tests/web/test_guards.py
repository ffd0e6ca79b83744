import http.client
import logging
import os
import socket
from pathlib import Path

import httpx
import pytest

from tests.cluster.processes import Processes, read_log
from tests.web.conftest import serving_client
from texstore.errors import TexstoreError
from texstore.web import guards
from texstore.web import service as limits
from texstore.web.server import find_token_file, read_token, serving_http

TOKEN = "correct-horse-battery"


@pytest.fixture(scope="module")
def tokenless(seaside):
    with serving_client(seaside, token=False) as client:
        yield client


@pytest.mark.parametrize("host", ["localhost:8000", "LOCALHOST", "127.0.0.1:1", "[::1]:8000", "[::1]"])
def test_loopback_names_are_served(tokenless, host):
    assert tokenless.get("/api/status", headers={"Host": host}).status_code == 200


@pytest.mark.parametrize("host", ["photos.example", "localhost.example:8000", "127.0.0.1.example", ""])
@pytest.mark.parametrize("path", ["/", "/api/status"])
def test_other_host_names_are_refused_without_a_token(tokenless, host, path):
    reply = tokenless.get(path, headers={"Host": host})
    assert reply.status_code == 403
    assert "token" in reply.json()["detail"]


@pytest.mark.parametrize(
    "headers",
    [
        {"Origin": "https://photos.example"},
        {"Origin": "null"},
        {"Origin": "http://127.0.0.1:1"},
        {"Sec-Fetch-Site": "cross-site"},
        {"Sec-Fetch-Site": "same-site"},
    ],
)
def test_other_sites_cannot_read_or_label(client, headers):
    version = client.get("/api/status").json()["version"]
    assert client.get("/api/images/0/thumbnail", headers=headers).status_code == 403
    assert (
        client.post("/api/labels", json={"regions": [0], "concept": "x"}, headers=headers).status_code == 403
    )
    assert client.get("/api/status").json()["version"] == version


def test_the_own_origin_and_links_to_the_page_are_served(client):
    assert client.post("/api/search", json={"region": 0}, headers={"Origin": str(client.base_url)}).is_success
    assert client.get("/", headers={"Sec-Fetch-Site": "cross-site"}).is_success


@pytest.mark.parametrize("path", ["/", "/docs", "/api/status", "/api/images/0/thumbnail", "/nowhere"])
def test_every_reply_has_the_policy(client, path):
    headers = client.get(path).headers
    assert headers["content-security-policy"].startswith("default-src 'none'")
    assert "unsafe" not in headers["content-security-policy"]
    assert headers["x-content-type-options"] == "nosniff"


def test_a_token_guards_every_route_but_health(serve, seaside, caplog):
    caplog.set_level(logging.DEBUG, "uvicorn")
    client = serve(seaside, token=TOKEN)
    paths = client.get("/openapi.json").json()["paths"]
    assert client.get("/health").is_success and client.get("/").is_success
    for path in paths.keys() - {"/health"}:
        for method in paths[path]:
            assert client.request(method, path.format(image=0, region=0)).status_code == 401, path
    for wrong in (
        f"Bearer {TOKEN}x",
        f"Bearer {TOKEN[:-1]}",
        f"Basic {TOKEN}",
        "Bearer",
        "Bearer é".encode(),
    ):
        assert client.get("/api/status", headers={"Authorization": wrong}).status_code == 401
    right = {"Authorization": f"bearer {TOKEN}", "Host": "texstore.internal"}
    assert client.get("/api/status", headers=right).is_success
    assert client.get("/api/status", headers=right | {"Origin": "https://photos.example"}).status_code == 403
    assert TOKEN not in caplog.text + client.get("/metrics", headers=right).text


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"host": "0.0.0.0", "token": False}, "needs a token"),
        ({"host": "::", "token": False}, "needs a token"),
        ({"token": "short"}, "at least 16"),
        ({"port": 70000}, "70000"),
    ],
)
def test_unsafe_settings_are_refused_before_listening(store, options, message, monkeypatch):
    monkeypatch.setattr(socket, "create_server", lambda *_, **__: pytest.fail("it listened"))
    with pytest.raises(TexstoreError, match=message), serving_http(store, **{"port": 0} | options):
        pass


def test_a_busy_port_is_named(client, store):
    port = client.base_url.port
    with pytest.raises(TexstoreError, match=f"Port {port} .* in use"), serving_http(store, port=port):
        pass


@pytest.mark.parametrize(
    ("path", "limit"), [("/api/search", limits.BODY_BYTES), ("/api/search/photo", limits.UPLOAD_BYTES)]
)
def test_a_long_body_is_refused_before_any_of_it_is_sent(client, path, limit):
    connection = http.client.HTTPConnection("127.0.0.1", client.base_url.port, timeout=20)
    connection.request("POST", path, headers={**client.headers, "Content-Length": str(limit + 1)})
    reply = connection.getresponse()
    assert reply.status == 413
    assert f"{limit >> 20} MiB" in reply.read().decode()
    connection.close()


@pytest.mark.parametrize("path", ["/api/search", "/api/search/photo"])
def test_a_long_body_of_unstated_length_is_refused(client, path, monkeypatch):
    monkeypatch.setattr(guards, "BODY_BYTES", 1000)
    monkeypatch.setattr(guards, "UPLOAD_BYTES", 1000)
    assert client.post(path, content=iter([b" " * 600] * 3)).status_code == 413


def test_an_upload_that_stalls_gives_up_its_place(client, monkeypatch):
    monkeypatch.setattr(limits, "STALL_SECONDS", 0.05)
    connection = http.client.HTTPConnection("127.0.0.1", client.base_url.port, timeout=20)
    connection.request("POST", "/api/preview", b"half", {**client.headers, "Content-Length": "8"})
    assert connection.getresponse().status == 408
    connection.close()


@pytest.mark.parametrize("path", ["/page/app.py", "/page/", "/page/%2e%2e/app.py", "/photos/beach-0.jpg"])
def test_no_file_is_served_by_its_name(client, path):
    assert client.get(path).status_code == 404


@pytest.mark.parametrize("options", [{}, {"token": None}, {"token": ""}])
def test_a_server_has_a_token_unless_told_otherwise(store, options):
    with serving_http(store, port=0, **options) as url:
        assert httpx.get(f"{url}/metrics", trust_env=False).status_code == 401


@pytest.mark.skipif(os.name != "posix", reason="needs POSIX permissions")
def test_the_token_file_is_private_and_a_faulty_one_is_named(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path))
    first, file = read_token(), find_token_file()
    assert [path.stat().st_mode & 0o777 for path in (file.parent, file)] == [0o700, 0o600]
    file.write_text("")
    assert first != read_token() == file.read_text().strip()
    file.write_bytes(b"\xff" * 20)
    with pytest.raises(TexstoreError, match=f"{file}: a token needs"):
        read_token()
    file.chmod(0o644)
    with pytest.raises(TexstoreError, match=f"{file}: other accounts"):
        read_token()
    monkeypatch.setenv("XDG_STATE_HOME", str(file))
    with pytest.raises(TexstoreError, match=r"cannot keep the token .* TEXSTORE_TOKEN"):
        read_token()


def test_the_serve_command_keeps_its_token_and_prints_no_token_that_it_is_given(store, tmp_path):
    def serve(*options, token=None, **env):
        """Give all that it printed, and the status of a request."""
        with Processes(tmp_path, {"XDG_STATE_HOME": str(tmp_path)} | env) as processes:
            server = processes.start("texstore", "serve", "--store", store, "--port", 0, *options)
            url = read_log(server, r"Serving .* at (\S+)\n")[1]
            headers = {"Authorization": f"Bearer {token}"} if token else {}
            status = httpx.get(f"{url}/metrics", headers=headers, trust_env=False, timeout=60).status_code
            server.terminate()
            assert server.wait(60) == 0
            return server.log.read_text().replace(url, "URL").splitlines()[1:], status

    lines, status = serve()
    token = Path(lines[1].removeprefix("Scripts find the token in ")).read_text().strip()
    assert (lines[0], len(lines), status) == (f"Open URL/#token={token}", 2, 401)
    assert serve(token=token) == (lines, 200)
    assert serve("--no-token")[1] == 200
    lines, status = serve(token=TOKEN, TEXSTORE_TOKEN=TOKEN)
    assert status == 200 and TOKEN not in str(lines)
