"""Validated data, and the files that it comes from."""

from pyro_ops.data.dataset import Batch, Data
from pyro_ops.data.files import read
from pyro_ops.data.native import write
from pyro_ops.data.signature import Signature
from pyro_ops.data.trajectories import transitions

read_data = read

__all__ = ["Batch", "Data", "Signature", "read", "transitions", "write"]
