"""The α-VI paper's recipe against the clock, as a plain Pyro script."""

import time

import pyro
import torch
from pyro.infer import SVI
from pyro.infer.autoguide import AutoNormal, init_to_value

import pyro_ops
from pyro_ops.predictors import Predictor, moments_of


def curve(problem, train, test, alpha: float, seconds: float) -> tuple[list[tuple[float, float]], int]:
    """Seconds and the NMSE of the guide's means, at times a quarter apart, and the number of steps."""
    pyro.set_rng_seed(0)
    model = pyro_ops.DeepONet(train, periodic=problem.periodic, preset="paper")
    recipe, train, test = model.schedule(train), model.conform(train), model.conform(test)
    guide = AutoNormal(model, init_loc_fn=init_to_value(values=model.initial_values()), init_scale=1e-5)
    objective = pyro_ops.RenyiPriorELBO(
        alpha, recipe.particles, monte_carlo=True, max_plate_nesting=2, vectorize_particles=True
    )
    svi, states, steps = SVI(model, guide, pyro.optim.Adam({"lr": recipe.rate}), objective), [], 0
    with pyro.get_param_store().scope(), pyro.validation_enabled(False):
        began, elapsed = time.monotonic(), 0.0
        while elapsed < seconds:
            svi.step(train)
            steps, elapsed = steps + 1, time.monotonic() - began
            if elapsed >= seconds or elapsed > (1.25 * states[-1][0] if states else seconds / 120):
                states.append((elapsed, {site: mean[None].clone() for site, mean in guide.median().items()}))

    points, truth = [], test.values
    for when, latents in states:
        errors = model.scaling.outputs.restore(moments_of(Predictor(model, latents), test).mean) - truth
        points.append((when, float(torch.mean(errors.square().sum(1) / truth.square().sum(1)))))
    return points, steps
