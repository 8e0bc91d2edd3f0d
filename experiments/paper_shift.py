"""Why our rerun of the α-VI paper's Table 4 is several times worse than it."""

import warnings

import numpy as np
from paper_runs import SlowScales
from record import record
from tqdm.auto import tqdm

import pyro_ops
from pyro_ops.problems import PROBLEMS

METHOD = """The paper's network for advection-diffusion, as in the table above at α = 1, for 600 steps; means
of 3 seeds. NMSE divides each function's error by its own norm and averages. A solution decays to its spatial
mean, so one whose mean is near zero has a tiny norm: "smallest tenth" is the share of the NMSE that comes
from the ten functions of least norm. "Pooled" divides all the error by all the norm. The gap is in the
averaging, then, not in the fit: pooled, we are below the paper on both sets. The paper's own figures suggest
that its Table 4 is pooled or leaves such functions out, since they are no worse than its Table 2's for
familiar inputs, and 15 times better on the second set. It does not say, so that is an inference."""
PAPER = {"ood-rough": 2.207e-3, "ood-rational-quadratic": 0.212e-3}

warnings.simplefilter("ignore", pyro_ops.ReliabilityWarning)
problem = PROBLEMS["advection-diffusion"]
train, sets = problem.sample(), {split: problem.sample(split) for split in PAPER}
sizes = {"width": problem.paper_width, "depth": problem.paper_depth, "latent": problem.paper_width}
model = SlowScales(train, **sizes, periodic=problem.periodic, prior_scale=1.0, noise="learned")
how = {"steps": 600, "split_seed": 0, "validation": 0.08, "calibrate": False, "progress": False}
posteriors = [pyro_ops.fit(model, train, seed=seed, **how) for seed in tqdm(range(3), "seeds")]
rows = []
for split, data in sets.items():
    truth = data.outputs.double().numpy()
    errors = np.mean([np.square(each.predict(data, draws=16).mean - truth).sum(1) for each in posteriors], 0)
    norms = np.square(truth).sum(1)
    ratios = (errors / norms)[norms.argsort()]
    row = {"set": split, "paper": PAPER[split], "NMSE": ratios.mean(), "median": np.median(ratios)}
    rows.append(
        row | {"pooled": errors.sum() / norms.sum(), "smallest tenth": ratios[:10].sum() / ratios.sum()}
    )
record("62-why", "Why Table 4 differs", METHOD, rows)
