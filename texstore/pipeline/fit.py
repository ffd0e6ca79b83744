"""Fit a model to labelled photos, and score one on them. Only sums and ids pass through the driver."""

import functools
import json
import operator
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import xxhash

from texstore.concepts.classifier import Classifier, Sums
from texstore.concepts.gaussian import GaussianSettings
from texstore.concepts.knn import KnnSettings
from texstore.concepts.lda import LdaSettings
from texstore.concepts.methods import NetworkSettings, Settings
from texstore.concepts.model import Model
from texstore.concepts.network import DEFAULT_THRESHOLD, MAP_SET
from texstore.concepts.patch_classifier import PatchClassifier, PatchSettings
from texstore.concepts.scoring import MIN_PIXELS, Tally, tally_examples
from texstore.concepts.texture_map import make_palette
from texstore.concepts.training import fit_network
from texstore.errors import NotReadyError
from texstore.models import (
    SMALL_JOB,
    have_features,
    have_fixed_size,
    measure_region_scales,
    score_regions,
)
from texstore.pipeline.examples import (
    IGNORED,
    LabelledImages,
    are_visible,
    count_map_pixels,
    find_labelled,
    name_concepts,
    read_digests,
    read_examples,
    sample_photos,
)
from texstore.pipeline.patches import NO_SPLIT, AreaSplit, sum_patches, tally_patches
from texstore.pipeline.runner import Runner
from texstore.pipeline.training_plan import are_samples
from texstore.store.snapshot import Handle, Snapshot

MOST_EXAMPLES = 120_000  # regions that a network is trained on, at about 2 kB of memory each
MOST_NEIGHBOURS = 50_000  # regions that a k-NN model keeps


class Fitted(NamedTuple):
    model: Model
    read: int  # photos whose examples were read
    updated: bool  # from an earlier model's sums
    unread: list[str]  # why each photo that had to be read at another scale was not


def fit_model(
    snapshot: Snapshot,
    labelled: LabelledImages,
    settings: Settings,
    runner: Runner,
    *,
    base: Model | None = None,
    former: Model | None = None,
    split: AreaSplit = NO_SPLIT,
) -> Fitted:
    """Train a model on the labelled images.

    `base` is a network to extend. `former` is an earlier model, whose sums may spare reading photos.
    """
    counts = np.bincount(labelled.columns[labelled.columns != IGNORED], minlength=len(labelled.concepts))
    training: dict[str, Any] = {"regions": dict(zip(labelled.concepts, counts.tolist(), strict=False))}
    classifier: Any
    unread: list[str] = []
    updated, labels = False, np.zeros(0, np.int64)
    if isinstance(settings, PatchSettings):
        classifier, unread = _fit_patches(snapshot, labelled, settings, split, runner)
        read = len(labelled)
    elif isinstance(settings, GaussianSettings | LdaSettings):
        sums, read, updated = _sum_examples(snapshot, labelled, settings, runner, former)
        concepts = [concept for concept, count in zip(labelled.concepts, sums.counts, strict=False) if count]
        if not concepts:
            raise NotReadyError(
                f"No labelled region has a representative in the feature set {settings.features[0]!r}. "
                "Label larger regions, or choose a smaller --grid."
            )
        classifier = settings.fit(concepts, sums.reorder(labelled.concepts, concepts))
        training["fingerprint"], labels = take_fingerprint(snapshot, labelled), np.sort(labelled.labels)
    else:
        most = MOST_EXAMPLES if isinstance(settings, NetworkSettings) else MOST_NEIGHBOURS
        labelled = sample_photos(snapshot, labelled, most, training=True)
        runner.progress("Training", 0, None)
        work = functools.partial(_fit_sample, snapshot.handle, settings, base and base.classifier)
        (classifier,) = runner.map(snapshot, work, [labelled], small=True)
        read = len(labelled)
    if base is None and not isinstance(settings, PatchSettings) and _has_scale(snapshot, labelled, settings):
        scales = measure_region_scales(snapshot, labelled.layouts, settings.features)
        training["scales"] = [float(scales.min()), float(scales.max())]
    catalog = snapshot.manifest.catalog or (base.catalog if base else None)
    if catalog is None and isinstance(settings, PatchSettings):
        catalog = make_palette(classifier.concepts)
    digests = read_digests(snapshot, labelled)
    model = Model(
        classifier=classifier,
        threshold=base.threshold if base else getattr(classifier, "threshold", DEFAULT_THRESHOLD),
        recipe=snapshot.manifest.recipe,
        sets={name: snapshot.manifest.sets[name]["version"] for name in classifier.sets},
        catalog=catalog,
        training=training | {"photos": len(labelled) - len(unread), "base": base and base.id},
        trained_on=np.unique(np.concatenate([digests, base.trained_on]) if base else digests, axis=0),
        labels=labels,
    )
    return Fitted(model, read, updated, unread)


