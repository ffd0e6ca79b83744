"""The page in Firefox, behind a TLS proxy, on an indexed store, and beside schedules."""

import contextlib
import json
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
from websockets.sync.client import connect

import texstore
from benchmarks.synthetic import build_store
from tests.archives import make_archive
from tests.cluster.processes import Processes, find_survivors, read_log, wait_for
from tests.web.test_changes import finish_retraining, read_metrics
from tests.web.test_page import expect_toast, labels_of, tick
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


class Firefox:
    """One tab, driven over WebDriver BiDi. Playwright drives only its own build."""

    def __init__(self, connection):
        self.connection = connection
        self.send("session.new", capabilities={})
        self.tab = self.send("browsingContext.create", type="tab")["context"]

    def send(self, method, **params):
        self.connection.send(json.dumps({"id": 1, "method": method, "params": params}))
        reply = json.loads(self.connection.recv(120))
        assert reply["type"] == "success", reply
        return reply["result"]

    def find(self, selector, text=""):
        """Wait for an element that has some text, and give its middle and its id."""
        script = f"""JSON.stringify([...document.querySelectorAll({selector!r})]
            .filter((one) => one.textContent.includes({text!r}))
            .map((one) => [one.getBoundingClientRect(), one.id])[0] ?? null)"""
        options = {"expression": script, "target": {"context": self.tab}, "awaitPromise": False}
        box, name = wait_for(
            lambda: json.loads(self.send("script.evaluate", **options)["result"]["value"]), 40
        )
        return {"x": int(box["x"] + box["width"] / 2), "y": int(box["y"] + box["height"] / 2)}, name

    def act(self, kind, actions):
        self.send(
            "input.performActions", context=self.tab, actions=[{"type": kind, "id": kind, "actions": actions}]
        )

    def click(self, selector, text="", drag=0):
        start, name = self.find(selector, text)
        end = {"type": "pointerMove", **{axis: at + drag for axis, at in start.items()}}
        down, up = ({"type": kind, "button": 0} for kind in ("pointerDown", "pointerUp"))
        self.act("pointer", [{"type": "pointerMove", **start}, down, end, up])
        return name

    def type(self, keys):
        self.act("key", [{"type": kind, "value": key} for key in keys for kind in ("keyDown", "keyUp")])


@pytest.fixture
def firefox(tmp_path):
    """Debian's build. All but loopback goes to a proxy that refuses it."""
    program = shutil.which("firefox-esr")
    if program is None:
        pytest.skip("there is no firefox-esr on PATH")
    with socket.socket() as dead_end, Processes(tmp_path, {"HOME": str(tmp_path)}) as processes:
        dead_end.bind(("127.0.0.1", 0))
        preferences = QUIET_FIREFOX | {"network.proxy.type": 1, "network.dns.disabled": True}
        for kind in ("http", "ssl"):
            preferences[f"network.proxy.{kind}"], preferences[f"network.proxy.{kind}_port"] = (
                dead_end.getsockname()
            )
        (profile := tmp_path / "profile").mkdir()
        lines = (f'user_pref("{name}", {json.dumps(value)});' for name, value in preferences.items())
        (profile / "user.js").write_text("\n".join(lines))
        process = processes.start(program, "--headless", "--profile", profile, "--remote-debugging-port", 0)
        with connect(
            read_log(process, r"listening on (ws://\S+)")[1] + "/session", proxy=None, open_timeout=60
        ) as connection:
            yield Firefox(connection)


def test_firefox_browses_searches_and_labels(serve, copy, firefox):
    firefox.send(
        "browsingContext.navigate",
        context=firefox.tab,
        url=f"{serve(copy).base_url}/#token={read_token()}",
        wait="complete",
    )
    firefox.find(".wall .picture")
    firefox.click(".wall a")
    firefox.find(".stage .known")
    firefox.click(".stage", drag=90)
    firefox.find(".subject", "A box of")
    firefox.find(".similar[aria-busy=false] .picture")
    regions = [int(firefox.find(".cards a")[1].removeprefix("region-"))]
    before = labels_of(copy, regions)
    firefox.click(".cards input")
    firefox.type("lawn\ue007")  # WebDriver's Enter
    firefox.find(".toast", "Labelled 1 region as “lawn”")
    assert labels_of(copy, regions) == ["lawn"]
    firefox.click(".toast button", "Undo")
    firefox.find(".toast", "Undone")
    assert labels_of(copy, regions) == before
    firefox.click(".top a", "Status")
    firefox.find(".state", "reachable")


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


def test_filters_on_an_indexed_store_find_what_exact_search_does(
    visit, serve, tmp_path, store, ingest, monkeypatch
):
    ingest(make_archive(tmp_path / "photos", range(8)), store=tmp_path / "real")
    texstore.classify(tmp_path / "real")
    build_store(tmp_path / "real", store, 200)
    exact = texstore.open(store)
    for module, name, value in [
        (indexing, "LARGE", 2048),
        (indexing, "SHORT", 64),
        (index, "FEW", 100),
        (cells, "LEAST_POINTS", 1),
        (cells, "POINTS_PER_HIT", 25),
    ]:
        monkeypatch.setattr(module, name, value)
    assert {one.by: one.method for one in texstore.index(store).spaces}["texture"] == "faiss"
    page = visit(serve(store), "#/photo/0?region=0&k=12", refusals=[404])  # its photos do not exist
    page.get_by_role("button", name="Filters").click()
    steps = [
        ("concept", "sky"),
        ("min_area", "0.05"),
        ("taken_from", "2018"),
        ("under", "2020"),
        ("under", "2020/album-05"),
    ]
    filters = {}
    for name, value in steps:
        field, filters[name] = page.locator(f"#filter-{name}"), value
        field.select_option(value) if name in ("concept", "min_area") else (
            field.fill(value),
            field.press("Enter"),
        )
        hits, wanted = (
            one.search(region=0, k=12, per_photo=1, **filters) for one in (exact.refresh(), exact)
        )
        assert len(hits) == len(wanted) > 0
        assert len({hit.region for hit in hits} & {hit.region for hit in wanted}) >= 0.9 * len(wanted)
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
