"""The speed benchmark. It needs a quiet machine, and the race needs the extra `experiments`."""

import argparse

import speed_cost

from pyro_ops.problems import PROBLEMS

SECTIONS = {
    "overhead": speed_cost.overhead,
    "scaling": speed_cost.scaling,
    "prediction": speed_cost.prediction,
    "start": speed_cost.start,
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sections", nargs="*", help=f"any of {', '.join(SECTIONS)}; by default all")
    parser.add_argument("--problems", nargs="+", choices=PROBLEMS, default=list(PROBLEMS))
    parser.add_argument("--pilot-seconds", type=float, default=12, help="for each of DeepXDE's optimisers")
    parser.add_argument("--draws", type=int, help="for the prediction; by default the model's own number")
    parser.add_argument("--scale", type=float, default=1.0, help="shrinks every budget, to try the script")
    options = parser.parse_args()
    if unknown := set(options.sections) - set(SECTIONS):
        parser.error(f"there is no section {', '.join(unknown)}")
    for section in options.sections or SECTIONS:
        SECTIONS[section](options)
