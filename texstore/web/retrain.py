"""Train and then classify in the background, one run at a time."""

from __future__ import annotations

import logging
import threading
from typing import Literal

from pydantic import BaseModel, Field

from texstore.concepts.scoring import percent
from texstore.errors import NotReadyError, TexstoreError
from texstore.reports import count_of
from texstore.store.fields import predicted_concepts
from texstore.store.snapshot import Snapshot

log = logging.getLogger(__name__)

STOP_SECONDS = 5


class Retraining(BaseModel):
    state: Literal["idle", "running", "done", "failed"] = "idle"
    run: int = Field(default=0, description="Counts the runs since the server started")
    step: str = ""
    done: int = 0
    total: int | None = None
    report: list[str] = Field(default=[], description="How it went, or why it failed")
    learned: list[str] = Field(
        default=[], description="The concepts that the predictions did not have before"
    )


class Retrainer:
    def __init__(self, store: str, workers: int | None, scheduler: str | None) -> None:
        self.progress = Retraining()
        self._store = store
        self._cluster = workers, scheduler
        self._lock = threading.Lock()
        self._thread: threading.Thread | None = None
        self._stopping = False

    def start(self, snapshot: Snapshot) -> Retraining:
        with self._lock:
            if self.progress.state == "running":
                raise NotReadyError("The model is being retrained already. Wait for that run to finish.")
            started = self.progress = Retraining(state="running", run=self.progress.run + 1, step="Starting")
            self._thread = threading.Thread(target=self._run, args=(snapshot,), daemon=True)
            self._thread.start()
            return started

    def stop(self) -> None:
        """End the run at its next step, so that its workers stop too. What it committed stays."""
        self._stopping = True
        if self._thread is not None:
            self._thread.join(STOP_SECONDS)

    def _note(self, **changes: object) -> None:
        self.progress = self.progress.model_copy(update=changes)

    def _advance(self, step: str, done: int, total: int | None) -> None:
        if self._stopping:
            raise TexstoreError("The server is stopping.")
        self._note(step=step, done=done, total=total)

    def _run(self, snapshot: Snapshot) -> None:
        try:
            # Imported here since they bring in Dask, which a server that only searches never needs.
            from texstore.api import classify, train
            from texstore.pipeline.runner import running

            # Whoever sees the starter's concepts must not lose them by adding one.
            shown = snapshot.manifest.models.get(snapshot.manifest.predicted_by or "", {})
            extend = shown.get("origin") == "starter" or None
            with running(*self._cluster, progress=self._advance):
                trained = train(self._store, extend=extend, keep_method=True)
                classified = classify(self._store)
            named = count_of(classified.classified, "region")
            report = [
                "No label is left, so the starter model names the regions again."
                if trained.dropped
                else f"It learned from {count_of(trained.photos, 'labelled photo')}, and named {named}.",
                f"It knows: {', '.join(classified.concepts)}.",
            ]
            if trained.scores:
                report.append(
                    f"It names {percent(trained.scores['task_rate'][0])} of the labelled regions right in "
                    f"{count_of(trained.scores['photos'], 'photo')} that it did not learn from."
                )
            learned = [name for name in classified.concepts if name not in predicted_concepts(snapshot)]
            self._note(state="done", report=report, learned=learned)
        except TexstoreError as error:
            self._note(state="failed", report=[str(error)])
        except Exception as error:
            log.exception("Retraining failed")
            self._note(state="failed", report=[f"{type(error).__name__}: {error}"])
