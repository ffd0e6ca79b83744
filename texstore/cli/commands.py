"""The commands that are no function of `texstore.api`. Their docstrings are their help.

`store`, `version`, `workers` and `scheduler` mean what they do in `texstore.api`, unless they are described.
"""

from __future__ import annotations

import contextlib
import os
import sys
import time
from collections.abc import Sequence
from pathlib import PurePath
from typing import Any
from urllib.parse import quote

from texstore import api
from texstore.backends import choose_store
from texstore.cli.build import Output
from texstore.errors import UsageError
from texstore.flows import turn_off_usage_reports
from texstore.reports import count_of, say

SOURCE = "command line"  # of the labels that are given here


def demo(*, folder: str = "texstore-demo") -> Any:
    """Ingest, classify and search a few sample photos. It downloads nothing, and leaves your store alone.

    Parameters
    ----------
    folder : folder
        Where its photos, store and picture go.
    """
    from texstore.demo import run_demo

    return run_demo(folder)


def show(photo: str, out: str | None = None, **options: Any) -> Output:
    """Call `texstore.show`, with a file for the picture."""
    shown = api.show(photo, out=out or f"{PurePath(photo).stem}-concepts.png", **options)
    return Output({name: value for name, value in vars(shown).items() if name != "picture"}, shown.summary())


def search(
    *,
    like: Sequence[str] = (),
    box: Sequence[str] = (),
    region: Sequence[int] = (),
    by: str = "texture",
    contains: Sequence[str] = (),
    concept: str | None = None,
    min_confidence: str | None = None,
    min_area: str | None = None,
    max_area: str | None = None,
    under: str | None = None,
    taken_from: str | None = None,
    taken_to: str | None = None,
    k: int = 10,
    per_photo: int | None = None,
    other_photos: bool = False,
    offset: int = 0,
    store: str | None = None,
) -> Output:
    """Find regions or photos like an example, or photos by what they contain.

      texstore search --like beach.jpg --box 100,900,600,300 --concept sea
      texstore search --like small.jpg --by photo
      texstore search --contains sky:30% --contains sea --taken-from 2019

    Parameters
    ----------
    like : file
        Search by this photo's largest region, or with --by photo all of it.
    box : x,y,w,h
        Or by this box in it, in its upright pixels.
    region : id
        Search by this stored region.
    by : set
        A feature set of the store, or concept. `photo` finds copies of a whole photo.
    contains : concept[:share]
        With no example: list the photos that have this.
    concept : name
        Only regions of this concept.
    min_confidence : float
        Only regions named at least this surely.
    min_area, max_area : share
        Only regions that cover at least, or at most, this much of their photo, such as 5%.
    under : folder
        Only photos under this folder.
    taken_from, taken_to : date
        Only photos from the start, or up to the end, of 2019, 2019-07 or 2019-07-14.
    k : int
        How many results, up to 1,000.
    per_photo : int
        At most so many hits from any one photo.
    other_photos : bool
        Leave out the example's own photo.
    offset : int
        With no example: pass over this many photos.
    """
    from texstore.search.queries import MAX_K, Query, check_count

    filters: dict[str, Any] = {"concept": concept, "min_confidence": min_confidence, "under": under}
    filters |= {"min_area": min_area, "max_area": max_area, "taken_from": taken_from, "taken_to": taken_to}
    check_count("k", k, 1, MAX_K)
    if box and len(box) != len(like):
        raise UsageError(f"There are {len(box)} --box and {len(like)} --like. Give each box its photo.")
    queries = [Query(photo, box=box[at] if box else None) for at, photo in enumerate(like)]
    queries += [Query(region=number) for number in region]
    if not queries:
        if not contains and all(value is None for value in filters.values()):
            raise UsageError("Say what to look for: --like FILE, --region ID or --contains CONCEPT.")
        if per_photo is not None or other_photos:
            raise UsageError("--per-photo and --other-photos need an example: --like FILE or --region ID.")
        page = api.open(store).find_photos(contains, offset=offset, limit=k, **filters)
        return Output(page.photos, page.summary())
    if contains or offset:
        raise UsageError(
            "--contains and --offset list photos, with no example. With one, use --concept and -k."
        )
    found = api.open(store).search_many(
        queries, by=by, k=k, per_photo=per_photo, other_photos=other_photos, **filters
    )
    lines = []
    for example, hits in zip([*like, *(f"region {number}" for number in region)], found, strict=True):
        lines += [f"Like {example}:"] if len(found) > 1 else []
        lines += [*map(str, hits)] or ["No region passes the filters."]
    return Output(found if len(found) > 1 else found[0], lines)


