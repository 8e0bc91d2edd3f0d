"""Operators with known solvers, for trying the library and for its benchmarks."""

from pyro_ops.problems import (
    advection_diffusion,
    antiderivative,
    burgers,
    darcy,
    diffusion_reaction,
    kuramoto_sivashinsky,
    navier_stokes,
    pendulum,
)
from pyro_ops.problems.grid_problem import GridProblem
from pyro_ops.problems.problem import Problem
from pyro_ops.problems.shapes import SHAPE_PROBLEMS, ShapeProblem

PROBLEMS: dict[str, Problem] = {
    "antiderivative": antiderivative.PROBLEM,
    "pendulum": pendulum.PROBLEM,
    "diffusion-reaction": diffusion_reaction.PROBLEM,
    "advection-diffusion": advection_diffusion.PROBLEM,
    "swinging-pendulum": pendulum.SWINGING,
}
GRID_PROBLEMS: dict[str, GridProblem] = {
    "burgers": burgers.PROBLEM,
    "darcy": darcy.PROBLEM,
    "navier-stokes": navier_stokes.PROBLEM,
    "kuramoto-sivashinsky": kuramoto_sivashinsky.PROBLEM,
}

__all__ = ["GRID_PROBLEMS", "PROBLEMS", "SHAPE_PROBLEMS", "GridProblem", "Problem", "ShapeProblem"]
