"""`error_bars` on networks that were trained without this library, beside laplace-torch.

Each network is trained once, and kept in the user's cache folder.
"""

import argparse
import copy
import time
import warnings
from pathlib import Path

import any_network_peers as peers
import numpy as np
import torch
from matplotlib.figure import Figure
from record import RESULTS, record
from torch.utils.data import DataLoader, TensorDataset

import pyro_ops
from pyro_ops.metrics import auroc, classification_scores
from pyro_ops.problems import GRID_PROBLEMS, PROBLEMS, burgers
from pyro_ops.problems.spectral import random_field

CACHE = Path.home() / ".cache" / "pyro_ops" / "any-network"
FUNCTIONS = {"train": 800, "validation": 200, "test": 200, "rough": 100}
STEPS = 600
NETWORKS = {"swinging-pendulum": list(peers.NETWORKS), "darcy": ["FNO", "U-Net"]}
PEER_POINTS, PEER_FUNCTIONS = 16, 50

METHOD = f"""Each network is trained with AdamW for {STEPS} steps on {FUNCTIONS["train"]} functions, and
`error_bars` gets those and {FUNCTIONS["validation"]} more as `validation`. Coverage is of the 95% interval,
on {FUNCTIONS["test"]} new functions and {FUNCTIONS["rough"]} rougher ones: a length scale of 0.2 for 0.5 on
the pendulum's 100 times, and a spectrum of power 1.5 for 2 on Darcy's 32 × 32 grid. Each pair is "new /
rougher". The error is the relative L2 error, and the width is the median standard deviation over the median
error, which is 1.5 for Gaussian errors. The FNO is neuraloperator's, and the U-Net has batch norm. The method
was developed on Burgers' equation and the antiderivative, with seed 0."""
PEER_METHOD = f"""The same networks and functions. laplace-torch has a diagonal Gauss–Newton matrix over all
the weights, the prior precision of highest evidence, the validation error as its noise, and its linearised
predictive. It takes a backward pass for each output. So it is given {PEER_POINTS} of the points and
{PEER_FUNCTIONS} of the training functions, with a temperature that makes them count for all, and it is scored
at those points, on 40 functions of each kind. Each pair is "new / rougher". "Rescaled" multiplies its
intervals so that they cover 95% of 30 validation functions' points, as ours are made to."""
ABLATION_METHOD = """The same posteriors, with the discrepancy set to zero and the intervals calibrated again.
Each cell is "with → without". The interval score (Gneiting and Raftery 2007) is proper, and is given without
the discrepancy over with it: above 1, the discrepancy helps."""
CLASSIFIER_METHOD = f"""A convolutional network with batch norm and dropout, trained for {STEPS} steps on
1,000 of scikit-learn's digits. 300 more are for validation, and the other 497 are scored. The AUROC is of the
entropy, between those and their transposes. laplace-torch has its defaults, a Kronecker-factored last layer
with the probit approximation, and the prior precision of highest evidence."""

Pair = tuple[torch.Tensor, torch.Tensor]


def sampled(problem: str, split: str, functions: int, seed: int) -> Pair:
    if problem in PROBLEMS:
        data = PROBLEMS[problem].sample({"rough": "ood-rough"}.get(split, split), functions, 100, seed)
        return data.inputs, data.outputs
    if problem == "burgers" and split == "rough":  # its own shifted set is larger, and no rougher
        inputs = 0.5 * random_field(np.random.default_rng([seed, 3]), functions, 128, 1, tau=7, power=1.5)
        return torch.tensor(inputs).float(), torch.tensor(burgers.solve(inputs)).float()
    arrays = GRID_PROBLEMS[problem].sample({"rough": "ood-shifted"}.get(split, split), functions, seed=seed)
    return torch.tensor(arrays["inputs"]), torch.tensor(arrays["outputs"])


def splits(problem: str, seed: int) -> dict[str, Pair]:
    x, y = sampled(problem, "train", FUNCTIONS["train"] + FUNCTIONS["validation"], seed)
    count = FUNCTIONS["train"]
    others = {split: sampled(problem, split, FUNCTIONS[split], seed) for split in ("test", "rough")}
    return {"train": (x[:count], y[:count]), "validation": (x[count:], y[count:])} | others


def trained(module: torch.nn.Module, train: Pair, name: str, steps: int = STEPS) -> torch.nn.Module:
    """Trained once, and then read from the cache."""
    if not (path := CACHE / f"{name}.pt").exists():
        peers.train(module, *train, steps)
        path.parent.mkdir(parents=True, exist_ok=True)
        torch.save({key: own for key, own in module.state_dict().items() if torch.is_tensor(own)}, path)
    module.load_state_dict(torch.load(path))
    return module.eval()


