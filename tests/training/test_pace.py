from dataclasses import replace

import pytest

import pyro_ops
from pyro_ops.models.schedule import Schedule
from pyro_ops.problems import PROBLEMS
from pyro_ops.training.pace import pace

COSINE = Schedule(1000, None, 1.0)
FRONT_LOADED = replace(COSINE, front_loaded=True)


@pytest.mark.parametrize(
    ("schedule", "step", "done", "annealing", "betas"),
    [
        (COSINE, 1, 0.0, 1 / 30, (0.95, 0.99)),
        (COSINE, 501, 0.5, 0.5, (0.95, 0.99)),
        (replace(COSINE, anneal=False, precondition=False), 901, 0.9, 1.0, (0.9, 0.999)),
        (FRONT_LOADED, 1, 0.0, 0.1, (0.95, 0.95)),
        (FRONT_LOADED, 50, 0.0, 1.0, (0.95, 0.95)),
        (FRONT_LOADED, 400, 0.5, 0.25, (0.975, 0.975)),
        (FRONT_LOADED, 10_000, 0.9, 0.01, (0.99, 0.99)),
    ],
)
def test_rates_and_memories(schedule, step, done, annealing, betas):
    assert pace(schedule, step, done) == (pytest.approx(annealing), pytest.approx(betas))


def test_a_short_fit_is_well_past_the_papers_best_error():
    problem = PROBLEMS["antiderivative"]
    train, test = problem.sample("train", 1000, seed=3), problem.sample("test", 200, seed=3)
    model = pyro_ops.DeepONet(train, noise="learned")
    posterior = pyro_ops.fit(model, train, steps=300, guide="point", progress=False)
    assert posterior.evaluate(test, draws=1)["nmse"] < 6.6e-5 / 4
