"""The page in Firefox, behind a TLS proxy, on an indexed store, and beside schedules."""

import contextlib
import os
import re
import select
import shutil
import socket
import socketserver
import ssl
import subprocess
import threading

import httpx
import pytest
from playwright.sync_api import expect

import texstore
from benchmarks.synthetic import build_store
from tests.archives import make_archive
from tests.cluster.processes import Processes, find_survivors, read_log, wait_for
from tests.web.test_changes import finish_retraining, read_metrics
from tests.web.test_page import drag, expect_toast, labels_of, names_on_cards, tick
from texstore.pipeline import index as indexing
from texstore.search import cells, index
from texstore.web.server import read_token

QUIET_FIREFOX = dict.fromkeys(
    [
        "app.normandy.enabled",
        "app.update.enabled",
        "datareporting.healthreport.uploadEnabled",
        "datareporting.policy.dataSubmissionEnabled",
        "extensions.update.enabled",
        "network.captive-portal-service.enabled",
        "network.connectivity-service.enabled",
        "network.proxy.allow_bypass",
        "network.proxy.failover_direct",
        "toolkit.telemetry.enabled",
    ],
    False,
)


@pytest.fixture
def firefox(playwright):
    """Debian's build, driven over WebDriver BiDi. All but loopback goes to a proxy that refuses it."""
    program = shutil.which("firefox-esr") or shutil.which("firefox")
    if program is None:
        pytest.skip("there is no firefox on PATH")
    with socket.socket() as dead_end:
        dead_end.bind(("127.0.0.1", 0))
        preferences = QUIET_FIREFOX | {"network.proxy.type": 1, "network.dns.disabled": True}
        for kind in ("http", "ssl"):
            preferences[f"network.proxy.{kind}"], preferences[f"network.proxy.{kind}_port"] = (
                dead_end.getsockname()
            )
        with playwright.firefox.launch(
            channel="moz-firefox", executable_path=program, firefox_user_prefs=preferences
        ) as browser:
            # This build cannot be told to emulate these.
            yield browser.new_page(
                **dict.fromkeys(["color_scheme", "reduced_motion", "forced_colors", "contrast"], "null")
            )


def test_firefox_browses_searches_and_labels(firefox, serve, copy):
    page, faults = firefox, []
    page.on("pageerror", faults.append)
    page.goto(f"{serve(copy).base_url}/#token={read_token()}")
    expect(page.locator(".wall .picture")).to_have_count(8)
    page.get_by_role("link", name="beach-1.jpg").click()
    drag(page, (0.1, 0.8), (0.9, 0.95))
    expect(page.locator(".similar")).to_have_attribute("aria-busy", "false")
    expect(names_on_cards(page).first).to_have_text("sand")
    page.get_by_label("How many results").select_option("12")
    expect(page).to_have_url(re.compile("box=.*k=12"))
    expect(page.locator(".similar")).to_have_attribute("aria-busy", "false")
    regions = tick(page, 0, 1)
    page.keyboard.type("lawn\n")
    expect_toast(page, "Labelled 2 regions as “lawn”")
    assert labels_of(copy, regions) == ["lawn"] * 2
    page.keyboard.press("Control+z")
    expect_toast(page, "Undone")
    page.get_by_role("link", name="Status").click()
    expect(page.get_by_label("Sources")).to_contain_text("reachable")
    assert faults == []


@contextlib.contextmanager
def adding_tls(port, folder):
    """Run a proxy that takes TLS off and passes all else on. Give its port, and what trusts it."""
    key, certificate = folder / "key.pem", folder / "certificate.pem"
    request = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=localhost"
    names = ["-addext", "subjectAltName=IP:127.0.0.1", "-keyout", key, "-out", certificate]
    subprocess.run(["openssl", *request.split(), *names], check=True, capture_output=True)
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    context.load_cert_chain(certificate, key)

    class Relay(socketserver.BaseRequestHandler):
        def handle(self):
            with (
                contextlib.suppress(OSError),
                context.wrap_socket(self.request, server_side=True) as outer,
                socket.create_connection(("127.0.0.1", port)) as inner,
            ):
                while True:
                    ready = outer if outer.pending() else select.select([outer, inner], [], [])[0][0]
                    if not (data := ready.recv(2**16)):
                        return
                    (inner if ready is outer else outer).sendall(data)

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Relay) as proxy:
        proxy.daemon_threads = True
        threading.Thread(target=proxy.serve_forever, args=[0.05], daemon=True).start()
        try:
            yield proxy.server_address[1], ssl.create_default_context(cafile=certificate)
        finally:
            proxy.shutdown()