def _has_scale(snapshot: Snapshot, labelled: LabelledImages, settings: Settings) -> bool:
    """Tell whether a model learns textures at their own resolution. A photo shows things at any distance."""
    manifest, sets = snapshot.manifest, settings.features
    if (
        any(manifest.sets[name].get("semantic") for name in sets)
        or snapshot.scales(labelled.layouts).min() < 1
    ):
        return False
    is_full = manifest.recipe["size"] == "full"
    return are_samples(snapshot, labelled.labels) or (is_full and not have_fixed_size(sets))


def take_fingerprint(snapshot: Snapshot, labelled: LabelledImages) -> str:
    """A hash that changes whenever the examples would: rows never change, so their ids stand for them."""
    manifest = snapshot.manifest
    context = json.dumps([manifest.identity, (manifest.catalog or {}).get("ignore", [])]).encode()
    return xxhash.xxh3_128_hexdigest(context + labelled.labels.tobytes() + labelled.layouts.tobytes())


def _fit_patches(
    snapshot: Snapshot, labelled: LabelledImages, settings: PatchSettings, split: AreaSplit, runner: Runner
) -> tuple[PatchClassifier, list[str]]:
    """Learn at the scale that most images have. Also say why any of the others could not be read at it."""
    scale = float(np.sort(snapshot.scales(labelled.layouts))[len(labelled) // 2])
    work = functools.partial(sum_patches, snapshot.handle, settings, scale, split)
    sums, unread = functools.reduce(
        lambda total, more: (total[0] + more[0], total[1] + more[1]),
        _map_batches(snapshot, labelled, settings.features, work, runner, "Reading patches"),
    )
    if np.count_nonzero(sums.counts) < 2:
        have = ", ".join(name for name, count in zip(labelled.concepts, sums.counts, strict=False) if count)
        raise NotReadyError(
            f"A model of patches needs two concepts whose labels hold a whole {settings.grid}-pixel patch, "
            f"and has {f'only {have}' if have else 'none'}. Label more or larger areas, or give --on regions."
        )
    return settings.fit(labelled.concepts, sums, scale), unread


def _fit_sample(
    handle: Handle, settings: NetworkSettings | KnnSettings, base: Any, labelled: LabelledImages
) -> Classifier:
    snapshot, is_network = handle.open(), isinstance(settings, NetworkSettings)
    sets = list(dict.fromkeys([*settings.features, MAP_SET])) if is_network else settings.features
    # New photos get automatic regions, so those are learned too, unless they only repeat whole samples.
    training = is_network or snapshot.manifest.recipe["segmenter"] != "whole"
    batches = (
        read_examples(snapshot, batch, sets, training=training) for batch in labelled.cut(snapshot, sets)
    )
    if isinstance(settings, KnnSettings):
        return settings.fit(batches, labelled.concepts)
    return fit_network(batches, labelled.concepts, settings.features, base=base)


def _sum_examples(
    snapshot: Snapshot,
    labelled: LabelledImages,
    settings: GaussianSettings | LdaSettings,
    runner: Runner,
    former: Any,
) -> tuple[Sums, int, bool]:
    """Sum the examples. From a former model's sums, only the images whose labels differ are read."""

    def total(some: LabelledImages) -> Iterator[Sums]:
        work = functools.partial(_sum_batch, snapshot.handle, settings)
        return _map_batches(snapshot, some, settings.features, work, runner, "Reading examples")

    if former is not None and len(former.labels) and former.classifier.settings.summed == settings.summed:
        before = _find_former_examples(snapshot, former, labelled.concepts)
        if before is not None:
            changed = snapshot.column("labels", "image")[np.setxor1d(before.labels, labelled.labels)]
            gone, new = (some.select(np.isin(some.images, changed)) for some in (before, labelled))
            if len(gone) + len(new) < len(labelled):
                sums = former.classifier.sums.reorder(former.concepts, before.concepts)
                sums = functools.reduce(operator.sub, total(gone), sums)
                sums = functools.reduce(operator.add, total(new), sums.reorder(before.concepts, new.concepts))
                return sums, len(np.unique(changed)), True
    return functools.reduce(operator.add, total(labelled)), len(labelled), False


def _find_former_examples(snapshot: Snapshot, model: Model, concepts: Sequence[str]) -> LabelledImages | None:
    """Give the images that a model learned from, if this store still has the very same examples."""
    if model.labels.max() >= snapshot.rows("labels"):
        return None
    before = find_labelled(snapshot, model.labels, name_concepts(snapshot, model.labels, concepts))
    same = take_fingerprint(snapshot, before) == model.training.get("fingerprint")
    return before if same and have_features(snapshot, before.layouts, model.sets).all() else None


def _sum_batch(handle: Handle, settings: GaussianSettings | LdaSettings, batch: LabelledImages) -> Sums:
    # Greve's concepts are of the labelled regions alone.
    training = isinstance(settings, LdaSettings)
    return settings.sum_examples(read_examples(handle.open(), batch, settings.features, training=training))


def score_model(
    snapshot: Snapshot,
    model: Model,
    labelled: LabelledImages,
    runner: Runner,
    *,
    threshold: float | None = None,
    min_pixels: int = MIN_PIXELS,
    split: AreaSplit = NO_SPLIT,
) -> Tally:
    """Score a model on some labelled photos, whatever concepts they were grouped by."""
    labelled = find_labelled(snapshot, labelled.labels, model.scored_concepts, model.read_catalog())
    threshold = model.threshold if threshold is None else threshold
    work = functools.partial(_tally_batch, snapshot.handle, model, threshold, min_pixels)
    if model.grid:
        work = functools.partial(tally_patches, snapshot.handle, model, threshold, min_pixels, split)
    tallies = _map_batches(snapshot, labelled, list(model.sets), work, runner, "Scoring")
    return functools.reduce(operator.add, tallies)


def _tally_batch(
    handle: Handle, model: Model, threshold: float, min_pixels: int, batch: LabelledImages
) -> Tally:
    snapshot, layouts = handle.open(), batch.layouts
    examples = read_examples(snapshot, batch, model.sets, training=True)
    ids, visible = snapshot.row_ids(layouts, training=True), are_visible(snapshot, layouts, training=True)
    pixels = examples.area * np.repeat(
        count_map_pixels(snapshot, layouts), snapshot.count_rows(layouts, training=True)
    )
    scores = score_regions(snapshot, model, layouts, examples.regions, training=True)
    return tally_examples(model, examples, ids, visible, np.rint(pixels) >= min_pixels, threshold, scores)


def _map_batches[R](
    snapshot: Snapshot,
    labelled: LabelledImages,
    sets: Sequence[str],
    work: Callable[[LabelledImages], R],
    runner: Runner,
    what: str,
) -> Iterator[R]:
    batches, done = labelled.cut(snapshot, sets), 0
    if batches:
        results = runner.map(snapshot, work, batches, small=len(batches) <= SMALL_JOB)
        for batch, result in zip(batches, results, strict=True):
            done += len(batch)
            runner.progress(what, done, len(labelled))
            yield result
