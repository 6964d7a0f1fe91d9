"""Scoring many results of many pairs, one pair per worker process."""

import signal
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import TypedDict, TypeVar

import cv2
from numpy import ndarray as Array

from transfuse.base.process import tune_for_command
from transfuse.base.tasks import TASKS
from transfuse.evaluation import compute_luma_uint8
from transfuse.evaluation.measurements import Observation, Trial, run_measurements
from transfuse.metrics import bind_metrics_to_pair, compute_metrics

Tag = TypeVar("Tag")
MIN_PAIRS_PER_WORKER = 4  # fewer do not repay the start of a process
MAX_WORKER_COUNT = 16
MAX_WORKER_PIXELS = 2_000_000  # a larger pair is scored alone, on threads, to bound the memory
SINGLE_THREAD_ENVIRONMENT = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"), "1")


@dataclass(frozen=True)
class Request:
    """One method's 8-bit result, and the names of what to compute on it."""

    fused: Array
    metrics: Sequence[str]
    measurements: Sequence[str] = ()


@dataclass(frozen=True)
class PairJob:
    """One pair of 8-bit sources, and a request for each method."""

    task: str
    sources: list[Array]
    single_precision: bool = False
    requests: dict[str, Request] = field(default_factory=dict)


class Outcome(TypedDict):
    """The answer to a `Request`. `undefined` gives the reason for each score that is NaN."""

    scores: dict[str, float]
    undefined: dict[str, str]
    observations: list[Observation]


def score_pair(job: PairJob) -> dict[str, Outcome]:
    """Return each method's outcome. The sources are analysed once for all of them."""
    a, b = map(compute_luma_uint8, job.sources)
    metrics, outcomes = bind_metrics_to_pair(a, b, job.single_precision), {}
    for method, request in job.requests.items():
        f = compute_luma_uint8(request.fused)
        scores, undefined = compute_metrics(a, b, f, request.metrics, metrics)
        images = (job.sources, request.fused) if TASKS[job.task].single_modality else ([a, b], f)
        observations = list(run_measurements(Trial(job.task, *images), request.measurements))
        outcomes[method] = Outcome(scores=scores, undefined=undefined, observations=observations)
    return outcomes


def initialise_worker() -> None:
    """Limit a worker process to one thread, and leave Ctrl-C to its parent."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    tune_for_command()
    cv2.setNumThreads(1)


def score_pairs(
    jobs: Iterable[tuple[Tag, PairJob]], job_count: int
) -> Iterator[tuple[Tag, dict[str, Outcome]]]:
    """Yield each job's tag with its outcomes, in order, using as many cores as OpenCV does.

    `jobs` is consumed in the calling thread, only a few items ahead, so memory does not grow with
    `job_count`. Processes are used because NumPy's short operations contend for the GIL.
    """
    worker_count = min(cv2.getNumThreads(), job_count // MIN_PAIRS_PER_WORKER, MAX_WORKER_COUNT)
    if worker_count < 2:
        yield from ((tag, score_pair(job)) for tag, job in jobs)
        return
    # Unlike multiprocessing, loky neither forks PyTorch's threads nor reruns the user's script.
    from loky import Future, ProcessPoolExecutor

    pool = ProcessPoolExecutor(
        worker_count, initializer=initialise_worker, env=SINGLE_THREAD_ENVIRONMENT
    )
    pending: deque[tuple[Tag, Future]] = deque()

    def collect_outcomes(max_pending: int) -> Iterator[tuple[Tag, dict[str, Outcome]]]:
        while len(pending) > max_pending:
            tag, future = pending.popleft()
            yield tag, future.result()

    try:
        for tag, job in jobs:
            height, width = job.sources[0].shape[:2]
            if job.requests and height * width <= MAX_WORKER_PIXELS:
                pending.append((tag, pool.submit(score_pair, job)))
                yield from collect_outcomes(2 * worker_count)
            else:
                yield from collect_outcomes(0)
                yield tag, score_pair(job)
        yield from collect_outcomes(0)
    finally:
        for _, future in pending:
            future.cancel()
        pool.shutdown()