def case(
    problem: str, network: str, seed: int, steps: int = STEPS
) -> tuple[torch.nn.Module, dict[str, Pair]]:
    data = splits(problem, seed)
    torch.manual_seed(seed)
    inputs, outputs = data["train"]
    module = peers.Standardised(peers.NETWORKS[network](inputs.shape[1:]), inputs, outputs)
    return trained(module, data["train"], f"{problem}-{network}-{seed}", steps), data


def scored(mean: np.ndarray, half_width: np.ndarray, truth: torch.Tensor) -> dict[str, float]:
    errors = np.abs(mean - truth.numpy())
    return {
        "error": float(np.linalg.norm(errors) / truth.norm()),
        "coverage": float(np.mean(errors <= half_width)),
        "width": float(np.median(half_width) / 1.96 / np.median(errors)),
        "score": float(np.mean(half_width + np.maximum(errors - half_width, 0) / 0.05)),
    }


def assessed(posterior: pyro_ops.Posterior, data: dict[str, Pair]) -> tuple[list, list[dict[str, float]]]:
    inputs, truths = zip(data["test"], data["rough"], strict=True)
    predictions = [posterior.predict(own) for own in inputs]
    pairs = zip(predictions, truths, strict=True)
    return predictions, [scored(own.mean, own.upper - own.mean, truth) for own, truth in pairs]


def paired(scores: list[dict[str, float]], name: str, digits: int = 3) -> str:
    return " / ".join(f"{own[name]:.{digits}f}" for own in scores)


def ablated(posterior: pyro_ops.Posterior, data: dict[str, Pair], scores: list[dict[str, float]]) -> dict:
    posterior, (inputs, outputs) = copy.deepcopy(posterior), data["validation"]
    posterior.model.linear_error.modes.zero_()
    posterior.calibrate(pyro_ops.Data(inputs[:100], outputs=outputs[:100]))
    row = {}
    for kind, ours, other in zip(("new", "rougher"), scores, assessed(posterior, data)[1], strict=True):
        row[f"{kind}: coverage"] = f"{ours['coverage']:.2f} → {other['coverage']:.2f}"
        row[f"{kind}: score"] = round(other["score"] / ours["score"], 2)
    return row


class AtPoints(torch.nn.Module):
    def __init__(self, module: torch.nn.Module, points: torch.Tensor) -> None:
        super().__init__()
        self.module, self.points = module, points

    def forward(self, inputs):
        return self.module(inputs).flatten(1)[:, self.points]


def by_laplace_torch(module: torch.nn.Module, data: dict[str, Pair]) -> dict:
    from laplace import Laplace

    size = data["train"][1][0].numel()
    points = torch.randperm(size, generator=torch.Generator().manual_seed(0))[:PEER_POINTS]
    module, counts = AtPoints(copy.deepcopy(module), points), (PEER_FUNCTIONS, 30, 40, 40)
    pairs = zip(data.values(), counts, strict=True)
    train, validation, *tests = ((x[:count], y[:count].flatten(1)[:, points]) for (x, y), count in pairs)
    noise = float((module(validation[0]) - validation[1]).detach().square().mean().sqrt())
    share = train[1].numel() / data["train"][1].numel()

    def predicted(inputs: torch.Tensor, truth: torch.Tensor) -> tuple:
        results = [peer(row[None], diagonal_output=True) for row in inputs]
        mean, variance = (torch.cat(parts).detach().numpy() for parts in zip(*results, strict=True))
        return mean, 1.96 * np.sqrt(variance + noise**2), truth

    try:
        peer = Laplace(module, "regression", "all", "diag", sigma_noise=noise, temperature=share)
        peer.fit(DataLoader(TensorDataset(*train), 1))
        peer.optimize_prior_precision(pred_type="glm", method="marglik")
        (mean, half_width, truth), *found = (predicted(*own) for own in (validation, *tests))
    except (RuntimeError, TypeError, ValueError) as error:
        return {"fails with": f"{type(error).__name__}: {str(error).split('. ')[0].splitlines()[0][:120]}"}
    factor = np.quantile(np.abs(mean - truth.numpy()) / half_width, 0.95)
    rescaled = [scored(mean, factor * half_width, truth) for mean, half_width, truth in found]
    return {
        "coverage": paired([scored(*own) for own in found], "coverage"),
        "rescaled": paired(rescaled, "coverage"),
        "its width": paired(rescaled, "width", 1),
    }


