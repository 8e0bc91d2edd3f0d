"""The Pyro models, by the names that the command line and model files use."""

from pyro_ops.models.architecture import Architecture
from pyro_ops.models.deeponet import DeepONet
from pyro_ops.models.sdedeeponet import SDEDeepONet
from pyro_ops.models.sdenet import SDENet
from pyro_ops.models.surrogate import Surrogate

MODELS: dict[str, type[Surrogate]] = {model.kind: model for model in (DeepONet, SDENet, SDEDeepONet)}

__all__ = ["MODELS", "Architecture", "DeepONet", "SDEDeepONet", "SDENet", "Surrogate"]
