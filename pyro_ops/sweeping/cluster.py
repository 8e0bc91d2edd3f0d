"""Trials on a Ray cluster."""

import logging
import socket
from collections.abc import Generator, Iterator
from contextlib import contextmanager
from dataclasses import replace
from importlib.util import find_spec
from typing import Any
from urllib.parse import urlsplit

from pyro_ops.devices import usable_device
from pyro_ops.errors import InputError
from pyro_ops.sweeping.trial import Outcome, Study, Trial, attempt, failure

_RETRIES = 3  # of a trial whose worker or machine dies
_PATIENCE = 10  # seconds


def _require_listening(address: str) -> None:
    """Refuse an address at which nothing listens. Ray itself would try it for many minutes."""
    parts = urlsplit(f"//{address.removeprefix('ray://')}")
    if not parts.hostname or not parts.port:
        raise ValueError("it is not HOST:PORT")
    socket.create_connection((parts.hostname, parts.port), _PATIENCE).close()


@contextmanager
def _connected(address: str) -> Iterator[Any]:
    """Yields the module `ray`. A connection that the caller already has is used, and left open."""
    try:
        import ray
    except ImportError as error:
        raise InputError("--ray needs Ray; run `pip install ray`") from error
    if ray.is_initialized():
        yield ray
        return
    if address.startswith("ray://") and not find_spec("grpc"):
        raise InputError(f'{address} needs Ray\'s client; run `pip install "ray[client]"`')
    try:
        if address != "auto":
            _require_listening(address)
        ray.init(address, logging_level=logging.ERROR, log_to_driver=False)
    except (OSError, ValueError, RuntimeError) as error:
        raise InputError(
            f"cannot join a Ray cluster at {address!r} ({error});"
            " start one with `ray start --head`, and give the address that it prints"
        ) from error
    try:
        yield ray
    finally:
        ray.shutdown()


def _cuda_works() -> bool:
    try:
        usable_device("cuda")
    except InputError:
        return False
    return True


def _cuda_gpus(ray: Any) -> float:
    """The GPUs that torch can use. A worker is asked, because Ray counts every maker's GPUs."""
    gpus = ray.cluster_resources().get("GPU", 0)
    return gpus if gpus and ray.get(ray.remote(num_cpus=0, num_gpus=1)(_cuda_works).remote()) else 0


def placed(study: Study, gpus: float) -> tuple[Study, dict[str, int]]:
    """The study with its device, and what each trial asks of a cluster that has `gpus` in all."""
    device = str(study.options.get("device", "cuda" if gpus else "cpu"))
    on_gpu = device.startswith("cuda")
    if on_gpu and not gpus:
        raise InputError(f"device {device} is absent: the Ray cluster has no GPUs for CUDA; use --device cpu")
    if not on_gpu:
        usable_device(device)
    # Ray shows each worker only its own GPU, so an index would name the wrong one.
    options = study.options | {"device": "cuda" if on_gpu else device}
    return replace(study, options=options), {"num_cpus": 1, "num_gpus": int(on_gpu)}


def on_cluster(study: Study, trials: list[Trial], address: str) -> Generator[Outcome, None, None]:
    """Outcomes as they come."""
    with _connected(address) as ray:
        study, needs = placed(study, 0 if str(study.options.get("device")) == "cpu" else _cuda_gpus(ray))
        task, shared = ray.remote(**needs, max_retries=_RETRIES)(attempt), ray.put(study)
        running = {task.remote(shared, trial): trial for trial in trials}
        try:
            while running:
                (reference,), _ = ray.wait(list(running))
                trial = running.pop(reference)
                try:
                    yield ray.get(reference)
                except ray.exceptions.RayError as error:
                    yield failure(trial, error)
        finally:
            for reference in running:
                ray.cancel(reference, force=True)