def copies(
    *, under: str | None = None, offset: int = 0, limit: int | None = None, store: str | None = None
) -> Output:
    """List the groups of identical, resized, recompressed, retouched, mirrored or turned photos.

    Parameters
    ----------
    under : folder
        Only groups that have a photo under this folder.
    offset : int
        Pass over this many groups.
    limit : int
        List at most this many groups.
    """
    found = api.open(store).copies(under=under, offset=offset, limit=limit)
    return Output(found, found.summary())


def list_labels(*, store: str | None = None, unplaced: bool = False, version: int | None = None) -> Output:
    """List the active labels.

    Parameters
    ----------
    unplaced : bool
        Only those that no region carries.
    """
    from texstore.store import labels

    found = labels.list_labels(api.open(store, version=version).snapshot, unplaced=unplaced)
    lines = [f"{'label':>7} {'region':>9}  {'concept':14} {'time':20}  {'source':12}  photo"]
    lines += [
        f"{one['label']:7} {'unplaced' if one['region'] is None else one['region']:>9}  "
        f"{one['concept'] or one['name']:14} {one['time']}  {one['source']:12}  {one['root']}/{one['path']}"
        for one in found
    ]
    return Output(found, lines if found else [f"There are no {'unplaced ' * unplaced}labels."])


def set_labels(
    concept: str, ids: Sequence[int] = (), *, region: Sequence[int] = (), store: str | None = None
) -> Output:
    """Give regions a concept, in the place of any label that they had.

    Parameters
    ----------
    concept : name
        A known or a new concept; `unknown` for none of them.
    ids : id
        Further regions, as in --region 4 5 6.
    region : id
        A region.
    """
    if not region:
        raise UsageError("Name the regions: texstore labels set CONCEPT --region ID...")
    regions = sorted({*region, *ids})
    opened = api.open(store).label(regions, concept, source=SOURCE)
    concept = opened.features(regions=regions[0], fields=["label"])["label"][0]
    line = f"Labelled {count_of(len(regions), 'region')} as {concept}. `texstore train` learns from labels."
    return Output({"concept": concept, "regions": regions, "version": opened.version}, [line])


def withdraw(
    ids: Sequence[int] = (),
    *,
    region: Sequence[int] = (),
    label: Sequence[int] = (),
    store: str | None = None,
) -> Output:
    """Withdraw the labels of regions, or labels by their own ids.

    Parameters
    ----------
    ids : id
        Further ids of the same kind, as in --region 4 5 6.
    region : id
        A region.
    label : id
        A label, such as an unplaced one.
    """
    from texstore.store.label_edits import withdraw_labels
    from texstore.store.labels import active_labels

    if bool(region) == bool(label):
        raise UsageError("Give either --region ID... or --label ID...")
    opened = api.open(store)
    if region:
        after = opened.label([*region, *ids], None, source=SOURCE).snapshot
    else:
        after = withdraw_labels(opened.snapshot, [*label, *ids], SOURCE)
    count = len(set(active_labels(opened.snapshot)).difference(active_labels(after)))
    return Output({"withdrawn": count, "version": after.version}, [f"Withdrew {count_of(count, 'label')}."])


def rename(old: str, new: str, *, store: str | None = None) -> Output:
    """Rename a concept in all its labels.

    Parameters
    ----------
    old : name
        A concept that some labels have.
    new : name
        Its new name, or another concept to merge it into.
    """
    from texstore.store.label_edits import rename_concept

    after, (name, count) = rename_concept(api.open(store).snapshot, old, new)
    line = f"Renamed {count_of(count, 'label')} to {name}. `texstore train` gives the model the new name."
    return Output({"concept": name, "renamed": count, "version": after.version}, [line])


def status(*, store: str | None = None, failed: bool = False) -> Any:
    """Show what the store holds.

    Parameters
    ----------
    failed : bool
        List the photos that failed or wait, with reasons.
    """
    if not failed:
        return api.open(store).status()
    failures = api.open(store).failures()
    lines = ["{state}: {root}/{path}: {reason}".format(**failure) for failure in failures]
    return Output(failures, lines or ["No photo has failed or waits."])


