"""Neural surrogates with error bars, in Pyro."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from pyro_ops.comparison import compare as compare
    from pyro_ops.data import Data as Data
    from pyro_ops.data import read_data as read_data
    from pyro_ops.data import records as records
    from pyro_ops.data import stream_data as stream_data
    from pyro_ops.data import transitions as transitions
    from pyro_ops.errors import FitError as FitError
    from pyro_ops.errors import InputError as InputError
    from pyro_ops.errors import ReliabilityWarning as ReliabilityWarning
    from pyro_ops.fitting import error_bars as error_bars
    from pyro_ops.fitting import fit as fit
    from pyro_ops.inference.result import Inference as Inference
    from pyro_ops.mcmc import nuts as nuts
    from pyro_ops.models import FNO as FNO
    from pyro_ops.models import Architecture as Architecture
    from pyro_ops.models import DeepONet as DeepONet
    from pyro_ops.models import KernelDeepONet as KernelDeepONet
    from pyro_ops.models import MultiFidelity as MultiFidelity
    from pyro_ops.models import NonlinearReadout as NonlinearReadout
    from pyro_ops.models import SDEDeepONet as SDEDeepONet
    from pyro_ops.models import SDENet as SDENet
    from pyro_ops.models import ShapeOperator as ShapeOperator
    from pyro_ops.models import StateSpace as StateSpace
    from pyro_ops.models import model_for as model_for
    from pyro_ops.networks.part import Part as Part
    from pyro_ops.objective import RenyiPriorELBO as RenyiPriorELBO
    from pyro_ops.physics import Residual as Residual
    from pyro_ops.posterior import Posterior as Posterior
    from pyro_ops.posterior import Prediction as Prediction
    from pyro_ops.posterior import load as load
    from pyro_ops.posterior.arviz import convergence as convergence
    from pyro_ops.report import write_report as write_report
    from pyro_ops.report.inference import write_inference as write_inference
    from pyro_ops.sweeping import sweep as sweep

# Names load on first use, because importing torch would cost `pyro-ops --help` seconds.
_HOMES = {
    "Data": "data",
    "read_data": "data",
    "records": "data",
    "stream_data": "data",
    "transitions": "data",
    "Architecture": "models",
    "Part": "networks.part",
    "DeepONet": "models",
    "FNO": "models",
    "model_for": "models",
    "KernelDeepONet": "models",
    "MultiFidelity": "models",
    "NonlinearReadout": "models",
    "SDEDeepONet": "models",
    "SDENet": "models",
    "StateSpace": "models",
    "ShapeOperator": "models",
    "FitError": "errors",
    "Inference": "inference.result",
    "InputError": "errors",
    "Posterior": "posterior",
    "Prediction": "posterior",
    "ReliabilityWarning": "errors",
    "Residual": "physics",
    "RenyiPriorELBO": "objective",
    "convergence": "posterior.arviz",
    "compare": "comparison",
    "error_bars": "fitting",
    "fit": "fitting",
    "nuts": "mcmc",
    "load": "posterior",
    "sweep": "sweeping",
    "write_inference": "report.inference",
    "write_report": "report",
}
_MODULES = ("data", "guides", "likelihoods", "plots", "problems")
__all__ = [*_HOMES, *_MODULES]


def __getattr__(name: str) -> Any:
    if name in _MODULES:
        return import_module(f"{__name__}.{name}")
    if name in _HOMES:
        return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted(__all__)
