"""Two real processes, on gloo and loopback. Run as a script, this file is one of them."""

import os
import socket
import subprocess
import sys
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
import torch

import pyro_ops
from pyro_ops.training.process_group import ProcessGroup
from pyro_ops.training.soap import Soap

LOOPBACK = {"GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo", "OMP_NUM_THREADS": "1"}
INPUTS = np.random.default_rng(0).normal(size=(30, 4))
OUTPUTS = np.tanh(INPUTS.cumsum(1))
# Batches of 7 and of 1 leave the shares uneven, or one of them empty.
CASES = [("deeponet", 8), ("deeponet", 7), ("deeponet", 1), ("sde-net", 7), ("sde-deeponet", 7)]


# Only the training step is compared, so the stages that size the error bars are left out.
@mock.patch("pyro_ops.fitting.stages._error_bar_stages", lambda _: [])
def first_step(kind, batch, prior_weight=5.0):
    """The gradient that the optimiser is given, and the loss."""
    if kind == "sde-net":
        data = pyro_ops.Data(INPUTS, outputs=(INPUTS[:, 0] > 0).astype(int))
        model, guide = pyro_ops.SDENet(data, width=4, depth=2, solver="midpoint", ratio=0.5), None
    else:
        data = pyro_ops.Data(INPUTS, outputs=OUTPUTS)
        build = pyro_ops.DeepONet if kind == "deeponet" else pyro_ops.SDEDeepONet
        model = build(data, width=4, depth=2, noise="learned")
        guide = "mean-field" if kind == "deeponet" else None
    with mock.patch.object(Soap, "step", autospec=True) as step:
        options = {"steps": 1, "batch": batch, "validation": 0, "progress": False}
        posterior = pyro_ops.fit(model, data, alpha=2.0, guide=guide, prior_weight=prior_weight, **options)
    gradients = [group.parameter.grad for group in step.call_args.args[0].groups]
    return torch.cat([g.flatten() for g in gradients if g is not None]), float(posterior.losses[0])


def unlike_replica(rank):
    """Its own layers start elsewhere, it has its own seed, and its optimiser rounds in its own way."""
    data, step = pyro_ops.Data(INPUTS, outputs=OUTPUTS), Soap.step

    def nudged(optimiser, *arguments):
        step(optimiser, *arguments)
        optimiser.groups[0].parameter.data.mul_(1 + 1e-4 * rank)

    torch.manual_seed(rank)
    branch = torch.nn.Sequential(torch.nn.Linear(4, 4).requires_grad_(False), torch.nn.Linear(4, 3))
    model = pyro_ops.DeepONet(data, branch=branch, width=4, depth=2)
    with mock.patch.object(Soap, "step", nudged):
        posterior = pyro_ops.fit(model, data, steps=5, seed=rank, progress=False)
    return torch.from_numpy(posterior.predict(data).upper)


@mock.patch("pyro_ops.fitting.folds.FOLDS", 2)
@mock.patch.multiple("pyro_ops.fitting.cross_validation", TUNING_STEPS=2, _RETUNING_STEPS=2)
@mock.patch("pyro_ops.fitting.kernel_study.TUNING_STEPS", 2)
@mock.patch.multiple("pyro_ops.networks.kernel_posterior", STEPS=2, _WARM_UP=1)
def kernel_fit():
    data = pyro_ops.Data(INPUTS[:10, :2], outputs=OUTPUTS[:10])
    posterior = pyro_ops.fit(pyro_ops.KernelDeepONet(data, readout=True), data, steps=2, progress=False)
    return torch.from_numpy(posterior.losses)


@pytest.fixture(scope="module")
def members(tmp_path_factory):
    folder = tmp_path_factory.mktemp("processes")
    commands = ([sys.executable, __file__, folder, rank] for rank in "01")
    processes = [subprocess.Popen(command, env=os.environ | LOOPBACK) for command in commands]
    try:
        assert [process.wait(300) for process in processes] == [0, 0]
    finally:
        for process in processes:
            process.kill()
    return [torch.load(folder / f"{rank}.pt") for rank in "01"]


@pytest.mark.parametrize("case", CASES, ids=str)
def test_the_gradient_is_the_single_process_one_with_the_prior_once(members, case):
    gradient, loss = first_step(*case)
    for member in members:
        torch.testing.assert_close(member[case][0], gradient, rtol=1e-3, atol=1e-5)
        assert member[case][1] == pytest.approx(loss, rel=1e-5)
    assert members[0][case][0].equal(members[1][case][0])
    twice, _ = first_step(*case, prior_weight=10.0)
    assert not torch.allclose(twice, gradient, rtol=1e-2, atol=1e-3)


def test_replicas_that_start_and_round_differently_end_equal(members):
    assert members[0]["unlike"].equal(members[1]["unlike"])


@pytest.mark.filterwarnings("ignore::pyro_ops.ReliabilityWarning")
def test_the_kernel_model_is_the_single_process_one(members):
    torch.testing.assert_close(members[1]["kernel"], kernel_fit(), rtol=1e-3, atol=0)


def test_a_callers_group_with_nccl_alone_is_given_no_cpu_tensor():
    joined = {"is_initialized": lambda: True, "get_rank": lambda: 0, "get_world_size": lambda: 2}
    with mock.patch.multiple(
        torch.distributed, **joined, get_backend=lambda: "nccl", all_reduce=mock.DEFAULT
    ):
        with mock.patch.object(torch, "tensor") as tensor:
            ProcessGroup().maximum(1.0)
        assert tensor.call_args.kwargs["device"] == "cuda"


@pytest.mark.usefixtures("hasty")
def test_torchrun_writes_one_file_with_the_single_process_fit(tmp_path):
    np.savez(tmp_path / "data.npz", inputs=INPUTS, outputs=OUTPUTS)
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    launch = f"-m torch.distributed.run --nproc-per-node 2 --master-addr 127.0.0.1 --master-port {port}"
    fit = "-m pyro_ops fit data.npz --out model --width 4 --depth 2 --steps 20 --guide mean-field"
    command = [sys.executable, *launch.split(), *fit.split()]
    done = subprocess.run(command, cwd=tmp_path, env=os.environ | LOOPBACK, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert done.stdout.count("Wrote model") == 1
    assert sorted(path.name for path in tmp_path.iterdir()) == ["data.npz", "model"]
    data = pyro_ops.read_data(tmp_path / "data.npz")
    alone = pyro_ops.fit(
        pyro_ops.DeepONet(data, width=4, depth=2), data, guide="mean-field", steps=20, progress=False
    )
    # Only loosely, because the optimiser amplifies rounding along directions with no gradient.
    np.testing.assert_allclose(pyro_ops.load(tmp_path / "model").losses, alone.losses, rtol=0.05)


if __name__ == "__main__":
    folder, rank = Path(sys.argv[1]), int(sys.argv[2])
    torch.distributed.init_process_group("gloo", (folder / "store").as_uri(), rank=rank, world_size=2)
    results = {"unlike": unlike_replica(rank), "kernel": kernel_fit()}
    torch.save(results | {case: first_step(*case) for case in CASES}, folder / f"{rank}.pt")
    torch.distributed.destroy_process_group()
