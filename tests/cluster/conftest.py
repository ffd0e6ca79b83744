import pytest

import texstore
from tests.archives import contents, make_archive
from tests.cluster.processes import Processes


@pytest.fixture
def processes(tmp_path):
    with Processes(tmp_path) as started:
        yield started


@pytest.fixture(scope="session")
def many_photos(tmp_path_factory, scheduler):
    """A folder of enough photos for several batches a worker, and what an undisturbed run makes of it."""
    folder = tmp_path_factory.mktemp("many")
    photos = make_archive(folder / "photos", range(60))
    texstore.ingest(photos, folder / "clean.zarr", scheduler=scheduler)
    return photos, contents(folder / "clean.zarr")