def draw(predictions: dict[str, list], data: dict[str, Pair]) -> None:
    """Each network's error, and its interval about zero, for the first function of each kind."""
    figure = Figure(figsize=(10, 4.2), layout="constrained")
    panels = figure.subplots(2, len(predictions), sharex=True, sharey="row", squeeze=False)
    for column, (network, both) in zip(panels.T, predictions.items(), strict=True):
        for ax, prediction, split in zip(column, both, ("test", "rough"), strict=True):
            truth, times = data[split][1][0].numpy(), np.linspace(0, 1, prediction.mean.shape[1])
            limits = (own[0] - prediction.mean[0] for own in (prediction.lower, prediction.upper))
            ax.fill_between(times, *limits, alpha=0.3, linewidth=0, label="95% interval")
            ax.plot(
                times, truth - prediction.mean[0], color="black", linewidth=1, label="the network's error"
            )
        column[0].set_title(network)
        column[1].set_xlabel("time")
    panels[0, 0].set_ylabel("a new input")
    panels[1, 0].set_ylabel("a rougher input")
    figure.legend(
        *panels[0, 0].get_legend_handles_labels(), loc="outside lower center", ncols=2, frameon=False
    )
    figure.savefig(RESULTS / "100-any-network.png", dpi=100)


def regressions(problem: str, networks: list[str], seed: int) -> None:
    predictions, key = {}, ("problem", "network")
    for network in networks:
        module, data = case(problem, network, seed)
        began = time.process_time()
        posterior = pyro_ops.error_bars(module, data["train"], validation=data["validation"], seed=seed)
        seconds, row = time.process_time() - began, {"problem": problem, "network": network}
        predictions[network], scores = assessed(posterior, data)
        ours = {"weights": posterior.model.network.size, "CPU seconds": round(seconds)}
        ours |= {"error": paired(scores, "error"), "coverage": paired(scores, "coverage")}
        ours |= {"width": paired(scores, "width", 1)}
        ours["novel"] = " / ".join(f"{np.mean(own.novelty > 1):.2f}" for own in predictions[network])
        print(row | ours, flush=True)
        if problem == "swinging-pendulum" and len(predictions) == len(NETWORKS[problem]):
            draw(predictions, data)
        record("100-any-network", "Error bars on trained networks", METHOD, [row | ours], key)
        without = ablated(posterior, data, scores)
        record(
            "102-any-network-discrepancy", "Without the discrepancy", ABLATION_METHOD, [row | without], key
        )


def beside_laplace_torch(problem: str, networks: list[str], seed: int) -> None:
    for network in networks:
        row = {"problem": problem, "network": network} | by_laplace_torch(*case(problem, network, seed))
        print(row, flush=True)
        record(
            "101-any-network-peer", "laplace-torch on the same", PEER_METHOD, [row], ("problem", "network")
        )


def classifier(seed: int) -> None:
    from laplace import Laplace
    from sklearn.datasets import load_digits

    torch.manual_seed(seed)
    digits = load_digits()
    order = torch.randperm(len(digits.target))
    arrays = torch.tensor(digits.images).float()[order, None] / 16, torch.tensor(digits.target)[order]
    train, validation, (inputs, labels) = zip(
        *(own.tensor_split([1000, 1300]) for own in arrays), strict=True
    )
    module = trained(peers.classifier(), train, f"digits-{seed}")

    def ours():
        posterior = pyro_ops.error_bars(module, TensorDataset(*train), validation=validation, seed=seed)
        return lambda inputs: torch.tensor(posterior.predict(inputs).probs)

    def peer():
        laplace = Laplace(copy.deepcopy(module), "classification")
        laplace.fit(DataLoader(TensorDataset(*train), 100))
        laplace.optimize_prior_precision(pred_type="glm", method="marglik")
        return laplace

    methods = {"the network alone": lambda: lambda inputs: module(inputs).softmax(1)}
    rows = []
    for name, make in (methods | {"`error_bars`": ours, "laplace-torch": peer}).items():
        began = time.process_time()
        predict = make()
        row = {"method": name, "CPU seconds": round(time.process_time() - began)}
        both = [predict(own).detach().double() for own in (inputs, inputs.mT)]
        row |= classification_scores(both[0].numpy(), labels.numpy())
        rows.append(row | {"AUROC": auroc(*(torch.special.entr(own).sum(1).numpy() for own in both))})
    record("103-any-network-classifier", "A classifier", CLASSIFIER_METHOD, rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "problem", choices=["swinging-pendulum", "darcy", "antiderivative", "burgers", "digits"]
    )
    parser.add_argument("--networks", nargs="+", choices=peers.NETWORKS)
    parser.add_argument("--peer", action="store_true", help="measure laplace-torch")
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()
    torch.set_num_threads(1)
    with warnings.catch_warnings(action="ignore"):
        if options.problem == "digits":
            return classifier(options.seed)
        networks = options.networks or NETWORKS.get(options.problem, list(peers.NETWORKS))
        (beside_laplace_torch if options.peer else regressions)(options.problem, networks, options.seed)


if __name__ == "__main__":
    main()
