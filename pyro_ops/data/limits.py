"""How much data a file or a model's signature may declare."""

from pyro_ops.errors import InputError

MAX_GB = 4.0
BUFFER_MB = 100.0  # that a stream holds at once
MAX_NUMBERS = 2**30  # in an array made here by padding
MAX_SENSORS = MAX_POINTS = 2**26
MAX_AXES = 8
MAX_INPUTS = MAX_DIM = 1024
MAX_CHANNELS = 4096
MAX_CLASSES = 2**15


def require_size(declared: int, max_gb: float) -> None:
    """Refuse a number of bytes, taken from a header, before anything is allocated for it."""
    if declared > max_gb * 1e9:
        raise InputError(
            f"it declares {declared / 1e9:.3g} GB of data, above the limit of {max_gb:g} GB; "
            "use a smaller file, or raise the limit with --max-gb. To train on it in parts, fit with --stream"
        )
