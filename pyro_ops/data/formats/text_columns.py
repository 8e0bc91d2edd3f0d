"""Columns of text: categories, dates, or a mistake, whose cause the message names."""

import re

import numpy as np

from pyro_ops.data.columns import Column, curves
from pyro_ops.data.formats.cells import number
from pyro_ops.errors import InputError

_DATE = re.compile(
    r"(\d{1,4}([-/.])(\d\d?|[A-Za-z]{3})\2\d{1,4}([ T]+\d+:\d.*)?|(\d\d?/\d\d? +)?\d\d?:\d\d:\d\d\S*)"
)
_ENERGYPLUS = "%m/%d %H:%M:%S"  # under the header Date/Time
_FAILED = re.compile(r"#.*|\W+|fail.*|err.*|crash.*|diverge.*|time.?out|.*#(ind|inf|qnan).*|-?nan\(.*", re.I)


def are_dates(values: np.ndarray) -> bool:
    return values.dtype.kind == "O" and all(map(_DATE.fullmatch, values))


def are_clock_times(values: np.ndarray) -> bool:
    return are_dates(values) and bool(re.match(r"\d+:", values[0]))


def hours(values: np.ndarray, name: str, date_format: str | None) -> np.ndarray:
    """Since the first row. Only ISO 8601 says by itself which number is the day and which the month."""
    import pandas as pd

    stated = _ENERGYPLUS if name == "Date/Time" and re.match(r"\d\d/\d\d ", values[0]) else "ISO8601"
    text = pd.Series(values, dtype=str)
    end_of_day = text.str.contains(" 24:00", regex=False)
    text = text.str.replace(" 24:00", " 00:00")
    times = pd.to_datetime(text, format=date_format or stated, errors="coerce", utc=True)
    if times.isna().any():
        raise InputError(
            f"{name} holds dates such as {values[times.isna().argmax()]!r}; give their form, as in "
            '--date-format "%d/%m/%Y %H:%M", or name the other columns, as in --outputs FILE:NAME'
        )
    elapsed = ((times - times[0]) / pd.Timedelta(hours=1) + 24 * end_of_day).to_numpy(float)
    elapsed = np.unwrap(elapsed, period=24) if are_clock_times(values) else elapsed  # past midnight
    return elapsed - elapsed[0]


def require_categories(values: np.ndarray, lines: list[int], where: str, decimal: str, headed: bool) -> None:
    """Refuse words among numbers, and numbers with something written beside them."""
    numbers = [number(cell, decimal) for cell in values]
    row = numbers.index(None) if None in numbers else 0
    cell = values[row]
    if re.match(r"\W*\d", cell) and len(curves([*map(Column, values)])) == 1:  # "5 mm" or "$3"
        fix = "write plain numbers, with any unit in the header; a category must start with a letter"
    elif any(value is not None and not np.isnan(value) for value in numbers):
        fix = "correct it, or remove the line if it is another header or a note"
        fix = f'if that means no result, pass --missing "{cell[:40]}"' if _FAILED.fullmatch(cell) else fix
    elif not headed and (values == values[0]).sum() == 1:
        fix = "pass --header if that line is a header, or --no-header if the words are categories"
    else:
        return
    raise InputError(f"line {lines[row]} has {cell[:40]!r} in {where}, which is not a plain number; {fix}")