def changes(since: int, *, store: str | None = None) -> Any:
    """Show what was added, changed or removed since a version.

    Parameters
    ----------
    since : int
        The version that you saw last.
    """
    return api.open(store).changes(since)


def pin(name: str, *, version: int | None = None, store: str | None = None) -> Output:
    """Keep a version until it is unpinned.

    Parameters
    ----------
    name : name
        What to call the pin.
    """
    opened = api.open(store, version=version)
    opened.pin(name)
    return Output({"name": name, "version": opened.version}, [f"Pinned version {opened.version} as {name}."])


def unpin(name: str, *, store: str | None = None) -> Output:
    """Let a pinned version expire.

    Parameters
    ----------
    name : name
        The pin's name.
    """
    api.open(store).unpin(name)
    return Output({"name": name}, [f"Unpinned {name}."])


def serve(
    archive: str | None = None,
    *,
    store: str | None = None,
    host: str = "127.0.0.1",
    port: int = 8000,
    no_token: bool = False,
    workers: int | None = None,
    scheduler: str | None = None,
) -> None:
    """Serve the HTTP API and the page. With an archive file, also run its flows on schedules.

    Parameters
    ----------
    archive : file
        A TOML file of sources to look after on schedules.
    store : path
        By default the archive file's, or else $TEXSTORE_STORE or ./texstore.zarr.
    host : address
        Where to listen.
    port : int
        0 takes a free one.
    no_token : bool
        Let in every account on this machine. On loopback only.
    """
    from texstore.flows.watch import Watch
    from texstore.web.server import serving_http

    if not 0 <= port <= 65535:
        raise UsageError(f"port is {port}; it must be from 0 to 65535.")
    if workers is not None and workers < 1:
        raise UsageError(f"workers is {workers}; it must be at least 1.")
    watch = Watch()
    with contextlib.suppress(KeyboardInterrupt):  # this is how a service is meant to end
        if archive is not None:
            turn_off_usage_reports()
            from texstore.flows.service import prepare_archive, serve_schedules

            settings = prepare_archive(archive, store=store, workers=workers, scheduler=scheduler)
            store, workers, scheduler = settings.store, settings.cluster.workers, settings.cluster.scheduler
        with serving_http(
            store,
            host=host,
            port=port,
            token=False if no_token else None,
            workers=workers,
            scheduler=scheduler,
            watch=watch,
        ) as url:
            say([f"Serving {choose_store(store)} at {url}", *_explain_access(url, no_token)], sys.stderr)
            if archive is not None:
                serve_schedules(archive, settings, watch)
            while True:
                time.sleep(3600)


def _explain_access(url: str, no_token: bool) -> list[str]:
    from texstore.web.server import find_token_file, read_token

    if no_token:
        return ["There is no token: every account on this machine can see the photos and change labels."]
    if os.environ.get("TEXSTORE_TOKEN"):  # a secret that the user manages stays out of the log
        return ["The page and scripts need the token in TEXSTORE_TOKEN."]
    return [f"Open {url}/#token={quote(read_token())}", f"Scripts find the token in {find_token_file()}"]


def greve(data: str, *, work: str | None = None, workers: int | None = None) -> Any:
    """Table III of Greve et al., on labelled scenes.

    Parameters
    ----------
    data : folder
        Has classes.txt, and images and masks under train and val.
    work : folder
        Keep the stores here, and not in a temporary folder.
    """
    from texstore.papers.greve import rebuild_greve

    return rebuild_greve(data, work=work, workers=workers)


def busch(
    data: str, *, figure: str = "busch-psnr.png", work: str | None = None, workers: int | None = None
) -> Any:
    """Table 1 and the PSNR figure of Busch et al., on the Brodatz plates.

    Parameters
    ----------
    data : folder
        Has the Brodatz plates, such as D1.gif.
    figure : file
        PNG, SVG or PDF.
    work : folder
        Keep the stores here, and not in a temporary folder.
    """
    from texstore.papers.busch import rebuild_busch

    return rebuild_busch(data, figure=figure, work=work, workers=workers)
