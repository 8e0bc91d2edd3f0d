"""How a model asks to be trained."""

from dataclasses import dataclass

LARGEST_PRECONDITIONED_SIDE = 600  # of a matrix; a longer one costs more to rotate than it saves


@dataclass(frozen=True)
class Schedule:
    steps: int
    batch: int | None  # functions a step; None for all
    rate: float  # the peak learning rate
    point_batch: int | None = None
    particles: int = 1
    prior_weight: float = 1.0
    precondition: bool = True  # SOAP on the weight matrices; otherwise Adam throughout
    orthogonalise: bool = False  # Muon in place of SOAP, with a rate that falls in a straight line
    anneal: bool = True  # warm up, then decay to zero; otherwise a constant rate
    scale_rate: float | None = None  # for a mean-field guide's scales; `rate` if None
    monte_carlo: bool = False  # estimate the divergence even where it has a closed form
    plain_svi: bool = False  # train σ(a, y) with the mean, and leave it and the scales as training does
    checks: int = 40  # how often validation is scored, and a checkpoint can be written
    most_held_out: int = 200  # the cap on validation functions; calibration gets twice as many
    max_probed: int | None = None  # the most training functions that the curvature is measured on
    draws: int = 64  # the default for prediction
    front_loaded: bool = False  # in place of `anneal`: the peak rate at once, and a memory that grows
    level_rate: float = 0.03  # for the noise level, which must keep up with residuals that shrink fast


def default_schedule(steps: int, batch: int, point_batch: int | None = None) -> Schedule:
    """What suits a regression network under SOAP."""
    return Schedule(
        steps, batch, 1.5e-2, point_batch, checks=20, front_loaded=True, scale_rate=1e-3, level_rate=0.1
    )
