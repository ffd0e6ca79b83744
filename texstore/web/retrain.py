"""Train and then classify in the background, one run at a time."""

import logging
import threading
from datetime import UTC, datetime
from typing import Any, Literal

from pydantic import BaseModel, Field

import texstore
from texstore.concepts.scoring import percent
from texstore.errors import NotReadyError, TexstoreError
from texstore.flows.watch import CurrentRun, EndedRun, ScheduleState
from texstore.pipeline.examples import find_labelled, live_labels
from texstore.reports import count_of
from texstore.store.fields import predicted_concepts
from texstore.store.labels import are_shown_boxes, name_labels
from texstore.store.snapshot import Snapshot

log = logging.getLogger(__name__)

STOP_SECONDS = 5


class Retraining(BaseModel):
    state: Literal["idle", "running", "done", "failed"] = Field(
        default="idle", description="Of the latest run"
    )
    run: int = Field(default=0, description="Counts the runs since the server started")
    reset: bool = Field(default=False, description="Whether it goes back to the starter")
    step: str = ""
    done: int = Field(default=0, description="How much of that step is done")
    total: int | None = Field(default=None, description="Of how much, if that is known")
    ended: datetime | None = None
    report: list[str] = Field(default=[], description="How it went, or why it failed")
    learned: list[str] = Field(
        default=[], description="The concepts that the predictions did not have before"
    )

    def as_schedule(self) -> list[ScheduleState]:
        """Describe the latest run, if there was one, as those of a flow named "teach"."""
        if self.state == "running":
            current = CurrentRun(None, self.step, self.done / self.total if self.total else None)
            return [ScheduleState("teach", None, current, None)]
        if self.ended is None:
            return []
        last = EndedRun("completed" if self.state == "done" else "failed", self.ended, " ".join(self.report))
        return [ScheduleState("teach", last, None, None)]


def has_newest_labels(snapshot: Snapshot) -> bool:
    """Tell whether the model behind the predictions learned from just the labels that hold now."""
    entry = snapshot.manifest.models.get(snapshot.manifest.predicted_by or "", {})
    if entry.get("origin") != "trained":
        return not len(live_labels(snapshot))
    from texstore.pipeline.fit import take_fingerprint

    return entry.get("labels") == take_fingerprint(
        snapshot, find_labelled(snapshot, live_labels(snapshot), ())
    )


def _choose_options(snapshot: Snapshot, on: str | None) -> dict[str, Any]:
    """Give the options of `train` that change as little as the labels allow."""
    manifest, labels = snapshot.manifest, live_labels(snapshot)
    boxes = labels[are_shown_boxes(snapshot, labels)]
    is_texture = manifest.recipe["size"] == "full" or (
        2 * len(boxes) > len(labels) and len(set(name_labels(snapshot, boxes))) > 1
    )
    current = "patches" if manifest.models.get(manifest.model or "", {}).get("grid") else "regions"
    # Whoever sees the starter's concepts must not lose them by adding one.
    sees_starter = manifest.models.get(manifest.predicted_by or "", {}).get("origin") == "starter"
    extends = sees_starter and (on == "regions" or (on is None and not is_texture))
    return {"on": on, "extend": extends or None, "keep_method": on in (None, current)}


class Retrainer:
    def __init__(self, store: str, workers: int | None, scheduler: str | None) -> None:
        self.progress = Retraining()
        self._store = store
        self._cluster = workers, scheduler
        self._lock = threading.Lock()
        self._thread: threading.Thread | None = None
        self._stopping = False

    def start(self, snapshot: Snapshot, *, on: str | None = None, reset: bool = False) -> Retraining:
        options = {"reset": True} if reset else _choose_options(snapshot, on)
        with self._lock:
            if self.progress.state == "running":
                raise NotReadyError("The model is being retrained already. Wait for that run to finish.")
            started = Retraining(state="running", run=self.progress.run + 1, reset=reset, step="Starting")
            self.progress = started
            arguments = snapshot, options, self._thread
            self._thread = threading.Thread(target=self._run, args=arguments, daemon=True)
            self._thread.start()
            return started

    def stop(self) -> None:
        """End the run at its next step, so that its workers stop too. What it committed stays."""
        self._stopping = True
        if self._thread is not None:
            self._thread.join(STOP_SECONDS)

    def _note(self, **changes: object) -> None:
        self.progress = self.progress.model_copy(update=changes)

    def _end(self, state: str, **changes: object) -> None:
        self._note(state=state, ended=datetime.now(UTC), **changes)

    def _advance(self, step: str, done: int, total: int | None) -> None:
        if self._stopping:
            raise TexstoreError("The server is stopping.")
        if self.progress.state == "running" and threading.current_thread() is self._thread:
            self._note(step=step, done=done, total=total)

    def _run(self, snapshot: Snapshot, options: dict[str, Any], former: threading.Thread | None) -> None:
        """The run counts as done once readers have the predictions. Searches need not wait for the index."""
        is_done = False
        try:
            # Imported here since they bring in Dask, which a server that only searches never needs.
            from texstore.api import train
            from texstore.pipeline.classify import Classification
            from texstore.pipeline.runner import running

            with running(*self._cluster, progress=self._advance) as runner:
                trained = train(self._store, **options)
                if former is not None:
                    former.join()  # it may still be indexing
                run = Classification(self._store, runner)
                run.choose_model()
                run.classify()
                learned = [name for name in run.report.concepts if name not in predicted_concepts(snapshot)]
                self._end("done", report=_describe_run(trained, run.report), learned=learned)
                is_done = True
                run.tidy()
        except Exception as error:
            is_expected = isinstance(error, TexstoreError)
            if not self._stopping and (is_done or not is_expected):
                log.exception("Indexing after retraining failed" if is_done else "Retraining failed")
            if not is_done:
                self._end(
                    "failed", report=[str(error) if is_expected else f"{type(error).__name__}: {error}"]
                )


def _describe_run(trained: texstore.TrainReport, classified: texstore.ClassifyReport) -> list[str]:
    named = count_of(classified.classified, "region")
    report = [
        "The starter model names the regions again."
        if classified.origin == "starter"
        else f"It learned from {count_of(trained.photos, 'labelled photo')}, and named {named}.",
        f"It knows: {', '.join(classified.concepts)}.",
    ]
    if trained.scores:
        report.append(
            f"It names {percent(trained.scores['task_rate'][0])} of the labelled regions right in "
            f"{count_of(trained.scores['photos'], 'photo')} that it did not learn from."
        )
    return report
