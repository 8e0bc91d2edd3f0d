"""The peers of experiments/records.py. Each returns a function from test records to their free run."""

from itertools import product
from math import comb

import numpy as np
import torch
from records_data import Benchmark, Records

LSTM_STEPS = 4000
_WINDOW, _BATCH, _UNITS, _NARX_TRIAL = 256, 16, 48, 8000


def lstm(benchmark: Benchmark, seed: int):
    """On whole records if there are many, and otherwise on random windows, whose warm-up sets the state."""

    def joined(records: Records) -> torch.Tensor:
        fixed = [] if records.parameters is None else list(records.parameters.T[..., None])
        return torch.tensor(np.stack(np.broadcast_arrays(records.inputs, *fixed), -1))

    torch.manual_seed(seed)
    inputs, outputs = joined(benchmark.train), benchmark.train.outputs
    shift, scale = np.nanmean(inputs.numpy(), (0, 1)), np.nanstd(inputs.numpy(), (0, 1))
    warm_up, level, spread = benchmark.warm_up, np.nanmean(outputs), np.nanstd(outputs)
    network, read_out = torch.nn.LSTM(inputs.shape[-1], _UNITS, batch_first=True), torch.nn.Linear(_UNITS, 1)
    encoder = torch.nn.Linear(2 * max(warm_up, 1), 2 * _UNITS)

    def run(inputs: torch.Tensor, targets: torch.Tensor) -> torch.Tensor:
        standard, state = ((inputs - torch.tensor(shift)) / torch.tensor(scale)).nan_to_num().float(), None
        if warm_up:
            state = encoder(torch.cat([standard[:, :warm_up, 0], targets[:, :warm_up]], 1))[None].chunk(2, -1)
        return torch.cat(
            [targets[:, :warm_up], read_out(network(standard[:, warm_up:], state)[0])[..., 0]], 1
        )

    def standard_outputs(records: Records) -> torch.Tensor:
        return torch.tensor((records.outputs - level) / spread).float()

    targets = standard_outputs(benchmark.train)
    weights = [*network.parameters(), *read_out.parameters(), *encoder.parameters()]
    if len(inputs) == 1:
        inputs, targets = inputs[0].unfold(0, _WINDOW, 1).mT, targets[0].unfold(0, _WINDOW, 1)
    optimiser = torch.optim.Adam(weights)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 1e-2, total_steps=LSTM_STEPS)
    for _ in range(LSTM_STEPS):
        rows = torch.randint(len(inputs), (_BATCH,))
        errors = (run(inputs[rows], targets[rows]) - targets[rows].nan_to_num()) * targets[rows].isfinite()
        optimiser.zero_grad()
        errors.square().mean().backward()
        torch.nn.utils.clip_grad_norm_(weights, 1.0)
        optimiser.step()
        schedule.step()
    return torch.no_grad()(lambda test: level + spread * run(joined(test), standard_outputs(test)).numpy())


def narx(benchmark: Benchmark, seed: int):
    """With the lags, degree and terms whose free run is best on the last fifth of a stretch of training."""
    from sysidentpy.basis_function import Polynomial
    from sysidentpy.model_structure_selection import FROLS
    from sysidentpy.parameter_estimation import LeastSquares

    inputs, outputs, warm_up = benchmark.train.inputs.T, benchmark.train.outputs.T, benchmark.warm_up

    def fitted(part: slice, lags: int, degree: int, terms: int):
        sizes = {"xlag": lags, "ylag": lags, "n_terms": min(terms, comb(2 * lags + degree, degree))}
        model = FROLS(
            **sizes, order_selection=False, basis_function=Polynomial(degree), estimator=LeastSquares()
        )
        model.fit(X=inputs[part] / inputs.std(), y=outputs[part] / outputs.std())

        def predict(test: Records) -> np.ndarray:
            begin = warm_up - model.max_lag
            known = test.outputs.T[begin:warm_up] / outputs.std()
            with np.errstate(all="ignore"):
                run = model.predict(X=test.inputs.T[begin:] / inputs.std(), y=known)
            return np.hstack([test.outputs[:, :begin], outputs.std() * run.T])

        return predict

    end = min(len(inputs), _NARX_TRIAL)
    held = Records(inputs[end * 4 // 5 : end].T, outputs[end * 4 // 5 : end].T)

    def error(sizes: tuple[int, int, int]) -> float:
        errors = fitted(slice(end * 4 // 5), *sizes)(held) - held.outputs
        return np.nan_to_num(np.abs(errors).mean(), nan=np.inf)

    return fitted(slice(None), *min(product((2, 3, 5), (1, 2, 3), (10, 25)), key=error))
