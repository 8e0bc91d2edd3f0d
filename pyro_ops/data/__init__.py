"""Validated data, and the files that it comes from."""

from pyro_ops.data.dataset import Batch, Data
from pyro_ops.data.files import read, stream_data
from pyro_ops.data.native import write
from pyro_ops.data.signature import Signature
from pyro_ops.data.stream import Stream
from pyro_ops.data.trajectories import transitions

read_data = read

__all__ = ["Batch", "Data", "Signature", "Stream", "read", "stream_data", "transitions", "write"]
