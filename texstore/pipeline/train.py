"""Train: fit a model to the store's labels, score it on held-out photos, and make it the current one."""

import contextlib
import logging
import os
import time
from dataclasses import dataclass, field, replace
from typing import Any

from texstore.backends import Location
from texstore.concepts.methods import MethodChoice, Settings
from texstore.concepts.model import Model
from texstore.concepts.patch_classifier import PatchSettings
from texstore.concepts.scoring import compare_tallies, percent
from texstore.errors import InputError, NotReadyError, StoreError, UsageError
from texstore.exports.target import check_output, write_output
from texstore.models import best_features, have_features, list_model, load_model, write_model
from texstore.pipeline.examples import (
    FEWEST_PHOTOS,
    find_labelled,
    hold_out,
    live_labels,
    name_concepts,
    read_digests,
    sample_photos,
)
from texstore.pipeline.fit import fit_model, score_model, take_fingerprint
from texstore.pipeline.runner import Runner
from texstore.pipeline.training_plan import plan_training
from texstore.reports import LISTED, count_of
from texstore.store.commit import Change, commit, read_object
from texstore.store.labels import active_labels
from texstore.store.manifest import Manifest
from texstore.store.snapshot import Snapshot

log = logging.getLogger(__name__)

MOST_SCORED = 20_000  # held-out regions; more would add little to a score's precision


@dataclass
class TrainReport:
    model: str | None = None
    current: bool = False  # whether it became the store's current model
    skipped: str | None = None  # why nothing was trained
    dropped: str | None = None  # the model that gave way to the starter
    method: str = ""
    on: str = "regions"  # what the model classifies: regions or patches
    concepts: list[str] = field(default_factory=list)
    left_out: list[str] = field(default_factory=list)  # labelled concepts that no region represents
    extended: bool = False  # whether it adds to the starter
    updated: bool = False  # whether it came from the last model's sums and the changed labels alone
    photos: int = 0  # that it learned from
    read: int = 0  # photos whose examples this run read
    lacking: int = 0  # labelled photos without the features
    unread: list[str] = field(default_factory=list)  # why photos at another scale were left out
    scores: dict[str, Any] = field(default_factory=dict)  # on the held-out photos
    compared: dict[str, float] | None = None  # with `only_if_better`: both models' scores, and the photos
    out: str | None = None
    version: int = 0
    seconds: float = 0.0

    def summary(self) -> list[str]:
        if self.dropped:
            why = f"Nothing to train: {self.skipped} " if self.skipped else ""
            return [f"{why}Dropped model {self.dropped}; `texstore classify` now applies the starter."]
        if self.skipped:
            return [f"Nothing to train: {self.skipped}"]
        lines = [
            f"Trained {self.method} model {self.model} on {count_of(self.photos, 'photo')} "
            f"in {self.seconds:.1f} s.",
            f"Concepts: {', '.join(self.concepts)}.",
        ]
        if self.on == "patches":
            lines.append("It maps textures, patch by patch; --on regions learns whole regions instead.")
        elif self.extended:
            lines.append("It adds your labels to the starter model; --no-extend learns from them alone.")
        elif self.method == "network":
            lines.append("It learned from your labels alone; --extend adds them to the starter model.")
        if self.updated:
            lines.append(f"It updates the last model, so only {count_of(self.read, 'photo')} had to be read.")
        if self.left_out:
            why = "labels holds a whole patch" if self.on == "patches" else "regions has a representative"
            lines.append(f"Left out, as none of their {why}: {', '.join(self.left_out)}.")
        lines += [f"Left out, as it must be read at the others' scale: {why}" for why in self.unread[:LISTED]]
        if self.lacking:
            lines.append(
                f"Left out: {count_of(self.lacking, 'photo')} without features. Run `texstore backfill`."
            )
        lines.append(self._describe_scores())
        if self.compared:
            lines.append(
                f"On {count_of(int(self.compared['photos']), 'photo')} that neither has seen, it scores "
                f"{percent(self.compared['new'])} and the current model {percent(self.compared['current'])}."
            )
        if self.out:
            lines.append(f"Wrote {self.out}.")
        if not self.current:
            return [*lines, "The current model stays. A plain `texstore train` would replace it."]
        return [*lines, "It is now the store's current model; `texstore classify` applies it."]

    def _describe_scores(self) -> str:
        scores = self.scores
        if not scores and self.on == "patches":
            return "`texstore evaluate` scores it on areas that it has not learned from."
        if not scores:
            return f"No photo was held out for a score: a concept keeps all of its first {FEWEST_PHOTOS}."
        return (
            f"On {count_of(scores['photos'], 'held-out photo')}: "
            f"labelled pixels right {percent(scores['pixel_rate'])}, "
            f"task rate {percent(scores['task_rate'][0])}, class mean {percent(scores['class_mean'])}."
        )


