"""What the commands take and say for records in time."""

from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

import click

from pyro_ops.errors import InputError, few

if TYPE_CHECKING:
    from pyro_ops.data.histories import Records


def warm_up_option(default: str) -> Any:
    text = f"For records in time: the first N outputs set the state.  [default: {default}]"
    return click.option("--warm-up", metavar="N", type=click.IntRange(min=0), help=text)


def warm_up_keyword(posterior: Any, warm_up: int | None) -> dict[str, Any]:
    if warm_up is not None and posterior.model.kind != "state-space":
        raise InputError("--warm-up is for a model that was fitted with --records; leave it out")
    return {} if warm_up is None else {"warm_up": warm_up}


def record_lines(data: "Records") -> list[tuple[str, str]]:
    """How records were read, as labelled lines."""
    fewest, most = map(int, data.lengths.aminmax())
    time, *inputs = data.coord_columns
    lines = [("records", f"{len(data)}, of {f'{fewest:,} to ' * (fewest < most)}{most:,} samples")]
    lines.append(
        ("time", f"{time.label}, in steps of {data.step:.6g}" if data.step else "not given; even steps")
    )
    roles = {
        "inputs": (inputs, data.signals[~data.padding]),
        "parameters": (data.parameter_columns, data.parameters),
        "outputs": (data.output_columns, None if data.values is None else data.values.flatten(0, 1)),
    }
    for role, (columns, values) in roles.items():
        if columns and values is not None:
            seen = [own[~own.isnan()] for own in values.T]
            spans = [
                f"from {own.min():.6g} to {own.max():.6g}" if len(own) else "never observed" for own in seen
            ]
            lines.append(
                (role, few((f"{c.label[:24]} {span}" for c, span in zip(columns, spans, strict=True)), 12))
            )
    return lines


def identified(summary: dict[str, Any], table: Callable[[dict[str, Any]], str]) -> Iterator[str]:
    """What a state-space fit chose, and how it did."""
    chosen = summary["state_space"]
    units = f"{chosen['width']} hidden units" if chosen["width"] else "no hidden units, so it is linear"
    how = f"{len(chosen['trials'])} sizes were compared"
    if members := chosen.get("committee"):
        how = f"too little was held out to compare sizes, so it follows the median of {members} networks"
    yield f"The model has order {chosen['order']} and {units}; {how}."
    if "validation" in summary:
        parts = "records" if chosen["held_out"] == "records" else "blocks of time"
        yield f"At α = {summary['alpha']:.3g}, the free run on {chosen['blocks']} held-out {parts}:"
        yield table({name: value for name, value in summary["validation"].items() if name != "functions"})
        linear = few((f"{rmse:.3g} in {name}" for name, rmse in chosen["linear_rmse"].items()), 12)
        yield f"The best linear model has RMSE {linear}."
