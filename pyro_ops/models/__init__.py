"""The Pyro models, by the names that the command line and model files use."""

from pyro_ops.models.architecture import Architecture
from pyro_ops.models.choice import MODELS, model_for
from pyro_ops.models.deeponet import DeepONet
from pyro_ops.models.fidelity import MultiFidelity
from pyro_ops.models.fno import FNO
from pyro_ops.models.kernel import KernelDeepONet
from pyro_ops.models.readout import NonlinearReadout
from pyro_ops.models.sdedeeponet import SDEDeepONet
from pyro_ops.models.sdenet import SDENet
from pyro_ops.models.shape import ShapeOperator
from pyro_ops.models.state_space import StateSpace
from pyro_ops.models.surrogate import Surrogate
from pyro_ops.models.trained import TrainedModule

__all__ = [
    "FNO",
    "MODELS",
    "Architecture",
    "DeepONet",
    "KernelDeepONet",
    "MultiFidelity",
    "NonlinearReadout",
    "SDEDeepONet",
    "SDENet",
    "ShapeOperator",
    "StateSpace",
    "Surrogate",
    "TrainedModule",
    "model_for",
]
