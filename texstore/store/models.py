"""Find the model to use, check that it fits a store, and keep models in a store."""

from __future__ import annotations

import functools
import os
import shlex
from collections.abc import Iterable
from importlib import resources
from pathlib import Path

from texstore.concepts.model import MAX_BYTES, Model
from texstore.descriptors.registry import feature_set
from texstore.errors import DamagedError, InputError, NotFoundError, NotReadyError
from texstore.storage import Location, open_storage
from texstore.store.commit import Change, read_object, write_object
from texstore.store.schema import predictions_table
from texstore.store.snapshot import Snapshot

KEPT = 3  # models in a store, with their predictions
STARTER = "the starter model"


def load_model(snapshot: Snapshot | None, file: Location | None = None) -> Model:
    """The file's model, else the store's current one, else the starter. It must fit the store, if any."""
    if file is not None:
        model, source = read_model(file), os.fspath(file)
    elif snapshot is not None and snapshot.manifest.model is not None:
        return load_stored_model(snapshot, snapshot.manifest.model)
    else:
        model, source = load_starter(), STARTER
    check_model(model, snapshot, source)
    return model


def load_stored_model(snapshot: Snapshot, model_id: str) -> Model:
    """One of `manifest.models`, such as `manifest.predicted_by`. Each process reads it once."""
    key = snapshot.manifest.objects.get(f"model/{model_id}")
    if key is None:
        raise NotFoundError(f"{snapshot.storage.url} has no model {model_id}. Run `texstore classify`.")
    try:
        model = _read_object(snapshot.storage.url, key)
    except DamagedError:
        snapshot.check_unexpired()
        raise
    check_model(model, snapshot, f"model {model_id}")
    return model


@functools.lru_cache(maxsize=KEPT)
def _read_object(url: str, key: str) -> Model:
    return Model.decode(read_object(open_storage(url), key), f"{url}/{key}")


@functools.cache
def load_starter() -> Model:
    return Model.decode((resources.files("texstore.catalogs") / "starter.npz").read_bytes(), STARTER)


def read_model(file: Location) -> Model:
    path = Path(file).expanduser()
    try:
        if path.stat().st_size > MAX_BYTES:
            raise InputError(file, f"a model has {MAX_BYTES >> 20:,} MiB at most. Is this another file?")
        return Model.decode(path.read_bytes(), file)
    except OSError as error:
        raise InputError(
            file, f"cannot read the model ({error.strerror}). `texstore train --out FILE` writes one."
        ) from error


def check_model(model: Model, snapshot: Snapshot | None, source: str) -> None:
    """Refuse a model that would get other features than those it learned from."""
    if snapshot is None:
        versions = {name: feature_set(name).version for name in model.sets}
    else:
        recipe = snapshot.manifest.recipe
        # The starter looks at every photo at the scene size, so the working size makes no difference to it.
        is_starter = (
            source == STARTER or snapshot.manifest.models.get(model.id, {}).get("origin") == "starter"
        )
        for name, value in model.recipe.items():
            if recipe.get(name) != value and not (is_starter and name == "size"):
                raise InputError(
                    source,
                    f"it was trained with {name} {value}, but the store's recipe has {recipe.get(name)}. "
                    f"Train a model on this store, or ingest into another with --{name} {value}.",
                )
        require_sets(snapshot, model.sets)
        versions = {name: snapshot.manifest.sets[name]["version"] for name in model.sets}
    for name, version in model.sets.items():
        if versions[name] != version:
            remedy = "Run `texstore backfill`." if versions[name] < version else "Run `texstore train` again."
            raise InputError(
                source,
                f"it needs version {version} of the feature set {name!r}, not {versions[name]}. {remedy}",
            )


def require_sets(snapshot: Snapshot, names: Iterable[str]) -> None:
    if missing := [name for name in names if name not in snapshot.manifest.sets]:
        raise NotReadyError(
            f"The store lacks the feature set {', '.join(missing)}. "
            f"Run `texstore backfill {' '.join(missing)} --store {shlex.quote(snapshot.storage.url)}` first."
        )


def write_model(snapshot: Snapshot, model: Model) -> str:
    """Put a model's file in the store, for `list_model`."""
    return write_object(snapshot, model.encode(), ".npz")


def list_model(change: Change, model: Model, key: str, origin: str, **notes: str) -> None:
    """List a model as the newest, and drop the oldest. `origin` is "trained", "file" or "starter"."""
    manifest = change.manifest
    entry = {"concepts": list(model.concepts), "threshold": model.threshold, "method": model.method}
    manifest.models.pop(model.id, None)
    manifest.models[model.id] = entry | {"origin": origin, **notes}
    change.add_object(f"model/{model.id}", key)
    for old in list(manifest.models)[:-KEPT]:
        if old not in (manifest.model, manifest.predicted_by):
            del manifest.models[old]
            manifest.objects.pop(f"model/{old}", None)  # a repair may have dropped it
            manifest.tables.pop(predictions_table(old), None)
