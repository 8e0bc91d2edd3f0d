import types

import numpy as np
import psutil
import pytest
import threadpoolctl
import torch
from click.testing import CliRunner

import pyro_ops
from pyro_ops import threads
from pyro_ops.cli import main
from pyro_ops.fitting.svi import values_in_a_step
from pyro_ops.mcmc import ensemble
from pyro_ops.training.loop import Trainer

pytestmark = pytest.mark.filterwarnings("ignore::pyro_ops.ReliabilityWarning")


class Machine:
    """Eight cores and a clock that moves only when told. `load` of them run other programs."""

    def __init__(self):
        self.load, self.wall, self.own, self.others, self.count, self.allowed = 0, 0.0, 0.0, 0.0, 8, range(8)

    def sleep(self, seconds):
        self.wall += seconds
        self.others += self.load * seconds
        self.own += min(self.count, 8 - self.load) * seconds

    def cpu_times(self, percpu):
        busy = types.SimpleNamespace(user=(self.own + self.others) / 8, system=0.0)
        return [busy] * 8


@pytest.fixture
def machine(monkeypatch):
    pretend = Machine()
    clock = types.SimpleNamespace(
        monotonic=lambda: pretend.wall, process_time=lambda: pretend.own, sleep=pretend.sleep
    )
    monkeypatch.setattr(threads, "time", clock)
    monkeypatch.setattr(psutil, "cpu_times", pretend.cpu_times)
    monkeypatch.setattr(psutil.Process, "cpu_affinity", lambda _: pretend.allowed, raising=False)
    monkeypatch.setattr(threads.joblib, "cpu_count", lambda: len(pretend.allowed))
    monkeypatch.setattr(torch, "get_num_threads", lambda: pretend.count)
    monkeypatch.setattr(torch, "set_num_threads", lambda count: setattr(pretend, "count", count))
    return pretend


@pytest.fixture
def at_each_step(machine, monkeypatch):
    """The thread count of each step, which takes a second."""
    take_step, counts = Trainer._take_step, []

    def watched(trainer, done):
        counts.append(machine.count)
        machine.sleep(1)
        take_step(trainer, done)

    monkeypatch.setattr(Trainer, "_take_step", watched)
    return counts


@pytest.mark.parametrize(
    ("given", "load", "work", "expected"),
    [
        (8, 0, 0.9, 1),
        (8, 0, 3, 3),
        (2, 0, 99, 2),
        (8, 0.3, 99, 8),
        (8, 3, 99, 5),
        (8, 8, 99, 1),
    ],
)
def test_threads_follow_the_work_the_load_and_the_users_ceiling(machine, given, load, work, expected):
    machine.count, machine.load = given, load
    with threads.fewer_threads() as chosen:
        assert machine.count == 1
        chosen.suit(work * threads.VALUES_A_THREAD)
        assert machine.count == expected
    assert machine.count == given


def test_deterministic_algorithms_ignore_the_load(machine, monkeypatch):
    machine.load = 8
    monkeypatch.setattr(torch, "are_deterministic_algorithms_enabled", lambda: True)
    with threads.fewer_threads() as chosen:
        chosen.suit(3 * threads.VALUES_A_THREAD)
        machine.sleep(10)
        chosen.follow_load()
        assert machine.count == 3


def test_a_small_fit_takes_one_thread(machine, at_each_step, small_operator):
    data = small_operator(30)
    pyro_ops.fit(pyro_ops.DeepONet(data), data, steps=3, guide="point", progress=False)
    assert set(at_each_step) == {1} and machine.count == 8


def test_a_large_fit_gives_way_and_comes_back(machine, at_each_step, small_operator, monkeypatch):
    data, sleep = small_operator(30), machine.sleep
    monkeypatch.setattr(threads, "VALUES_A_THREAD", 1)

    def another_job_runs_for_a_while(seconds):
        machine.load = 7 * (2 < len(at_each_step) <= 6)
        sleep(seconds + 1e-6)

    machine.sleep = another_job_runs_for_a_while
    pyro_ops.fit(pyro_ops.DeepONet(data, width=4), data, steps=10, guide="point", progress=False)
    assert at_each_step[:10] == [8, 8, 8, 8, 1, 1, 1, 1, 8, 8] and machine.count == 8


def test_the_count_is_restored_after_an_error(machine, small_operator):
    data = small_operator(30)
    with pytest.raises(pyro_ops.InputError):
        pyro_ops.fit(pyro_ops.DeepONet(data, width=4), data, validation=2.0)
    assert machine.count == 8


def test_grids_are_large_work_and_the_papers_problems_small():
    def useful(build, data):
        model = build(data)
        return values_in_a_step(model, model.conform(data), model.schedule(data)) // threads.VALUES_A_THREAD

    fields = np.random.default_rng(0).normal(size=(2, 40, 32, 32)).cumsum(-1)
    assert useful(pyro_ops.FNO, pyro_ops.Data(fields[0], outputs=fields[1])) >= 2
    assert (
        useful(pyro_ops.DeepONet, pyro_ops.problems.PROBLEMS["diffusion-reaction"].sample("train", 100)) < 2
    )


def test_only_new_tensors_are_counted():
    assert threads.values_computed(lambda: (torch.ones(10) + 1).view(2, 5).float().relu_().sum(0)) == 25


def test_nuts_takes_one_thread(machine, small_operator, monkeypatch):
    def advance(*_):
        raise KeyboardInterrupt(machine.count)

    monkeypatch.setattr(ensemble, "advance", advance)
    data = small_operator(4, 3)
    with pytest.raises(KeyboardInterrupt, match="1"):
        pyro_ops.nuts(pyro_ops.DeepONet(data, width=2, depth=2), data, workers=1, progress=False)
    assert machine.count == 8


def test_commands_take_the_free_cores_and_solvers_one_blas_thread(machine, tmp_path, monkeypatch):
    eigh, seen = np.linalg.eigh, set()

    def watched(matrix):
        pools = [pool for pool in threadpoolctl.threadpool_info() if pool["user_api"] == "blas"]
        seen.add((machine.count, max((pool["num_threads"] for pool in pools), default=1)))
        return eigh(matrix)

    monkeypatch.setattr(np.linalg, "eigh", watched)
    machine.load = 5
    with threadpoolctl.threadpool_limits(2, "blas"):
        arguments = ["data", "antiderivative", "--out", str(tmp_path), "--train", "2", "--test", "2"]
        CliRunner().invoke(main, arguments, catch_exceptions=False)
    assert seen == {(3, 1)} and machine.count == 8
