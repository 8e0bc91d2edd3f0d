"""How much data a file or a model's signature may declare."""

from pyro_ops.errors import InputError

MAX_GB = 4.0
MOST_NUMBERS = 2**30  # in an array made here by padding
MOST_SENSORS = MOST_POINTS = 2**26
MOST_AXES = 8
MOST_INPUTS = MOST_DIM = 1024
MOST_CHANNELS = 4096
MOST_CLASSES = 2**15


def require_size(declared: int, max_gb: float) -> None:
    """Refuse a number of bytes, taken from a header, before anything is allocated for it."""
    if declared > max_gb * 1e9:
        raise InputError(
            f"it declares {declared / 1e9:.3g} GB of data, above the limit of {max_gb:g} GB; "
            "use a smaller file, or raise the limit with --max-gb"
        )
