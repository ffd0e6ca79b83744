"""What changes with no commit: whether the sources can be reached, and how the scheduled runs go."""

import functools
import threading
import time
from collections.abc import Callable, Hashable
from concurrent.futures import Future, wait
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from texstore.errors import TexstoreError
from texstore.flows.watch import ScheduleState, Watch
from texstore.sources import Found, open_source
from texstore.store.files import current_files
from texstore.store.schema import State
from texstore.store.snapshot import Snapshot

WAIT_SECONDS = 2  # how long a request waits for its probes
HUNG_SECONDS = 10  # after which a probe counts as unanswered
START_SECONDS = 120  # the same for a Prefect server that has not answered yet
REST = 10  # a probe's answer stands for this many times as long as it took, up to HUNG_SECONDS


@dataclass
class SourceState:
    name: str
    location: str
    photos: int = 0
    missing: int = 0
    state: Literal["reachable", "empty", "unreachable", "checking"] = "checking"
    reason: str = ""


@dataclass
class Activity:
    problems: list[str]
    sources: list[SourceState]
    schedules: list[ScheduleState]


class _Probe:
    """Asks something that may hang, on one thread at a time, and keeps the last answer."""

    def __init__(self) -> None:
        self.future: Future[Any] | None = None
        self._answer: Any = None
        self._started = self._due = 0.0

    def start(self, work: Callable[[], Any]) -> None:
        if self.future is None or (self.future.done() and time.monotonic() >= self._due):
            self.future, self._started = Future(), time.monotonic()
            threading.Thread(target=self._run, args=(work, self.future), daemon=True).start()

    def _run(self, work: Callable[[], Any], future: Future[Any]) -> None:
        try:
            self._answer = work()
        except Exception as error:
            self._answer = error
        now = time.monotonic()
        self._due = now + min(REST * (now - self._started), HUNG_SECONDS)
        future.set_result(None)

    def read(self) -> Any:
        """Give the last answer or error, or None before the first."""
        if self.future and not self.future.done() and time.monotonic() - self._started > HUNG_SECONDS:
            return TimeoutError(f"It has not answered for over {HUNG_SECONDS} s.")
        return self._answer


class Monitor:
    def __init__(self, watch: Watch | None) -> None:
        self._watch = watch
        self._probes: dict[Hashable, _Probe] = {}
        self._lock = threading.Lock()
        self._patient_until = time.monotonic() + START_SECONDS

    def read(self, snapshot: Snapshot | None) -> Activity:
        roots = snapshot.derive(_count_by_root) if snapshot else {}
        scheduled = self._watch.sources if self._watch else []
        listed = [
            one for one in roots.values() if one[0].photos or one[0].missing or one[0].location in scheduled
        ]
        listed += [
            (SourceState(location.rstrip("/").rpartition("/")[2], location), "")
            for location in scheduled
            if location not in roots
        ]
        work: dict[Hashable, Callable[[], Any]] = {
            source.location: functools.partial(_has_photos, source.location, path) for source, path in listed
        }
        if self._watch:
            work[Watch] = self._watch.read_schedules
        answers = self._ask(work)
        sources = [_judge(source, answers[source.location]) for source, _ in listed]
        problems = [
            f"The source {one.name} cannot be reached. {one.reason}"
            for one in sources
            if one.state == "unreachable"
        ]
        schedules = answers.get(Watch) or []
        if isinstance(schedules, Exception):
            if time.monotonic() > self._patient_until:
                problems.append("The Prefect server does not answer, so no schedule runs.")
            schedules = []
        elif schedules:
            self._patient_until = 0
        for one in schedules:
            if one.last and one.last.outcome in ("failed", "crashed"):
                problems.append(f"The last {one.name} run {one.last.outcome}. {one.last.message}")
        return Activity(problems, sources, schedules)

    def _ask(self, work: dict[Hashable, Callable[[], Any]]) -> dict[Hashable, Any]:
        with self._lock:
            probes = {key: self._probes.setdefault(key, _Probe()) for key in work}
            for key, probe in probes.items():
                probe.start(work[key])
        wait([probe.future for probe in probes.values() if probe.future], WAIT_SECONDS)
        return {key: probe.read() for key, probe in probes.items()}


def _count_by_root(snapshot: Snapshot) -> dict[str, tuple[SourceState, str]]:
    """For each root's location, give its counts and the path of its newest photo."""
    current, roots = current_files(snapshot), snapshot.column("files", "root")
    shown = current & snapshot.column("files", "shows")
    missing = current & (snapshot.column("files", "state") == State.MISSING)
    counted = {}
    for number, root in enumerate(snapshot.manifest.roots):
        own = np.flatnonzero(shown & (roots == number))
        source = SourceState(root["name"], root["location"], len(own), int((roots[missing] == number).sum()))
        counted[source.location] = source, "".join(snapshot.read("files", "path", own[-1:]))
    return counted


def _has_photos(location: str, known_path: str) -> bool:
    source = open_source(location)
    if known_path and source.stamp(known_path):  # which spares a listing
        return True
    return any(isinstance(entry, Found) for entry in source.list())


def _judge(source: SourceState, answer: Any) -> SourceState:
    judged = functools.partial(SourceState, source.name, source.location, source.photos, source.missing)
    if isinstance(answer, Exception):
        is_worded = isinstance(answer, TexstoreError | TimeoutError)  # a library's message may quote a key
        return judged("unreachable", str(answer) if is_worded else f"{type(answer).__name__}.")
    if answer is False and source.photos:
        return judged("unreachable", "None of its photos is there. Is its drive mounted?")
    return judged("checking" if answer is None else "reachable" if answer else "empty")
