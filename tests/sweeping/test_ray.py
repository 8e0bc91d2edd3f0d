"""A real Ray cluster, on loopback alone. Run as a script, this file is that cluster."""

import csv
import importlib.util
import os
import secrets
import signal
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from unittest import mock

import pytest

QUIET = {
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # on any system, keeps every server on loopback
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_AUTH_MODE": "token",
    "RAY_AUTH_TOKEN": secrets.token_hex(16),
    "RAY_enable_metrics_collection": "0",
    "OMP_NUM_THREADS": "1",
}
needs_ray = pytest.mark.skipif(not importlib.util.find_spec("ray"), reason="the extra `ray` is not installed")


def serve(folder):
    """Print the address of a new cluster, and stop it once stdin closes."""
    from ray._private.node import Node
    from ray._private.parameter import RayParams

    parameters = RayParams(
        node_ip_address="127.0.0.1",
        num_cpus=1,
        num_gpus=0,
        resources={"TPU": 0},
        object_store_memory=80 * 2**20,
        include_dashboard=False,
        include_log_monitor=False,
        no_monitor=True,
        temp_dir=folder,
    )
    # With the dashboard and usage statistics both off, this server still asks the cloud providers'
    # metadata addresses where it runs. Tasks do not need it.
    with mock.patch.object(Node, "start_api_server"):
        node = Node(parameters, head=True)
    print(node.gcs_address, flush=True)
    sys.stdin.read()
    node.kill_all_processes(check_alive=False, allow_graceful=True, wait=True)


def wait_for(condition, seconds=300):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.1)
    return found


def members(session):
    """The running processes of a session."""
    import ray  # noqa: F401, I001  (it brings its own psutil)
    import psutil

    found = []
    for process in psutil.process_iter():
        try:
            if os.getsid(process.pid) == session and process.status() != psutil.STATUS_ZOMBIE:
                found.append(process)
        except (OSError, psutil.Error):
            continue
    return found


@pytest.fixture
def cluster():
    # Not pytest's folder, whose path is too long for a socket's name.
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        command, environment = [sys.executable, __file__, folder], os.environ | QUIET
        with subprocess.Popen(command, env=environment, start_new_session=True, **pipes) as head:
            try:
                yield head.stdout.readline().strip(), head.pid
            finally:
                head.stdin.close()
                try:
                    head.wait(60)
                finally:
                    for process in members(head.pid):
                        process.kill()
        wait_for(lambda: not members(head.pid))


DRIVER = """
import os, sys, time, pathlib
import numpy as np
import pyro_ops

address, folder = sys.argv[1], pathlib.Path(sys.argv[2])

def guide(model):
    with (folder / "workers").open("a") as file:
        print(os.getpid(), file=file)
    if len((folder / "workers").read_text().split()) == 2:
        time.sleep(600)
    return pyro_ops.guides.mean_field(model)

inputs = np.random.default_rng(0).normal(size=(30, 4))
data = pyro_ops.Data(inputs, outputs=np.tanh(inputs.cumsum(1)))
model = pyro_ops.DeepONet(data, width=4, depth=2)
options = {"alphas": [1, 2], "seeds": 1, "steps": 5}
pyro_ops.sweep(model, data, folder / "ray", ray=address, guide=guide, **options)
pyro_ops.sweep(model, data, folder / "local", workers=1, guide=guide, **options)
"""


