"""What every page shares: the templates, and figures held inside the file."""

import base64
import io
from importlib.metadata import version
from pathlib import Path
from typing import Any, Literal, NamedTuple

import jinja2
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from pyro_ops.atomic import replacing
from pyro_ops.console import digits_for

_DOTS_PER_INCH = 160


class Picture(NamedTuple):
    uri: str
    alt: str


class Finding(NamedTuple):
    """One line of a verdict."""

    grade: Literal["fail", "caution", "pass"]
    claim: str
    evidence: str


def panel(width: float = 4.8, height: float = 3.3) -> Axes:
    """Axes on a figure of their own, so that a narrow screen can stack them. Pyplot never hears of it."""
    return Figure(figsize=(width, height), layout="constrained").subplots()


def embedded(ax: Axes, alt: str) -> Picture:
    """The figure that `ax` is on. As a PNG, no text in it can become markup."""
    image = io.BytesIO()
    assert isinstance(ax.figure, Figure)
    ax.figure.savefig(image, format="png", dpi=_DOTS_PER_INCH, metadata={"Software": None})
    return Picture(f"data:image/png;base64,{base64.b64encode(image.getvalue()).decode()}", alt)


def number(value: Any) -> str:
    if value is None:
        return "n/a"
    if isinstance(value, float):
        return f"{value:,.0f}" if 1000 <= abs(value) < 1e6 else f"{value:.{digits_for(value, 3)}g}"
    return f"{value:,}" if type(value) is int else str(value)


def write_page(template: str, path: str | Path, **context: Any) -> None:
    """Fill one of `templates/`, with every value escaped."""
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("pyro_ops.report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["number"] = number
    page = environment.get_template(template).render(version=version("pyro-operators"), **context)
    with replacing(path) as draft:
        draft.write_text(page, encoding="utf-8", errors="replace")  # a file's name need not be Unicode
