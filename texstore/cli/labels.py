"""The commands that look after labels."""

from typing import Annotated

import typer

import texstore
from texstore.cli.options import STORE, Json, Store, Version
from texstore.cli.output import emit
from texstore.errors import UsageError

commands = typer.Typer()
labels = typer.Typer(help="List, give, withdraw, rename, export and import labels.", no_args_is_help=True)
commands.add_typer(labels, name="labels")

SOURCE = "command line"
Regions = Annotated[list[int] | None, typer.Option("--region", metavar="ID", help="A region. Repeatable.")]
# Lets `--region 4 5 6` work, as well as `--region 4 --region 5`.
More = Annotated[list[int] | None, typer.Argument(metavar="[ID]...", help="Further ids of the same kind.")]


@labels.command("list")
def list_(
    store: Store = STORE,
    unplaced: Annotated[bool, typer.Option("--unplaced", help="Only those that no region carries.")] = False,
    version: Version = None,
    as_json: Json = False,
) -> None:
    """List the active labels."""
    from texstore.store.labels import list_labels

    found = list_labels(texstore.open(store, version=version).snapshot, unplaced=unplaced)
    lines = [f"{'label':>7} {'region':>9}  {'concept':14} {'time':20}  {'source':12}  photo"]
    lines += [
        f"{one['label']:7} {'unplaced' if one['region'] is None else one['region']:>9}  "
        f"{one['concept'] or one['name']:14} {one['time']}  {one['source']:12}  {one['root']}/{one['path']}"
        for one in found
    ]
    emit(found, as_json, lines if found else [f"There are no {'unplaced ' * unplaced}labels."])


@labels.command("set")
def set_(
    concept: Annotated[str, typer.Argument(help="A known or a new concept; `unknown` for none of them.")],
    more: More = None,
    region: Regions = None,
    store: Store = STORE,
    as_json: Json = False,
) -> None:
    """Give regions a concept, in the place of any label that they had."""
    from texstore.reports import count_of

    if not region:
        raise UsageError("Name the regions: texstore labels set CONCEPT --region ID...")
    regions = sorted({*region, *(more or ())})
    opened = texstore.open(store).label(regions, concept, source=SOURCE)
    concept = opened.features(regions=regions[0], fields=["label"])["label"][0]
    line = f"Labelled {count_of(len(regions), 'region')} as {concept}. `texstore train` learns from labels."
    emit({"concept": concept, "regions": regions, "version": opened.version}, as_json, [line])


@labels.command()
def withdraw(
    more: More = None,
    region: Regions = None,
    label: Annotated[
        list[int] | None, typer.Option(metavar="ID", help="A label, such as an unplaced one. Repeatable.")
    ] = None,
    store: Store = STORE,
    as_json: Json = False,
) -> None:
    """Withdraw the labels of regions, or labels by their own ids."""
    from texstore.reports import count_of
    from texstore.store.label_history import withdraw_labels
    from texstore.store.labels import active_labels

    if bool(region) == bool(label):
        raise UsageError("Give either --region ID... or --label ID...")
    ids, opened = [*(region or label or ()), *(more or ())], texstore.open(store)
    after = (
        opened.label(ids, None, source=SOURCE).snapshot
        if region
        else withdraw_labels(opened.snapshot, ids, SOURCE)
    )
    count = len(set(active_labels(opened.snapshot)).difference(active_labels(after)))
    emit({"withdrawn": count, "version": after.version}, as_json, [f"Withdrew {count_of(count, 'label')}."])


@labels.command()
def rename(
    old: Annotated[str, typer.Argument(help="A concept that some labels have.")],
    new: Annotated[str, typer.Argument(help="Its new name, or another concept to merge it into.")],
    store: Store = STORE,
    as_json: Json = False,
) -> None:
    """Rename a concept in all its labels."""
    from texstore.reports import count_of
    from texstore.store.label_history import rename_concept

    after, (name, count) = rename_concept(texstore.open(store).snapshot, old, new)
    line = f"Renamed {count_of(count, 'label')} to {name}. `texstore train` gives the model the new name."
    emit({"concept": name, "renamed": count, "version": after.version}, as_json, [line])


@labels.command("export")
def export_(
    out: Annotated[str, typer.Option(metavar="FILE", help="Such as labels.jsonl.")],
    store: Store = STORE,
    version: Version = None,
    as_json: Json = False,
) -> None:
    """Write all labels and withdrawals to a file, as a backup or for another store."""
    emit(texstore.export_labels(store, out=out, version=version), as_json)


@labels.command("import")
def import_(
    file: Annotated[str, typer.Argument(help="A file of `texstore labels export`.")],
    store: Store = STORE,
    as_json: Json = False,
) -> None:
    """Add a file's labels to the photos that the store has."""
    emit(texstore.import_labels(file, store), as_json)
