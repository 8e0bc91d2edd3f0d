"""What the α-VI paper reports (mean and standard deviation of its runs), and its figures redrawn."""

import numpy as np
import torch
from matplotlib.figure import Figure
from record import RESULTS

from pyro_ops import plots
from pyro_ops.objective.divergence import gaussian_divergence
from pyro_ops.plots.style import BLUE, GREY, ORANGE, prepared

PROBLEMS = ("antiderivative", "pendulum", "diffusion-reaction", "advection-diffusion")
POINT = "deterministic"
_TABLE_2 = {
    "0.25": (1.072, 0.236, 1.578, 0.489, 5.185, 1.242, 2.131, 1.017),
    "0.5": (0.976, 0.333, 1.467, 0.777, 7.259, 1.510, 1.921, 0.285),
    "0.75": (1.112, 0.488, 1.857, 0.683, 7.133, 3.476, 3.659, 0.432),
    "1": (1.482, 0.670, 1.695, 0.302, 6.436, 1.628, 3.270, 0.530),
    "1.25": (0.659, 0.188, 2.173, 0.190, 7.205, 0.189, 3.090, 1.187),
    "1.5": (1.167, 0.358, 2.056, 0.613, 6.352, 1.782, 2.939, 0.399),
    "1.75": (1.064, 0.314, 1.715, 0.260, 8.279, 2.609, 2.288, 0.747),
    "2": (1.137, 0.760, 1.111, 0.366, 4.776, 1.045, 2.591, 0.271),
    "2.5": (0.977, 0.224, 2.306, 0.411, 5.824, 0.567, 2.582, 0.431),
    "3": (1.765, 0.152, 1.575, 0.305, 4.463, 0.851, 2.676, 0.617),
    "3.5": (0.950, 0.262, 1.580, 0.706, 9.707, 1.986, 4.734, 0.554),
    POINT: (2.930, 0.181, 2.922, 0.321, 8.343, 1.452, 6.950, 1.581),
}
_TABLE_3 = {
    "0.25": (-5.156, 0.039, -4.789, 0.218, -3.474, 0.265, -3.824, 0.136),
    "0.5": (-5.230, 0.061, -4.500, 0.976, -3.637, 0.275, -3.897, 0.066),
    "0.75": (-5.185, 0.063, -4.634, 0.247, -3.345, 0.422, -3.624, 0.303),
    "1": (-5.250, 0.061, -5.015, 0.047, -3.510, 0.302, -3.755, 0.309),
    "1.25": (-5.304, 0.121, -4.668, 0.313, -3.650, 0.329, -3.614, 0.249),
    "1.5": (-5.177, 0.080, -4.594, 0.397, -3.444, 0.284, -3.740, 0.220),
    "1.75": (-5.199, 0.090, -4.829, 0.397, -3.656, 0.390, -3.805, 0.111),
    "2": (-5.149, 0.218, -4.928, 0.163, -3.676, 0.282, -3.739, 0.248),
    "2.5": (-5.243, 0.062, -4.438, 0.803, -3.725, 0.178, -3.766, 0.194),
    "3": (-5.238, 0.074, -4.550, 0.469, -3.658, 0.289, -3.740, 0.214),
    "3.5": (-5.201, 0.046, -4.517, 0.922, -3.563, 0.324, -3.450, 0.348),
}
_TABLE_4 = {
    "0.5": (2.062, 0.269, -3.856, 0.069, 0.197, 0.032, -4.352, 0.068),
    "1": (2.207, 0.640, -3.547, 0.414, 0.212, 0.040, -4.093, 0.358),
    "1.75": (2.585, 0.807, -3.752, 0.095, 0.210, 0.056, -4.266, 0.154),
}
ALPHAS, METHODS = tuple(_TABLE_3), tuple(_TABLE_2)
# A column is a problem, a split and a metric.
NMSE, NLL = ([(problem, "test", metric) for problem in PROBLEMS] for metric in ("nmse", "nll"))
SHIFTED = [(PROBLEMS[3], s, m) for s in ("ood-rough", "ood-rational-quadratic") for m in ("nmse", "nll")]
POOLED = [(problem, split, "pooled_nmse") for problem, split, _ in SHIFTED[::2]]
COLUMNS = NMSE + NLL + SHIFTED
PAPER = {
    (column, method): (mean * unit, spread * unit)
    for table, columns, units in (
        (_TABLE_2, NMSE, (1e-4, 1e-4, 1e-3, 1e-3)),
        (_TABLE_3, NLL, (1, 1, 1, 1)),
        (_TABLE_4, SHIFTED, (1e-3, 1, 1e-3, 1)),
    )
    for method, row in table.items()
    for column, unit, mean, spread in zip(columns, units, row[::2], row[1::2], strict=True)
}


def papers_best(problem: str) -> tuple[str, float]:
    """The α with the paper's lowest NMSE, and that NMSE."""
    return min(((alpha, PAPER[(problem, "test", "nmse"), alpha][0]) for alpha in ALPHAS), key=lambda p: p[1])


def draw_scores(name: str, columns: list[tuple], scores: dict) -> None:
    """Figures 9 and 10, with every seed."""
    figure = Figure((13, 3.4), layout="constrained")
    for ax, column in zip(figure.subplots(1, 4), columns, strict=True):
        problem, split, metric = column
        prepared(ax, "α", metric.upper()).set_title(problem if split == "test" else split, size="medium")
        for place, method in enumerate(METHODS):
            ours = scores[column, method]
            ax.plot([place] * len(ours), ours, "o", ms=3, color=BLUE, label="ours, each seed")
            if (column, method) in PAPER:
                ax.errorbar(place, *PAPER[column, method], fmt="s", ms=3, color=GREY, label="the paper")
        ax.set_xticks(range(len(METHODS)), [*ALPHAS, "det."], rotation=90)
        ax.set_yscale("log" if metric == "nmse" else "linear")
    handles = dict(reversed(list(zip(*reversed(ax.get_legend_handles_labels()), strict=True))))
    figure.legend(handles.values(), handles, loc="outside upper center", ncols=2, frameon=False)
    figure.savefig(RESULTS / f"{name}.png", dpi=90)


def draw_prediction(name: str, title: str, posterior, test) -> None:
    """Figures 4, 5, 7 and 8, for the first test function."""
    panels = 2 * test.coords.shape[-1]
    figure = Figure((13 if panels > 2 else 9, 3.3), layout="constrained")
    plots.prediction(posterior, test, axes=list(figure.subplots(1, panels)))
    figure.suptitle(title)
    figure.savefig(RESULTS / f"{name}.png", dpi=90)


def draw_divergence(name: str) -> None:
    """Figure 3."""
    figure = Figure((5, 3.3), layout="constrained")
    ax, alphas = prepared(figure.subplots(), "α", "divergence from N(0, 1)"), np.linspace(0.1, 3.5, 69)
    for (mean, scale), colour in zip(((1.0, 0.9), (0.5, 0.5), (0.0, 0.1)), (GREY, BLUE, ORANGE), strict=True):
        ratio = torch.tensor(scale**2, dtype=torch.float64)
        curve = [float(gaussian_divergence(ratio, mean**2, alpha)) for alpha in alphas]
        ax.plot(alphas, curve, color=colour, label=f"q = N({mean:g}, {scale:g}²)")
    ax.legend(frameon=False)
    figure.savefig(RESULTS / f"{name}.png", dpi=90)
