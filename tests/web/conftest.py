import contextlib
import shutil

import httpx
import pytest

import texstore
from tests.archives import make_archive, make_beach, save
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
