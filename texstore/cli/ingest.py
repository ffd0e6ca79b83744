"""The commands that read photos: ingest and backfill."""

from typing import Annotated

import typer

from texstore.backends import absolute
from texstore.cli.launch import launch, run_directly
from texstore.cli.options import STORE, Json, Prefect, Scheduler, Store, Workers
from texstore.cli.output import emit

commands = typer.Typer()


@commands.command()
def ingest(
    photos: Annotated[
        list[str] | None, typer.Argument(metavar="[PHOTOS]...", help="Folders, photos or s3:// URLs.")
    ] = None,
    store: Store = STORE,
    from_file: Annotated[
        str | None, typer.Option(metavar="LIST", help="A file that lists more of them; - for standard input.")
    ] = None,
    masks: Annotated[
        str | None, typer.Option(metavar="DIR", help="PNG masks with the photos' relative names.")
    ] = None,
    classes: Annotated[
        str | None, typer.Option(metavar="FILE", help="Names of the masks' values or colours.")
    ] = None,
    annotations: Annotated[
        str | None, typer.Option(metavar="PATH", help="COCO, VOC, LabelMe or YOLO annotations.")
    ] = None,
    folders: Annotated[
        bool,
        typer.Option("--folders", help="Each folder holds samples of the concept that it is named after."),
    ] = False,
    catalog: Annotated[
        str | None, typer.Option(metavar="NAME|FILE", help="Maps class names to concepts, such as holiday.")
    ] = None,
    exclude: Annotated[
        list[str] | None, typer.Option(metavar="GLOB", help="Leave these out. Repeatable.")
    ] = None,
    size: Annotated[
        int | None, typer.Option(help="Recipe: the working size's long side.  [default: 800]")
    ] = None,
    segmenter: Annotated[
        str | None,
        typer.Option(metavar="graph|whole", help="Recipe: regions without a mask.  [default: graph]"),
    ] = None,
    sets: Annotated[
        list[str] | None, typer.Option("--set", metavar="NAME", help="Another feature set. Repeatable.")
    ] = None,
    retry_failed: Annotated[
        bool, typer.Option("--retry-failed", help="Try failed photos again, though unchanged.")
    ] = False,
    timeout: Annotated[float, typer.Option(min=0.1, help="Seconds that one photo may take.")] = 300,
    workers: Workers = None,
    scheduler: Scheduler = None,
    prefect: Prefect = None,
    as_json: Json = False,
) -> None:
    """Take in the photos that are new or changed."""
    from texstore.pipeline.ingest.run import IngestOptions, ingest_photos

    # Checked before a flow can record them: a URL with credentials is refused.
    photos, store = [absolute(photo) for photo in photos or ()], absolute(store)
    masks, classes, annotations = (place and absolute(place) for place in (masks, classes, annotations))
    from_file = from_file if from_file in (None, "-") else absolute(from_file)
    exclude, sets = exclude or [], sets or []
    emit(launch("ingest", ingest_photos, IngestOptions, locals(), photos=photos, store=store), as_json)


@commands.command()
def backfill(
    sets: Annotated[list[str] | None, typer.Argument(metavar="[SET]...", help="Feature sets to add.")] = None,
    drop: Annotated[
        list[str] | None, typer.Option(metavar="SET", help="Remove this set. Repeatable.")
    ] = None,
    store: Store = STORE,
    workers: Workers = None,
    scheduler: Scheduler = None,
    as_json: Json = False,
) -> None:
    """Add feature sets, and compute those that images lack."""
    from texstore.pipeline.ingest.backfill import backfill_sets

    emit(
        run_directly(
            lambda runner: backfill_sets(store, sets or (), runner, drop=drop or ()), workers, scheduler
        ),
        as_json,
    )
