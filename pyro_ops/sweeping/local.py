"""Trials on this machine's cores."""

from collections.abc import Generator, Iterator

import joblib
import torch
from joblib.externals.loky.process_executor import TerminatedWorkerError

from pyro_ops.sweeping.trial import Outcome, Study, Trial, attempt, failure


def _in_workers(study: Study, trials: list[Trial], workers: int) -> Iterator[Outcome]:
    threads = max(1, min(torch.get_num_threads(), joblib.cpu_count() // workers))
    with joblib.parallel_config("loky", inner_max_num_threads=threads):
        parallel = joblib.Parallel(workers, return_as="generator_unordered", batch_size=1)
    return parallel([joblib.delayed(attempt)(study, trial) for trial in trials])


def locally(study: Study, trials: list[Trial], workers: int) -> Generator[Outcome, None, None]:
    """Outcomes as they come. One worker means this process."""
    left = list(trials)
    try:
        for outcome in _in_workers(study, trials, workers):
            left.remove(outcome.trial)
            yield outcome
    except TerminatedWorkerError:
        # One dead worker ends the whole pool. Running the rest one at a time finds the trial that killed it,
        # and needs less memory.
        for trial in left:
            try:
                yield from _in_workers(study, [trial], workers)
            except TerminatedWorkerError as error:
                yield failure(trial, error)