@needs_ray
def test_a_sweep_outlives_a_killed_worker_and_matches_a_local_one(cluster, tmp_path):
    address, session = cluster
    assert address.startswith("127.0.0.1:")
    log = tmp_path / "workers"
    log.touch()
    with subprocess.Popen(
        [sys.executable, "-c", DRIVER, address, tmp_path], env=os.environ | QUIET
    ) as driver:
        try:
            wait_for(lambda: len(log.read_text().split()) == 2 or driver.poll() is not None)
            victim, processes = int(log.read_text().split()[1]), members(session)
            assert victim in [process.pid for process in processes]
            sockets = [link for process in processes for link in process.net_connections("inet")]
            hosts = {end.ip.removeprefix("::ffff:") for s in sockets for end in (s.laddr, s.raddr) if end}
            assert hosts <= {"127.0.0.1", "::1"}
            os.kill(victim, signal.SIGKILL)
            assert driver.wait(300) == 0
        finally:
            driver.kill()
    assert int(log.read_text().split()[2]) != victim
    remote, local = (
        [
            float(row["nll"])
            for row in csv.DictReader(Path(tmp_path, name, "results.csv").read_text().splitlines())
        ]
        for name in ("ray", "local")
    )
    assert len(remote) == 2 and remote == pytest.approx(local, rel=1e-4)
    assert (tmp_path / "ray" / "best.safetensors").exists()


@needs_ray
def test_an_address_with_no_cluster_is_refused(small_operator, tmp_path):
    from pyro_ops import DeepONet, InputError, sweep

    data = small_operator(20)
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        for address in (f"127.0.0.1:{deaf.getsockname()[1]}", "127.0.0.1", "127.0.0.1:port"):
            with pytest.raises(InputError, match="ray start --head"):
                sweep(DeepONet(data), data, tmp_path, ray=address, progress=False)


def test_each_run_gets_a_gpu_where_there_are_any():
    from pyro_ops import InputError
    from pyro_ops.sweeping.cluster import placed
    from pyro_ops.sweeping.trial import Study

    def place(gpus, **options):
        study, needs = placed(Study(None, None, options), gpus)
        return study.options["device"], needs["num_gpus"]

    assert place(0) == place(4, device="cpu") == ("cpu", 0)
    assert place(4) == place(4, device="cuda:3") == ("cuda", 1)
    with pytest.raises(InputError, match="no GPUs"):
        place(0, device="cuda")
    with pytest.raises(InputError, match="double precision"):
        place(4, device="mps")


@pytest.mark.parametrize(("cuda", "placement"), [(True, ("cuda", 1)), (False, ("cpu", 0))])
def test_gpus_that_are_not_cudas_are_left_alone(cuda, placement, monkeypatch):
    from pyro_ops.sweeping import cluster
    from pyro_ops.sweeping.trial import Study, Trial

    def remote(num_gpus, **_):
        return lambda task: mock.Mock(
            remote=lambda *arguments: task(*arguments, *[num_gpus] * bool(arguments))
        )

    ray = mock.Mock(remote=remote, cluster_resources=lambda: {"GPU": 2}, wait=lambda each: (each[:1], []))
    ray.get = ray.put = lambda value: value
    monkeypatch.setitem(sys.modules, "ray", ray)
    monkeypatch.setattr(cluster, "attempt", lambda study, _, gpus: (study.options["device"], gpus))
    monkeypatch.setattr("pyro_ops.devices._cuda_obstacle", lambda _: None if cuda else "is absent")
    assert list(cluster.on_cluster(Study(None, None, {}), [Trial(1.0, 0)], "auto")) == [placement]


def test_a_client_address_names_the_package_that_it_needs(monkeypatch):
    from pyro_ops import InputError
    from pyro_ops.sweeping import cluster

    ray = mock.Mock(is_initialized=lambda: False)
    monkeypatch.setitem(sys.modules, "ray", ray)
    monkeypatch.setattr(cluster, "_require_listening", lambda _: None)
    monkeypatch.setattr(cluster, "find_spec", lambda _: None)
    with pytest.raises(InputError, match=r"ray\[client\]"), cluster._connected("ray://127.0.0.1:10001"):
        pass
    assert not ray.init.called
    monkeypatch.setattr(cluster, "find_spec", lambda _: object())
    with cluster._connected("ray://127.0.0.1:10001"):
        assert ray.init.call_args.args == ("ray://127.0.0.1:10001",)
    assert ray.shutdown.called


if __name__ == "__main__":
    serve(sys.argv[1])