def test_the_token_works_behind_a_tls_proxy(visit, serve, copy, tmp_path):
    token = "correct-horse-battery"
    with (
        adding_tls(serve(copy, token=token).base_url.port, tmp_path) as (port, trust),
        httpx.Client(base_url=f"https://127.0.0.1:{port}", verify=trust, trust_env=False) as client,
    ):
        assert client.get("/api/status").status_code == 401
        assert client.get("/api/status", headers={"Authorization": f"Bearer {token}"}).is_success
        page = visit(client, f"#token={token}", ignore_https_errors=True)
        page.get_by_role("link", name="beach-1.jpg").click()
        regions = tick(page, 0)
        page.keyboard.type("fog\n")
        expect_toast(page, "“fog”")
        assert labels_of(copy, regions) == ["fog"]
        page.close()


def test_filters_on_an_indexed_store_give_what_exact_search_does(visit, serve, album, store, monkeypatch):
    build_store(album, store, 1500)
    exact = texstore.open(store)
    for module, name, value in [
        (indexing, "LARGE", 2048),
        (indexing, "SHORT", 64),
        (index, "FEW", 100),
        (cells, "LEAST_ROWS", 1),
    ]:
        monkeypatch.setattr(module, name, value)
    assert {one.by: one.method for one in texstore.index(store).spaces}["texture"] == "faiss"
    page = visit(serve(store), "#/photo/0?region=0&k=12", refusals=[404])  # its photos do not exist
    page.get_by_role("button", name="Filters").click()
    steps = [
        ("concept", "sand"),
        ("min_area", "0.25"),
        ("taken_from", "2018"),
        ("under", "2020"),
        ("under", "2020/album-07"),
    ]
    filters = {}
    for name, value in steps:
        field, filters[name] = page.locator(f"#filter-{name}"), value
        field.select_option(value) if name in ("concept", "min_area") else (
            field.fill(value),
            field.press("Enter"),
        )
        hits = exact.search(region=0, k=12, per_photo=1, **filters)
        assert hits
        expect(page.locator(".cards .file")).to_have_text([os.path.basename(hit.path) for hit in hits])


@pytest.mark.skipif(os.name != "posix", reason="schedules need Linux or macOS")
def test_retraining_beside_schedules_on_a_separate_scheduler(visit, tmp_path, store, scheduler):
    make_archive(tmp_path / "photos", range(4))
    lines = [
        'store = "store.zarr"',
        'sources = ["photos", "unmounted"]',
        f'cluster.scheduler = "{scheduler}"',
    ]
    (tmp_path / "archive.toml").write_text("\n".join([*lines, 'schedules.update.interval = "2 s"']))
    with Processes(tmp_path) as processes:
        serve = processes.start("texstore", "serve", "archive.toml", "--port", 0)
        url, headers = read_log(serve, r"Serving .* at (\S+)")[1], {"Authorization": f"Bearer {read_token()}"}
        client = processes.enter_context(
            httpx.Client(base_url=url, headers=headers, trust_env=False, timeout=60)
        )
        wait_for(lambda: read_metrics(client).get(("run_last_success", "update")) == 0, 240)
        wait_for(lambda: ("run_next_timestamp_seconds", "compact") in read_metrics(client))
        page = visit(client, "#/status")
        expect(page.locator(".problems li")).to_have_text(
            [re.compile("unmounted cannot be reached"), re.compile("The last update run failed.*unmounted")]
        )
        expect(page.get_by_label("Runs").locator("tbody th")).to_have_text(["update", "retrain", "compact"])
        page.close()

        regions = texstore.open(store).features(images=range(4), fields=["box"])
        lowest = regions["region"][regions["box"][:, 1] > 75].tolist()
        client.post("/api/labels", json={"regions": lowest, "concept": "grit"}).raise_for_status()
        wait_for(lambda: read_metrics(client)["run_active", "update"])
        make_archive(tmp_path / "unmounted", [4])
        client.post("/api/retrain").raise_for_status()
        assert finish_retraining(client)["learned"] == ["grit"]

        def has_caught_up():
            status = client.get("/api/status").json()
            model = status["model_in_use"]
            return status["images"] == 5 and not (status["problems"] or model["unclassified"]) and model

        assert wait_for(has_caught_up, 240).items() >= {"origin": "trained", "up_to_date": True}.items()
        assert client.get("/api/photos?contains=grit").json()["total"] == 5
        assert not any("local_worker" in command for command in find_survivors(processes))
