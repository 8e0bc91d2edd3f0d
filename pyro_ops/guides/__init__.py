"""Guides: ordinary Pyro callables that approximate a model's posterior."""

from collections.abc import Callable

from pyro_ops.guides.base import Guide
from pyro_ops.guides.dense import DenseGaussNewton
from pyro_ops.guides.draws import Draws
from pyro_ops.guides.exact import Exact
from pyro_ops.guides.gauss_newton import GaussNewton, gauss_newton
from pyro_ops.guides.mean_field import MeanField, mean_field
from pyro_ops.guides.point import Point
from pyro_ops.guides.sde_path import SDEPath

GUIDES: dict[str, Callable[..., Guide]] = {
    guide.kind: guide for guide in (MeanField, GaussNewton, Point, SDEPath, Draws, Exact, DenseGaussNewton)
}

__all__ = ["GaussNewton", "MeanField", "Point", "SDEPath", "gauss_newton", "mean_field"]
