"""Operators with known solvers, for trying the library and for its benchmarks."""

from pyro_ops.problems import advection_diffusion, antiderivative, diffusion_reaction, pendulum
from pyro_ops.problems.problem import Problem

PROBLEMS: dict[str, Problem] = {
    "antiderivative": antiderivative.PROBLEM,
    "pendulum": pendulum.PROBLEM,
    "diffusion-reaction": diffusion_reaction.PROBLEM,
    "advection-diffusion": advection_diffusion.PROBLEM,
    "swinging-pendulum": pendulum.SWINGING,
}

__all__ = ["PROBLEMS", "Problem"]
