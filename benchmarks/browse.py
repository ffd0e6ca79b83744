"""The first screen of Browse, in Chromium, at a million photos.

The store is that of `benchmarks.search`, with 60 real camera JPEGs added to fill the first screen.
"""

import os
import shutil
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from unittest import mock

from playwright.sync_api import Browser, sync_playwright

import texstore
from benchmarks.inputs import camera_photos, write_variants
from benchmarks.report import Row, main
from benchmarks.search import make_large_store, serving
from texstore.web.server import read_token

IS_FULL = """() => {
    const tiles = [...document.querySelectorAll(".wall a")];
    const seen = tiles.filter((tile) => tile.getBoundingClientRect().top < innerHeight);
    return seen.length && seen.every((tile) => tile.querySelector(".picture"));
}"""


def time_first_screen(browser: Browser, url: str) -> float:
    """Open the page in a browser that has cached nothing, and wait for every picture on the screen."""
    with browser.new_context(viewport={"width": 1440, "height": 900}) as context:
        context.add_init_script(f"localStorage.setItem('texstore-token', '{read_token()}')")
        page, started = context.new_page(), time.perf_counter()
        page.goto(f"{url}/#/?order=added")
        page.wait_for_function(IS_FULL, timeout=300_000)
        seconds = time.perf_counter() - started
        page.wait_for_selector(".tree a", timeout=300_000)  # so that the next run does not share the server
        return seconds


def measure(data: Path, scratch: Path, quick: bool) -> Iterator[Row]:
    yield from make_large_store(data, scratch, quick)
    if not (store := scratch / "browsed").exists():
        shutil.copytree(scratch / "big", store, copy_function=os.link)
        texstore.ingest(write_variants(camera_photos(data), scratch / "camera", 60), store)
        texstore.classify(store)
    with (
        tempfile.TemporaryDirectory() as state,
        mock.patch.dict(os.environ, XDG_STATE_HOME=state),
        sync_playwright() as playwright,
        playwright.chromium.launch(executable_path=shutil.which("chromium")) as browser,
    ):
        with serving(store) as (client, _):
            uncached = time_first_screen(browser, str(client.base_url))
        with serving(store) as (client, _):
            restarted, *later = (time_first_screen(browser, str(client.base_url)) for _ in range(4))
    cached, images = sorted(later)[1], texstore.open(store).snapshot.rows("images")
    yield Row(
        f"Browse's first screen of camera photos, {images:,} photos",
        f"{cached:.2f} s with thumbnails on disk; {restarted:.2f} s just after a restart; "
        f"{uncached:.1f} s the very first time",
        "1 s",
        cached <= 1,
    )


if __name__ == "__main__":
    main(measure)
