"""The commands that search a store and look after its index."""

from typing import Annotated, Any

import typer

import texstore
from texstore.cli.launch import run_directly
from texstore.cli.options import STORE, Json, Scheduler, Store, Workers
from texstore.cli.output import emit
from texstore.errors import UsageError

commands = typer.Typer()


def _option(metavar: str, meaning: str) -> Any:
    return typer.Option(metavar=metavar, help=meaning)


@commands.command()
def search(
    like: Annotated[list[str] | None, _option("FILE", "Search by this photo's largest region.")] = None,
    box: Annotated[
        list[str] | None, _option("X,Y,W,H", "Or by this box in it, in its upright pixels.")
    ] = None,
    region: Annotated[list[int] | None, _option("ID", "Search by this stored region.")] = None,
    by: Annotated[str, _option("SET", "A feature set of the store, or concept.")] = "texture",
    contains: Annotated[
        list[str] | None, _option("CONCEPT[:SHARE]", "With no example: list the photos that have this.")
    ] = None,
    concept: Annotated[str | None, _option("NAME", "Only regions of this concept.")] = None,
    min_confidence: Annotated[str | None, _option("P", "Only regions named at least this surely.")] = None,
    min_area: Annotated[str | None, _option("SHARE", "Only regions that cover this much, as 5%.")] = None,
    max_area: Annotated[str | None, _option("SHARE", "Only regions that cover no more.")] = None,
    under: Annotated[str | None, _option("FOLDER", "Only photos under this folder.")] = None,
    taken_from: Annotated[str | None, _option("DATE", "Only photos from 2019, 2019-07, 2019-07-14…")] = None,
    taken_to: Annotated[str | None, _option("DATE", "Only photos up to the end of this date.")] = None,
    k: Annotated[int, typer.Option("-k", "--limit", help="How many results, up to 1,000.")] = 10,
    offset: Annotated[int, typer.Option(min=0, help="With no example: pass over this many photos.")] = 0,
    store: Store = STORE,
    as_json: Json = False,
) -> None:
    """Find regions like an example, or photos by what they contain.

    Repeat --like and --region for a batch, and --contains to ask for several concepts:

    \b
      texstore search --like beach.jpg --box 100,900,600,300 --concept sea
      texstore search --contains sky:30% --contains sea --taken-from 2019
    """
    from texstore.search.queries import MAX_K, Query, check_count

    filters = {"concept": concept, "min_confidence": min_confidence, "under": under}
    filters |= {"min_area": min_area, "max_area": max_area, "taken_from": taken_from, "taken_to": taken_to}
    like, region = like or [], region or []
    check_count("k", k, 1, MAX_K)
    if box and len(box) != len(like):
        raise UsageError(f"There are {len(box)} --box and {len(like)} --like. Give each box its photo.")
    queries = [Query(photo, box=box[at] if box else None) for at, photo in enumerate(like)]
    queries += [Query(region=number) for number in region]
    if not queries:
        if not contains and all(value is None for value in filters.values()):
            raise UsageError("Say what to look for: --like FILE, --region ID or --contains CONCEPT.")
        page = texstore.open(store).find_photos(contains or (), offset=offset, limit=k, **filters)
        emit(page.photos, as_json, page.summary())
        return
    if contains or offset:
        raise UsageError(
            "--contains and --offset list photos, with no example. With one, use --concept and -k."
        )
    found = texstore.open(store).search_many(queries, by=by, k=k, **filters)
    lines = []
    for example, hits in zip([*like, *(f"region {number}" for number in region)], found, strict=True):
        lines += [f"Like {example}:"] if len(found) > 1 else []
        lines += [*map(str, hits)] or ["No region passes the filters."]
    emit(found if len(found) > 1 else found[0], as_json, lines)


@commands.command()
def index(
    rebuild: Annotated[
        bool, typer.Option("--rebuild", help="Start afresh, and learn the whitening again.")
    ] = False,
    by: Annotated[list[str] | None, _option("SET", "Index this set too, from now on.")] = None,
    store: Store = STORE,
    workers: Workers = None,
    scheduler: Scheduler = None,
    as_json: Json = False,
) -> None:
    """Check the search index and bring it up to date. Ingest and classify keep it up to date too."""
    from texstore.pipeline.index import index_store

    emit(
        run_directly(
            lambda runner: index_store(store, runner, rebuild=rebuild, by=by or ()), workers, scheduler
        ),
        as_json,
    )
