"""Validated data, and the files that it comes from."""

from pyro_ops.data.dataset import Batch, Data
from pyro_ops.data.signature import Signature

__all__ = ["Batch", "Data", "Signature"]
