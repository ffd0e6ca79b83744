"""Kills and races, and the checks that each must pass."""

import functools
import random
import time
from pathlib import Path

import texstore
from benchmarks.faults.processes import Driver, Gauge, make_gauge
from benchmarks.faults.steps import (
    ACTIONS,
    STEPS,
    Contents,
    Target,
    are_same,
    describe,
    find_traces,
    make_stores,
)
from benchmarks.faults.stores import TrialStore, link_store

SIZES = {"reduced": None, "full": "full"}  # of the starting stores, by name

_ON_CLUSTER = ("ingest", "backfill", "train", "prune", "tiled", "classify", "compact")
KILLS = [(step, "driver") for step in (*_ON_CLUSTER, "label", "forget")]
KILLS += [(step, "worker") for step in _ON_CLUSTER]
KILLS += [(step, "driver") for step in ("label", "ingest", "forget", "label")]

# Two steps, and those that must follow to take in what came after their own start. No label is given twice.
RACES = [
    ("label", "ingest"),
    ("ingest", "prune", "prune", "classify"),
    ("label", "train", "train", "classify"),
    ("backfill", "forget"),
    ("tiled", "compact"),
    ("ingest", "classify", "classify"),
    ("ingest", "drop"),
    ("ingest", "ingest"),
    ("ingest", "forget", "prune", "classify"),
    ("label", "compact"),
    ("label", "prune"),
    ("label", "forget"),
    ("label", "other labels"),
    ("label", "tiled"),
    ("ingest", "compact"),
    ("ingest", "backfill", "backfill"),
    ("ingest", "train", "train", "classify"),
    ("backfill", "prune"),
    ("backfill", "backfill"),
    ("classify", "classify"),
    ("classify", "forget"),
    ("train", "classify", "classify"),
    ("train", "prune", "classify"),
    ("compact", "forget"),
    ("prune", "forget"),
    ("tiled", "tiled"),
]
# The labels whose regions a step takes out of the results. Only these may be refused.
LEAVING = {"ingest": {"label 1", "label 2"}, "forget": {"label 2"}}


class Missed(Exception):
    """The step had ended before the kill came, or before its rival started. That is no trial."""


