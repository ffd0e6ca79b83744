import contextlib
import shutil

import httpx
import numpy as np
import pytest
from PIL import Image
from playwright.sync_api import expect, sync_playwright

import texstore
from tests.archives import CLASSES, make_archive, make_beach, save
from texstore.web.server import read_token, serving_http


@pytest.fixture(scope="session")
def seaside(tmp_path_factory, scheduler):
    """A classified store that no test changes: 6 beaches with masks, 2 without in plain/, and a bad file."""
    folder = tmp_path_factory.mktemp("seaside")
    photos = make_archive(folder / "photos", range(6), masks=folder / "masks")
    make_archive(photos / "plain", [6])
    save(make_beach(7, 1600, 1200)[0], photos / "plain" / "large.jpg", quality=92)
    (photos / "bad.jpg").write_text("not a photo")
    store = folder / "store.zarr"
    texstore.ingest(
        photos, store, masks=folder / "masks", classes=folder / "classes.txt", scheduler=scheduler
    )
    texstore.train(store)
    texstore.classify(store)
    return store


@pytest.fixture(scope="session")
def album(tmp_path_factory, scheduler):
    """A classified store of two pages: 66 labelled beaches, one a month from 2015, in a folder a year.

    Beach 0 has an identical twin and a smaller copy in copies/. The smaller has no date.
    """
    folder = tmp_path_factory.mktemp("album")
    for seed in range(66):
        (pixels, mask), exif, year = make_beach(seed), Image.Exif(), str(2015 + seed // 12)
        exif.get_ifd(0x8769)[0x9003] = f"{year}:{seed % 12 + 1:02}:14 12:00:00"
        save(pixels, folder / "photos" / year / f"beach-{seed}.jpg", quality=92, exif=exif)
        save(mask, folder / "masks" / year / f"beach-{seed}.png")
    first = folder / "photos" / "2015" / "beach-0.jpg"
    save(np.asarray(Image.open(first).resize((120, 96))), folder / "photos" / "copies" / "small.jpg")
    shutil.copy(first, folder / "photos" / "copies" / "twin.jpg")
    (folder / "classes.txt").write_text("\n".join(CLASSES))
    store, drawn = folder / "store.zarr", {"masks": folder / "masks", "classes": folder / "classes.txt"}
    texstore.ingest(folder / "photos", store, **drawn, scheduler=scheduler)
    texstore.train(store, method="lda", scheduler=scheduler)
    texstore.classify(store)
    return store


@contextlib.contextmanager
def serving_client(store, **options):
    """A client of a real server. It sends the token unless the test chooses one."""
    headers = {} if "token" in options else {"Authorization": f"Bearer {read_token()}"}
    with (
        serving_http(store, port=0, **options) as url,
        httpx.Client(base_url=url, headers=headers, trust_env=False, timeout=60) as client,
    ):
        yield client


@pytest.fixture(scope="session")
def client(seaside):
    with serving_client(seaside) as client:
        yield client


@pytest.fixture
def serve():
    """Start a real server on a store, and give a client of it."""
    with contextlib.ExitStack() as stack:
        yield lambda store, **options: stack.enter_context(serving_client(store, **options))


@pytest.fixture
def copy(seaside, store):
    """The seaside store, for a test that writes to it."""
    return shutil.copytree(seaside, store)


@pytest.fixture(scope="session")
def album_client(album):
    with serving_client(album) as client:
        yield client


@pytest.fixture(scope="module")  # its event loop must not be left running for other modules' tests
def playwright():
    expect.set_options(timeout=20_000)
    with sync_playwright() as started:
        yield started


@pytest.fixture(scope="module")
def browser(playwright):
    """Playwright starts it with background networking, reports and updates off."""
    program = shutil.which("chromium") or shutil.which("chromium-browser")
    if program is None:
        pytest.skip("there is no chromium on PATH")
    return playwright.chromium.launch(executable_path=program)


@pytest.fixture
def visit(browser, serve):  # the tabs close before their servers do
    """Open the page. A script error, an outside request or a refusal that was not foreseen fails the test.

    The first visit's `device` holds for all of a test's tabs.
    """
    contexts, faults = [], []

    def visit(client, route="", refusals=(), **device):
        if not contexts:
            contexts.append(browser.new_context(**{"viewport": {"width": 1280, "height": 900}} | device))
        page, url = contexts[0].new_page(), f"{client.base_url}/"

        def note_message(message):
            if message.type in ("error", "warning") and not any(str(one) in message.text for one in refusals):
                faults.append(message.text)

        page.on("console", note_message)
        page.on("pageerror", faults.append)
        page.on(
            "request",
            lambda asked: asked.url.removeprefix("blob:").startswith(url) or faults.append(asked.url),
        )
        if token := client.headers.get("Authorization", "").removeprefix("Bearer "):
            page.add_init_script(f"localStorage.setItem('texstore-token', '{token}')")
        page.goto(url + route)
        return page

    yield visit
    for context in contexts:
        context.close()
    assert faults == []
