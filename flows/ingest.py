"""The flows that read photos: ingest and backfill."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

import texstore
from texstore.backends import Location, choose_store
from texstore.options import as_list

from . import flow, task

if TYPE_CHECKING:
    from texstore.pipeline.ingest.backfill import Backfill
    from texstore.pipeline.ingest.run import Ingestion


@flow
def ingest(
    photos: Location | Iterable[Location] = (),
    store: Location | None = None,
    *,
    from_file: Location | None = None,
    masks: Location | None = None,
    classes: Location | None = None,
    annotations: Location | None = None,
    folders: bool = False,
    catalog: Location | None = None,
    exclude: Sequence[str] = (),
    size: int | str | None = None,
    segmenter: str | None = None,
    range: str | tuple[float, float] | None = None,
    bands: str | int | tuple[int, ...] | None = None,
    page: int | None = None,
    sets: Sequence[str | texstore.FeatureSet] = (),
    retry_failed: bool = False,
    timeout: float = 300,
    workers: int | None = None,
    scheduler: str | None = None,
) -> texstore.IngestReport:
    """Take in the photos that are new or changed.

    The first run makes the store and fixes its recipe: `size`, `segmenter`, `range`, `bands` and `page`.

    Parameters
    ----------
    photos : path or list of path
        Folders, photos or s3:// URLs.
    store : path, optional
        A folder or an s3:// URL. By default $TEXSTORE_STORE, or else ./texstore.zarr.
    from_file : file, optional
        A list of more photos and folders, one a line; "-" is standard input.
    masks : folder, optional
        PNG masks, with the photos' relative names.
    classes : file, optional
        The names of the masks' values or colours.
    annotations : path, optional
        COCO, VOC, LabelMe or YOLO annotations.
    folders : bool
        Each folder holds samples of the concept that it is named after.
    catalog : name or file, optional
        Maps class names to concepts. Two come with texstore: everyday and holiday.
    exclude : list of glob
        Leave out the files and folders that match.
    size : pixels|full, optional
        The long side that photos are described at, or "full" to keep their resolution. By default the
        store's, or 800; a store that is made with `folders` gets "full".
    segmenter : {'graph', 'whole'}, optional
        How a photo without a mask is cut into regions. By default the store's, or graph.
    range : low,high, optional
        The values that are black and white in every image. By default each image's are judged from its data.
    bands : band or r,g,b, optional
        The one band to take as grey, or the three to take as red, green and blue. They count from 1.
    page : int, optional
        The page of each TIFF to take. By default the store's, or 1.
    sets : list of FeatureSet or name
        Feature sets to compute besides the store's.
    retry_failed : bool
        Try failed photos again, though they have not changed.
    timeout : float
        The seconds that one photo may take.
    workers : int, optional
        How many local worker processes to use. By default, one for each core.
    scheduler : address, optional
        Use this Dask scheduler's workers, not local ones.

    Returns
    -------
    IngestReport
        How many photos were `added`, `changed`, `moved`, `missing` or `failed`, and the `problems`.

    Examples
    --------
    >>> report = texstore.ingest("photos", "texstore.zarr", exclude=["*.gif"])
    """
    from texstore.pipeline.ingest.backfill import Backfill
    from texstore.pipeline.ingest.run import Ingestion
    from texstore.pipeline.runner import running

    store = choose_store(store)
    recipe = {"size": size, "segmenter": segmenter, "range": range, "bands": bands, "page": page}
    labels = {"masks": masks, "classes": classes, "annotations": annotations, "folders": folders}
    with running(workers, scheduler) as runner:
        run = Ingestion(store, runner, as_list(photos), from_file, sets, timeout)
        found = scan(run, recipe, labels, catalog, as_list(exclude), retry_failed)
        if found["to read"]:
            merge_small_parts(run)
            for number, count in enumerate(run.plan_waves(), 1):
                extract_wave(run, number, photos=count)
        if found["gone"]:
            record_deleted(run, photos=found["gone"])
        filling = Backfill(store, runner, timeout)
        # A photo that comes back may have missed a backfill, and a large image gets its patches this way.
        may_lack = sets or found["to read"] or run.recipe.size == "full"
        if lacking := filling.add_sets(sets, upgrade=False) if may_lack else []:
            fill_sets(filling, lacking)
        update_index(filling)  # even with nothing new: the last run may have been killed just before it
        return run.finish(filling.report, lacking)


@flow
def backfill(
    store: Location | None = None,
    sets: Sequence[str | texstore.FeatureSet] = (),
    *,
    drop: Sequence[str] = (),
    workers: int | None = None,
    scheduler: str | None = None,
) -> texstore.BackfillReport:
    """Add feature sets, and compute them for the images that lack them.

    Parameters
    ----------
    store : path, optional
        A folder or an s3:// URL. By default $TEXSTORE_STORE, or else ./texstore.zarr.
    sets : list of FeatureSet or name
        The sets to add. The gaps in the store's other installed sets are filled too.
    drop : list of name
        Remove this set from the store.
    workers : int, optional
        How many local worker processes to use. By default, one for each core.
    scheduler : address, optional
        Use this Dask scheduler's workers, not local ones.

    Returns
    -------
    BackfillReport
        How many `images` were filled in, the `problems`, and what is still `lacking`.

    Examples
    --------
    >>> report = texstore.backfill("texstore.zarr", ["wsd-grey-8"])
    """
    from texstore.pipeline.ingest.backfill import Backfill
    from texstore.pipeline.runner import running

    with running(workers, scheduler) as runner:
        run = Backfill(choose_store(store), runner)
        if drop:
            run.drop_sets(as_list(drop))
        if lacking := run.add_sets(sets):
            fill_sets(run, lacking)
        update_index(run)
        return run.report


@task("scan")
def scan(
    run: Ingestion,
    recipe: dict[str, Any],
    labels: dict[str, Any],
    catalog: Location | None,
    exclude: list[str],
    retry_failed: bool,
) -> dict[str, int]:
    """Compare the sources with the store, and count the photos to read and those that are gone."""
    run.scan(recipe, labels, catalog, exclude, retry_failed)
    return {"to read": run.total, "gone": len(run.gone)}


@task("tidy")
def merge_small_parts(run: Ingestion) -> None:
    """Merge the small parts that earlier runs left."""
    run.tidy()


@task("extract wave {number}")
def extract_wave(run: Ingestion, number: int, photos: int) -> dict[str, int]:
    """Decode, segment and describe some photos on the Dask cluster, and commit them as they come."""
    run.extract()
    return {"photos done": run.done, "of": run.total, "failed": run.report.failed}


@task("record deleted photos")
def record_deleted(run: Ingestion, photos: int) -> dict[str, int]:
    """Take the photos that are gone, and have not turned up elsewhere, out of the results."""
    run.record_deleted()
    return {"missing": run.report.missing}


@task("backfill")
def fill_sets(run: Backfill, sets: list[str]) -> dict[str, int]:
    """Compute these sets, on the Dask cluster, for the images that lack them."""
    run.fill()
    return {"images": run.report.images, "failed": len(run.report.problems)}


@task("index")
def update_index(run: Backfill) -> dict[str, int]:
    """Bring the search index up to date."""
    run.index()
    return {"version": run.report.version}
