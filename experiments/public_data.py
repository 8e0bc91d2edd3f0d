"""The default fit on three data sets made by others, read as they were saved."""

import argparse
from pathlib import Path

from measure import timed_fit
from record import record

import pyro_ops
from pyro_ops.fitting.baseline import ridge_nmse

METHOD = """`pyro-ops fit` with defaults on each file as it was saved; one run, on one thread of a busy
machine. The antiderivative set is DeepXDE's (Lu et al.; 150 training functions), Darcy
flow on 16 × 16 is neuraloperator's, and elasticity is by Goswami et al. (the first 80 functions to train,
the last 20 to test, one model for both outputs). The DeepXDE column is a width-64 DeepONet trained by Adam
for 25 to 50 s on the same split; it was measured separately, and this script does not run it. Ridge
regression is fitted to all the training functions, and averaged over the outputs. `--model auto` chose
the FNO for Darcy, and a DeepONet for the others."""

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("folder", type=Path, help="holds antiderivative/, darcy/ and elasticity/")
folder, read = parser.parse_args().folder, pyro_ops.read_data


def score(name, options, train, test, deepxde):
    posterior, cost = timed_fit(*options)
    channels = posterior.evaluate(test)["channels"]
    ridge = ridge_nmse(posterior.model, train, test)
    rows = [
        {
            "set": name if len(channels) == 1 else f"{name} {channel}",
            "NMSE": scores["nmse"],
            "DeepXDE": theirs,
        }
        | {"ridge": ridge, "coverage": scores["coverage"], **cost}
        for (channel, scores), theirs in zip(channels.items(), deepxde, strict=True)
    ]
    record("20-public-data", "Other people's data", METHOD, rows, key=("set",))


files = [folder / f"antiderivative/antiderivative_aligned_{split}.npz" for split in ("train", "test")]
score(
    "antiderivative",
    [files[0], "--allow-pickle"],
    *(read(file, allow_pickle=True) for file in files),
    [1.5e-4],
)

files = [folder / f"darcy/darcy_{split}_16.pt" for split in ("train", "test")]
score("Darcy", files[:1], *map(read, files), [7.4e-2])

file = folder / "elasticity/linear_elastic_data.mat"
arrays = ["--inputs", "F", "--coords", "X", "--outputs", "Ux", "--outputs", "Uy", "--select", "0:80"]
whole = read(file, inputs=["F"], coords=["X"], outputs=["Ux", "Uy"])
score("elasticity", [file, *arrays], whole[:80], whole[80:], [3.8e-4, 7.3e-4])