def load_current(snapshot: Snapshot) -> Model | None:
    """Load the store's own model. One that is damaged or outdated must not stop its replacement."""
    with contextlib.suppress(InputError, StoreError, NotReadyError):
        return None if snapshot.manifest.model is None else load_model(snapshot)
    return None


def _read_trained(snapshot: Snapshot) -> Model | None:
    """The current model if it was trained here, even one that the store's features have outdated."""
    manifest = snapshot.manifest
    if _is_trained(manifest) and (key := manifest.objects.get(f"model/{manifest.model}")):
        with contextlib.suppress(InputError, StoreError):
            return Model.decode(read_object(snapshot.storage, key), key)
    return None


def _is_trained(manifest: Manifest) -> bool:
    return manifest.models.get(manifest.model or "", {}).get("origin") == "trained"


def _list_trained(manifest: Manifest) -> list[str]:
    return [model for model, entry in manifest.models.items() if entry["origin"] == "trained"]


class Training:
    """The steps of one run, which the train flow calls in order."""

    def __init__(
        self, store: Location, runner: Runner, choice: MethodChoice, hold_out: float, out: Location | None
    ) -> None:
        if not 0 <= hold_out <= 0.5:
            raise UsageError(f"hold_out is {hold_out}; it must be from 0 to 0.5.")
        self.store, self.runner, self.out = store, runner, out
        self.method: MethodChoice | Settings = choice
        self.extend, self.share = choice.extend, hold_out
        self.report = TrainReport(method=choice.method_name, current=True)
        self.started = time.perf_counter()

    def plan(self, reset: bool, only_if_changed: bool, keep_method: bool) -> bool:
        """Choose the photos to learn from and to score on. Tell whether there is anything to train."""
        snapshot = self.snapshot = Snapshot.open(self.store)
        self.resets = reset
        if self.out is not None:
            check_output(self.out)
        self.current, self.best_set = load_current(snapshot), best_features(snapshot)[0]
        labels = live_labels(snapshot)
        self.fingerprint = take_fingerprint(snapshot, find_labelled(snapshot, labels, ()))
        if reset:
            return self._skip(None if snapshot.manifest.model else "the store uses the starter already.")
        # A model outlives the photos that it learned from, but not the withdrawal of all its labels.
        if _is_trained(snapshot.manifest) and not name_concepts(snapshot, active_labels(snapshot)):
            self.resets = True
            return self._skip("the store has no labels left.")
        if only_if_changed:
            if not name_concepts(snapshot, labels):
                return self._skip("the store has no labels.")
            if self._has_trained():
                return self._skip("the labels have not changed since the last training.")
        if keep_method and (former := _read_trained(snapshot)):
            self._keep_method(former)
        self.training_plan = plan_training(snapshot, self.method, self.extend, self.current, self.runner)
        snapshot, settings, labelled, base, *_ = self.training_plan
        self.snapshot = snapshot
        if isinstance(settings, PatchSettings):
            self.report.method, self.report.on = settings.method, "patches"
        held = hold_out(snapshot, labelled, self.share)
        if base is not None:
            held &= ~base.has_seen(read_digests(snapshot, labelled))
        self.taught = labelled.select(~held)
        self.held = sample_photos(snapshot, labelled.select(held), MOST_SCORED, training=False)
        log.info("Training on %d photos; %d are held out.", len(self.taught), held.sum())
        return True

    def _keep_method(self, former: Model) -> None:
        self.method = settings = former.classifier.settings
        has_default_sets = not former.grid and not former.training.get("features_given")
        if former.method in ("network", "lda") and has_default_sets:
            self.method = replace(settings, features=())
        self.extend = bool(former.training.get("base"))
        self.share, self.report.method = former.training.get("hold_out", self.share), former.method

    def _skip(self, reason: str | None) -> bool:
        self.report.skipped, self.report.current = reason, False
        return False

    def _has_trained(self) -> bool:
        """Whether these labels gave the current model, or the last one that was turned down or reset."""
        manifest = self.snapshot.manifest
        last = _list_trained(manifest)[-1:]
        if self.current is None:
            return any(manifest.models[model].get("reset") == self.fingerprint for model in last)
        # A store that has gained better features since then has something new to learn.
        return any(
            entry.get("labels") == self.fingerprint and entry.get("best_set", "scene") == self.best_set
            for entry in (manifest.models[one] for one in (self.current.id, *last))
        )

    def reset(self) -> None:
        """Go back to the starter. Readers keep the model's predictions until the starter's are complete."""

        def edit(change: Change) -> str | None:
            manifest = change.manifest
            dropped, manifest.model = manifest.model, None
            # Without this note, the next scheduled run would learn the same labels again.
            for model in _list_trained(manifest)[-1:]:
                manifest.models[model] = manifest.models[model] | {"reset": self.fingerprint}
            return dropped

        self.snapshot, self.report.dropped = commit(self.snapshot, "reset model", edit)

    def fit(self) -> None:
        plan, report = self.training_plan, self.report
        model, report.read, report.updated, report.unread = fit_model(
            self.snapshot, self.taught, plan.settings, self.runner, base=plan.base, former=self.current
        )
        choices = {"hold_out": self.share, "features_given": plan.features_given}
        self.model = replace(model, training=model.training | choices)
        report.concepts, report.photos = list(self.model.concepts), self.model.training["photos"]
        report.left_out = [concept for concept in self.taught.concepts if concept not in report.concepts]
        report.extended, report.lacking = plan.base is not None, plan.lacking

    def score(self, compare: bool) -> None:
        figures = score_model(self.snapshot, self.model, self.held, self.runner).figures()
        self.report.scores = {"photos": len(self.held), **figures}
        self.model = replace(self.model, scores=self.report.scores)
        if compare and self.current is not None and not self._is_outdated(self.current):
            self._compare(self.current)

    def _is_outdated(self, model: Model) -> bool:
        """Whether it was trained here on a concept that has since been withdrawn or renamed."""
        taught = {concept for concept, count in model.training.get("regions", {}).items() if count}
        return _is_trained(self.snapshot.manifest) and not taught <= set(self.taught.concepts)

    def _compare(self, rival: Model) -> None:
        """Score both models on the photos that neither has seen. If there are none, the new one wins."""
        snapshot = self.snapshot
        unseen = ~rival.has_seen(read_digests(snapshot, self.held))
        fair = self.held.select(unseen & have_features(snapshot, self.held.layouts, rival.sets))
        if len(fair):
            rates = compare_tallies(
                *(score_model(snapshot, one, fair, self.runner) for one in (rival, self.model))
            )
            if rates is not None:
                self.report.compared = {"photos": len(fair), "current": rates[0], "new": rates[1]}
                self.report.current = rates[1] >= rates[0]

    def save(self, only_if_better: bool) -> None:
        model, report, rival = self.model, self.report, self.snapshot.manifest.model
        key = write_model(self.snapshot, model)

        def edit(change: Change) -> bool:
            # A model that another run has made current meanwhile was not compared with this one.
            wins = report.current and not (only_if_better and change.manifest.model != rival)
            if wins:
                change.manifest.model = model.id
            list_model(change, model, key, "trained", labels=self.fingerprint, best_set=self.best_set)
            return wins

        self.snapshot, report.current = commit(self.snapshot, "train", edit)
        report.model = model.id
        if self.out is not None:
            write_output(self.out, model.encode())
            report.out = os.fspath(self.out)

    def finish(self) -> TrainReport:
        report = self.report
        report.version, report.seconds = self.snapshot.version, round(time.perf_counter() - self.started, 2)
        return report
