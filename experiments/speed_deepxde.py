"""DeepXDE's DeepONet against the clock, set up as favourably as its own interface allows."""

import copy
import os
import time

import numpy as np
import torch

# Each stage is an optimiser, Adam's peak rate, and the share of the time at which it ends.
RECIPES = {"Adam": [("adam", 1e-2, 1.0)], "Adam, L-BFGS": [("adam", 5e-3, 0.4), ("L-BFGS", None, 1.0)]}
WIDTH, DEPTH, HARMONICS = 64, 4, 4
LOSS_SCALE = 1e4  # torch's L-BFGS ignores curvature below a fixed threshold


def _deepxde():
    os.environ["DDE_BACKEND"] = "pytorch"
    import deepxde

    return deepxde


def _trunk_features(problem) -> np.ndarray:
    columns = []
    for axis, column in enumerate(problem.coords.T):
        if axis in problem.periodic:
            orders = np.arange(1, HARMONICS + 1)[:, None]
            phases = 2 * np.pi * orders * column / problem.periodic[axis]
            columns += [*np.sin(phases) / orders, *np.cos(phases) / orders]
        else:
            columns.append(2 * column - 1)
    return np.stack(columns, 1).astype(np.float32)


def _on_grid(problem, train) -> np.ndarray:
    """The same observations with NaN elsewhere, so that DeepXDE can use its fast Cartesian product."""
    from scipy.spatial import KDTree

    grid = np.full((len(train), len(problem.coords)), np.nan, np.float32)
    np.put_along_axis(grid, KDTree(problem.coords).query(train.coords.numpy())[1], train.outputs.numpy(), 1)
    return grid


def _masked_loss(truth, predicted):
    seen = ~truth.isnan()
    return LOSS_SCALE * ((predicted - truth.nan_to_num()) * seen).square().sum() / seen.sum()


def curve(problem, train, test, recipe: str, seconds: float) -> list[tuple[float, float]]:
    """CPU seconds and NMSE on `test`, at times a quarter apart. Scoring is off the clock."""
    dde = _deepxde()
    dde.config.set_random_seed(0)
    dde.optimizers.set_LBFGS_options(maxiter=10**7, gtol=0)
    dde.optimizers.LBFGS_options |= {"iter_per_step": 25, "fun_per_step": 40}
    spread, shift, scale = float(train.inputs.std()), float(train.outputs.mean()), float(train.outputs.std())
    inputs, trunk = train.inputs.numpy() / spread, _trunk_features(problem)
    outputs = (_on_grid(problem, train) - shift) / scale
    layers = ([size, *[WIDTH] * DEPTH] for size in (inputs.shape[1], trunk.shape[1]))
    net = dde.nn.DeepONetCartesianProd(*layers, "silu", "Glorot normal")

    class Product(dde.data.TripleCartesianProd):
        def train_next_batch(self, batch_size=None):
            # Given two sizes, DeepXDE 1.15 pairs the two lists of indices where it should cross them.
            if batch_size is None:
                return self.train_x, self.train_y
            rows, columns = (
                self.branch_sampler.get_next(batch_size[0]),
                self.trunk_sampler.get_next(batch_size[1]),
            )
            return (inputs[rows], trunk[columns]), outputs[np.ix_(rows, columns)]

    data = Product((inputs, trunk), outputs, (inputs[:1], trunk), outputs[:1])
    batch = (min(256, len(inputs)), len(trunk)) if len(trunk) <= 1000 else (len(inputs), 500)
    dde.Model(data, net).compile("adam", lr=1e-3, verbose=0)  # so that its imports are not timed
    states, began = [], time.process_time()

    def elapsed() -> float:
        return time.process_time() - began

    class Clock(dde.callbacks.Callback):
        def __init__(self, until: float) -> None:
            super().__init__()
            self.until = until

        def on_epoch_end(self) -> None:
            self.model.stop_training = elapsed() >= self.until
            if self.model.stop_training or elapsed() > (1.25 * states[-1][0] if states else seconds / 120):
                states.append((elapsed(), copy.deepcopy(net.state_dict())))

    for optimiser, rate, share in RECIPES[recipe]:
        model, until, adam = dde.Model(data, net), share * seconds, optimiser == "adam"

        def cosine(step: int, until: float = until) -> float:
            return min(1, (step + 1) / 100) * (1 + np.cos(np.pi * min(1, elapsed() / until))) / 2

        model.compile(optimiser, rate, _masked_loss, decay=("lambda", cosine) if adam else None, verbose=0)
        model.train(10**7, batch if adam else None, 10**7, callbacks=[Clock(until)], verbose=0)
        states.append((elapsed(), copy.deepcopy(net.state_dict())))

    points = []
    # A slow last step may end well past the limit.
    for when, state in states[:1] + [kept for kept in states[1:] if kept[0] <= 1.1 * seconds]:
        net.load_state_dict(state)
        with torch.no_grad():
            errors = shift + scale * net((test.inputs / spread, torch.from_numpy(trunk))) - test.outputs
        nmse = (errors.square().sum(1) / test.outputs.square().sum(1)).mean()
        points.append((when, float(nmse.nan_to_num(torch.inf, torch.inf))))
    return points
