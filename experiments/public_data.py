"""The default fit on three data sets made by others, read as they were saved."""

import argparse
from pathlib import Path

from measure import timed_fit
from record import record

import pyro_ops
from pyro_ops.fitting.baseline import ridge_nmse

METHOD = """`pyro-ops fit` with defaults on each file as it was saved. The antiderivative set is DeepXDE's
(Lu et al.; 150 training functions), Darcy flow on 16 × 16 is neuraloperator's, and elasticity is by Goswami
et al. (the first 80 functions to train, the last 20 to test, one model for both outputs). Least squares is
ridge regression on all the training functions, and its NMSE is averaged over the outputs."""

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("folder", type=Path, help="holds antiderivative/, darcy/ and elasticity/")
parser.add_argument("--only", choices=["antiderivative", "Darcy", "elasticity"])
given = parser.parse_args()
folder, read = given.folder, pyro_ops.read_data


def score(name, options, train, test):
    if given.only not in (None, name):
        return
    posterior, cost = timed_fit(*options)
    channels = posterior.evaluate(test)["channels"]
    ridge = ridge_nmse(posterior.model, train, test)
    rows = [
        {
            "set": name if len(channels) == 1 else f"{name} {channel}",
            "NMSE": scores["nmse"],
            "least squares": ridge,
        }
        | {"model": posterior.model.kind, "coverage": scores["coverage"], **cost}
        for channel, scores in channels.items()
    ]
    record("20-public-data", "Other people's data", METHOD, rows, key=("set",))


files = [folder / f"antiderivative/antiderivative_aligned_{split}.npz" for split in ("train", "test")]
score("antiderivative", [files[0], "--allow-pickle"], *(read(file, allow_pickle=True) for file in files))

files = [folder / f"darcy/darcy_{split}_16.pt" for split in ("train", "test")]
score("Darcy", files[:1], *map(read, files))

file = folder / "elasticity/linear_elastic_data.mat"
arrays = ["--inputs", "F", "--coords", "X", "--outputs", "Ux", "--outputs", "Uy", "--select", "0:80"]
whole = read(file, inputs=["F"], coords=["X"], outputs=["Ux", "Uy"])
score("elasticity", [file, *arrays], whole[:80], whole[80:])
