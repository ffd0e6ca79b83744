"""Take in TIFFs that are too large for one worker, at their full size.

Each is hashed, and then reduced band by band on all workers. The reduction gives its regions, as a photo's
pixels do, and is stored. Its sets of patches are committed as gaps, which the backfill that ends every ingest
fills, again band by band. So a run that is killed loses only the bands that it had not yet committed.
"""

from __future__ import annotations

import contextlib
import functools
import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from texstore.errors import InputError
from texstore.photos.names import TIFF_SUFFIXES, split_suffix
from texstore.photos.planes import Decoded, Selection, cut_bands, join_bands, reduce_band, reduction_of
from texstore.pipeline.cluster.client import Cluster
from texstore.pipeline.ingest.guard import CRASHED, explain_failure, run_in_time
from texstore.pipeline.ingest.jobs import BatchResult, Job, Outcome, cut_batches
from texstore.sources import Found, open_photo
from texstore.store.schema import State, digest_of_file

if TYPE_CHECKING:
    from texstore.photos.tiff import Tiff

LEAST_BYTES = 2**15  # a smaller file is not looked at; should it be large after all, one worker reads it


class Step(NamedTuple):
    """One call on a worker: ``function(root, found, selection, *arguments)``."""

    function: Callable[..., Any]
    root: str
    found: Found
    arguments: tuple[Any, ...] = ()


class Failure(NamedTuple):
    state: State
    reason: str


class LargeImages:
    """The driver's side. The cluster must have been started."""

    def __init__(self, cluster: Cluster, selection: Selection, timeout: float) -> None:
        self.cluster = cluster
        self.work = functools.partial(_run_steps, selection, timeout)

    def find(self, jobs: Sequence[Job]) -> list[bool]:
        """Tell which photos are large TIFFs. One whose header is at fault fails later, as any photo does."""
        steps = {
            at: Step(_is_large, job.root, job.found)
            for at, job in enumerate(jobs)
            if job.found.size >= LEAST_BYTES and split_suffix(job.found.path)[1] in TIFF_SUFFIXES
        }
        batches = cut_batches(list(steps.values()), self.cluster.threads, len(steps))
        answers = dict(zip(steps, self._run(list(batches)), strict=True))
        return [answers.get(at) is True for at in range(len(jobs))]

    def extract(
        self, jobs: Sequence[Job], extract: Callable[[list[list[Job]]], Iterator[BatchResult]]
    ) -> Iterator[BatchResult]:
        """Give each job's result, in order. `extract` takes batches of jobs with their reductions."""
        step = min(2 * self.cluster.threads, 16)  # the driver holds their reductions
        for start in range(0, len(jobs), step):
            ready = self._reduce(jobs[start : start + step])
            results = extract([[one] for one in ready if isinstance(one, Job)])
            yield from (next(results) if isinstance(one, Job) else BatchResult([one]) for one in ready)

    def _reduce(self, jobs: Sequence[Job]) -> list[Job | Outcome]:
        """Give each job with its reduction, or else its outcome: that it failed, or that the store has it."""
        headers = list(self._run([[Step(_read_header, job.root, job.found)] for job in jobs]))
        bands = []
        for job, header in zip(jobs, headers, strict=True):
            shape = None if isinstance(header, Failure) or header[0] in job.known else header[1]
            bands.append(cut_bands(shape, reduction_of(shape)) if shape else [])
        reduced = self._run(
            [
                [Step(_reduce, job.root, job.found, band)]
                for job, own in zip(jobs, bands, strict=True)
                for band in own
            ]
        )
        ready: list[Job | Outcome] = []
        for job, header, own in zip(jobs, headers, bands, strict=True):
            pieces = list(itertools.islice(reduced, len(own)))
            if failure := next((one for one in (header, *pieces) if isinstance(one, Failure)), None):
                ready.append(Outcome(job.root, job.found, job.stamp, *failure))
            elif pieces:
                ready.append(job._replace(reduced=(header[0], Decoded(**header[2], **join_bands(pieces)))))
            else:
                ready.append(Outcome(job.root, job.found, job.stamp, content=header[0]))
        return ready

    def _run(self, batches: list[list[Step]]) -> Iterator[Any]:
        results = self.cluster.map(self.work, batches, on_crash=lambda _: [Failure(State.FAILED, CRASHED)])
        return itertools.chain.from_iterable(results)


def _run_steps(selection: Selection, timeout: float, steps: list[Step]) -> list[Any]:
    results = []
    for function, root, found, arguments in steps:
        seconds = timeout * (max(1, found.size / 2**30) if function is _read_header else 1)
        hung = InputError(
            found.path, f"it hung its worker for {seconds:.0f} s. The file is probably damaged."
        )
        try:
            results.append(
                run_in_time(functools.partial(function, root, found, selection, *arguments), seconds, hung)
            )
        except Exception as error:
            results.append(Failure(*explain_failure(error, found.path)))
    return results


def _is_large(root: str, found: Found, selection: Selection) -> bool:
    with _open_tiff(root, found, selection) as tiff:
        return tiff.is_large


def _read_header(root: str, found: Found, selection: Selection) -> tuple[Any, ...]:
    """Give the hash of a file's bytes, its shape, and the fields of its `Decoded` that hold no pixels."""
    with open_large(root, found, selection) as tiff, open_photo(root, found) as file:
        return digest_of_file(file), tiff.shape, tiff.describe()


def _reduce(root: str, found: Found, selection: Selection, top: int, bottom: int) -> Any:
    with open_large(root, found, selection) as tiff:
        return reduce_band(tiff, top, bottom)


@contextlib.contextmanager
def open_large(root: str, found: Found, selection: Selection) -> Iterator[Tiff]:
    """Open a large TIFF as a plane. Each process judges the range of its values once."""
    with _open_tiff(root, found, selection) as tiff:
        if tiff.is_large:
            tiff.values = _judge_values(root, found, selection)
        yield tiff


@functools.lru_cache(maxsize=64)
def _judge_values(root: str, found: Found, selection: Selection) -> dict[str, Any]:
    with _open_tiff(root, found, selection) as tiff:
        return tiff.judge_values()


@contextlib.contextmanager
def _open_tiff(root: str, found: Found, selection: Selection) -> Iterator[Tiff]:
    from texstore.photos.tiff import Tiff  # the driver never loads the decoders

    with open_photo(root, found) as file:
        yield Tiff(file, found.path, selection)
