"""Validated data, and the files that it comes from."""

from pyro_ops.data.dataset import Batch, Data
from pyro_ops.data.files import read, stream_data
from pyro_ops.data.histories import Records, records
from pyro_ops.data.native import write
from pyro_ops.data.signature import Signature
from pyro_ops.data.stream import Stream
from pyro_ops.data.trajectories import transitions

read_data = read

__all__ = [
    "Batch",
    "Data",
    "Records",
    "Signature",
    "Stream",
    "read",
    "records",
    "stream_data",
    "transitions",
    "write",
]