class Trials:
    """Runs each trial on a copy of a starting store: on disk, or in `bucket` if that is given."""

    def __init__(self, folder: Path, bucket: str | None, scheduler: str, workers: Gauge, seed: int) -> None:
        self.folder, self.bucket, self.scheduler, self.workers = folder, bucket, scheduler, workers
        self.random = random.Random(seed)
        self.calls: dict[tuple[str, str], int] = {}  # how many each step's driver and workers make
        self.run_clean = functools.cache(self._run_clean)
        self.expect = functools.cache(lambda *actions: describe(self.run_clean(*actions)))
        make_stores(folder, scheduler, SIZES)
        self.stores = {start: TrialStore(folder / start, folder / "trials", bucket) for start in SIZES}

    def _copy(self, source: str | Path) -> Target:
        return Target(link_store(source, self.folder / "clean"), self.folder, self.scheduler)

    def _run_clean(self, start: str, *actions: str) -> str:
        """Give a store on disk to which these actions were done in turn, with no fault."""
        if not actions:
            return str(self.folder / start)
        target = self._copy(self.run_clean(start, *actions[:-1]))
        ACTIONS[actions[-1]](target)
        return target.store

    def _count_calls(self, step: str, role: str) -> int:
        if (step, role) not in self.calls:
            target = self._copy(self.folder / _choose_start(step))
            self.workers.calls = self.workers.fatal = 0
            driver = Driver(step, target, make_gauge())
            driver.join()
            self.calls |= {(step, "driver"): driver.gauge.calls, (step, "worker"): self.workers.calls}
        return self.calls[step, role]

    def _begin(self, *steps: str) -> None:
        self.start = _choose_start(*steps)
        self.store = self.stores[self.start]
        self.store.reset()
        self.target = Target(self.store.url, self.folder, self.scheduler)

    def kill(self, step: str, victim: str) -> str:
        """Kill the driver or a worker in one of its calls to the store, and say in which."""
        fatal = self.random.randint(1, self._count_calls(step, victim))
        delay = self.random.expovariate(1 / (0.01 if self.bucket else 0.003))
        self._begin(step)
        if victim == "worker":
            gauge = self.workers
            gauge.calls, gauge.fatal, gauge.delay, gauge.struck, gauge.killed = 0, fatal, delay, b"", 0
            driver = Driver(step, self.target, make_gauge())
        else:
            gauge = make_gauge(fatal=fatal, delay=delay)
            driver = Driver(step, self.target, gauge)
        try:
            driver.join()
        finally:
            self.workers.fatal = 0
        if not gauge.killed or 0 < driver.gauge.ended < gauge.killed:
            raise Missed
        if victim == "driver":
            self._check_killed(driver)
            self._run(*STEPS[step][len(driver.acknowledged) :])
        self._check_ended(STEPS[step], ("classify",) if step == "train" else ())
        return f"call {fatal}: {gauge.struck.decode()}"

    def race(self, first: str, second: str, *then: str) -> str:
        """Start either step in the course of the other, with a reader beside them. Say how they met.

        Left to chance, two commits hardly ever try for one version. So in most races the leader is held
        until the follower has committed: mostly just before it creates a manifest, and else at any change.
        """
        leader, follower = self.random.sample([first, second], 2)
        calls = self._count_calls(leader, "driver")
        pause = self.random.randint(1, calls) if self.random.random() < 0.8 else 0
        cue, pause_in = (
            self.random.randint(0, pause or calls // 2),
            self.random.choice(["create", "create", ""]),
        )
        self._begin(first, second)
        gauges = make_gauge(pause=pause, pause_in=pause_in.encode()), make_gauge(cue=cue)
        drivers = [Driver(leader, self.target, *gauges), Driver(follower, self.target, *gauges[::-1])]
        try:
            while not drivers[1].gauge.calls and drivers[1].process.is_alive():
                time.sleep(0.01)
            seen = describe(self.target.store)
        finally:
            for driver in drivers:
                driver.join()
        if max(one.gauge.started for one in drivers) > min(one.gauge.ended for one in drivers):
            raise Missed
        drivers.sort(key=lambda driver: driver.step != first)
        done = tuple(dict.fromkeys(action for driver in drivers for action in driver.acknowledged))
        refused = {*STEPS[first], *STEPS[second]}.difference(done)
        assert refused <= LEAVING.get(second, set()), f"{refused} was refused"
        self._check_between(seen, self.expect(self.start, *done, *then))
        self._check_ended(done, then)
        held = (
            f", held at a {pause_in or 'change'} from call {pause}" if pause and not gauges[0].pause else ""
        )
        return f"{follower} starts at call {cue} of {leader}{held}"

    def _run(self, *actions: str) -> None:
        for action in actions:
            ACTIONS[action](self.target)

    def _check_killed(self, driver: Driver) -> None:
        """Before any rerun, the store must be sound and hold all that was acknowledged."""
        damage, actions = self.store.verify(), STEPS[driver.step]
        version = texstore.open(self.store.local).version
        assert version >= driver.gauge.version, f"version {driver.gauge.version} is lost"
        # A large image's patches are a gap until its last band is in.
        assert all(one.fault == "incomplete" and driver.step == "tiled" for one in damage), damage
        found, done = describe(self.store.local), len(driver.acknowledged)
        assert driver.acknowledged == actions[:done], "an action was refused"
        self._check_between(found, self.expect(self.start, *actions))
        if driver.step == "label":  # the one under way may have landed
            allowed = [self.expect(self.start, *actions[:count]).labels for count in (done, done + 1)]
            assert found.labels in allowed, f"{done} labels were acknowledged, but it has {found.labels}"
        else:
            concepts = [sorted(label[1] for label in one.labels) for one in (found, self.expect(self.start))]
            assert all(concepts[0].count(name) >= concepts[1].count(name) for name in concepts[1]), concepts

    def _check_between(self, found: Contents, after: Contents) -> None:
        """In mid-work, no photo that stays is absent, and each has all its former features or all its new."""
        before = self.expect(self.start)
        absent = (before.photos.keys() & after.photos.keys()) - found.photos.keys()
        assert not absent, f"{absent} left the results"
        for path, photo in found.photos.items():
            names = ["map", "images/photo", "regions/texture", "regions/scene"]
            names += [] if path.endswith(".tif") else ["patches/wlc", "patches/wsd"]
            assert any(
                all(are_same(name, photo, state.photos.get(path, {})) for name in names)
                for state in (before, after)
            ), f"{path} is neither as it was nor as it should become"

    def _check_ended(self, done: tuple[str, ...], then: tuple[str, ...]) -> None:
        """Run the steps that follow. The store must then verify, and equal that of a clean run."""
        store = self.store.local
        self._run(*then)
        assert not (damage := self.store.verify()), damage
        differences = describe(store).differences(self.expect(self.start, *done, *then))
        assert not differences, f"it differs from a clean run in {differences}"
        if {"prune", "forget"} & set(done):
            left = texstore.prune(store, dry_run=True)
            assert not (left.files or left.images or left.size), left
        if "forget" in done:
            assert not (traces := find_traces(store)), f"the forgotten path is still in {traces}"


def _choose_start(*steps: str) -> str:
    return "full" if "tiled" in steps else "reduced"
