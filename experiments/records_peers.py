"""The peers of experiments/records.py. Each returns a function from test records to their free run."""

import numpy as np
import torch
from records_data import Benchmark, Records

LSTM_STEPS = 1000
_WINDOW, _BATCH, _BURN_IN, _LAGS = 256, 16, 50, 4


def lstm(benchmark: Benchmark, seed: int):
    """On whole records if there are many, and otherwise on random windows whose start is not scored."""

    def joined(records: Records) -> torch.Tensor:
        fixed = [] if records.parameters is None else list(records.parameters.T[..., None])
        return torch.tensor(np.stack(np.broadcast_arrays(records.inputs, *fixed), -1))

    torch.manual_seed(seed)
    inputs, outputs = joined(benchmark.train), benchmark.train.outputs
    shift, scale = np.nanmean(inputs.numpy(), (0, 1)), np.nanstd(inputs.numpy(), (0, 1))
    network, read_out = torch.nn.LSTM(inputs.shape[-1], 48, batch_first=True), torch.nn.Linear(48, 1)

    def run(inputs: torch.Tensor) -> torch.Tensor:
        standard = ((inputs - torch.tensor(shift)) / torch.tensor(scale)).nan_to_num().float()
        return read_out(network(standard)[0])[..., 0]

    targets = torch.tensor((outputs - np.nanmean(outputs)) / np.nanstd(outputs)).float()
    weights, single = [*network.parameters(), *read_out.parameters()], len(inputs) == 1
    if single:
        inputs, targets = inputs[0].unfold(0, _WINDOW, 1).mT, targets[0].unfold(0, _WINDOW, 1)
    optimiser = torch.optim.Adam(weights)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 2e-2, total_steps=LSTM_STEPS)
    for _ in range(LSTM_STEPS):
        rows = torch.randint(len(inputs), (_BATCH,))
        errors = (run(inputs[rows]) - targets[rows].nan_to_num()) * targets[rows].isfinite()
        optimiser.zero_grad()
        errors[:, _BURN_IN * single :].square().mean().backward()
        torch.nn.utils.clip_grad_norm_(weights, 1.0)
        optimiser.step()
        schedule.step()
    return torch.no_grad()(lambda test: np.nanmean(outputs) + np.nanstd(outputs) * run(joined(test)).numpy())


def narx(benchmark: Benchmark, seed: int):
    from sysidentpy.basis_function import Polynomial
    from sysidentpy.model_structure_selection import FROLS
    from sysidentpy.parameter_estimation import LeastSquares

    inputs, outputs = benchmark.train.inputs.T, benchmark.train.outputs.T
    sizes = {"xlag": _LAGS, "ylag": _LAGS, "n_terms": 30, "order_selection": False}
    model = FROLS(**sizes, basis_function=Polynomial(degree=3), estimator=LeastSquares())
    model.fit(X=inputs / inputs.std(), y=outputs / outputs.std())

    def predict(test: Records) -> np.ndarray:
        begin = benchmark.warm_up - _LAGS
        known = test.outputs.T[begin : benchmark.warm_up] / outputs.std()
        with np.errstate(all="ignore"):
            run = model.predict(X=test.inputs.T[begin:] / inputs.std(), y=known)
        return np.hstack([test.outputs[:, :begin], outputs.std() * run.T])

    return predict
