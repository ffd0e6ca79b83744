"""The first screen of Browse, in Chromium, at a million photos.

The store is synthetic, but its newest photos are real camera JPEGs, so the first screen is of those.
"""

import os
import shutil
import time
from collections.abc import Iterator
from pathlib import Path
from unittest import mock

from playwright.sync_api import Browser, sync_playwright

import texstore
from benchmarks.inputs import camera_photos, write_variants
from benchmarks.report import Row, main
from benchmarks.synthetic import build_store, make_real_store
from texstore.web.server import read_token, serving_http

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
        return time.perf_counter() - started


def measure(data: Path, scratch: Path, quick: bool) -> Iterator[Row]:
    images, store = 3000 if quick else 1_000_000, scratch / "large"
    build_store(make_real_store(data, scratch / "small", quick=True), store, images, perturb=False)
    texstore.ingest(write_variants(camera_photos(data), scratch / "camera", 60), store)
    texstore.classify(store)
    with (
        mock.patch.dict(os.environ, XDG_STATE_HOME=str(scratch / "state")),
        sync_playwright() as playwright,
        playwright.chromium.launch(executable_path=shutil.which("chromium")) as browser,
    ):
        with serving_http(store, port=0) as url:
            uncached = time_first_screen(browser, url)
        with serving_http(store, port=0) as url:
            restarted, *later = (time_first_screen(browser, url) for _ in range(4))
    cached = sorted(later)[1]
    yield Row(
        f"Browse's first screen of camera photos, {images:,} photos",
        f"{cached:.2f} s with thumbnails on disk; {restarted:.1f} s just after a restart; "
        f"{uncached:.1f} s the very first time",
        "1 s",
        cached <= 1,
    )


if __name__ == "__main__":
    main(measure)
