"""The columns of a table that are not plain data: ids, remarks, and one run's coordinates."""

import re
from typing import NamedTuple

import numpy as np

from pyro_ops.data.formats.text_columns import are_clock_times, are_dates
from pyro_ops.data.labelled import ID_NAME, INDEX_NAME, as_ids, counts, doubt
from pyro_ops.errors import InputError
from pyro_ops.spreadsheet import unescaped

_NUMBER = r"[\s_.-]*(id|no\.?|num|number|index|label|#)"
_COUNTER = re.compile(rf"(eval|evaluation|trial|design[\s_]?point)({_NUMBER})?", re.I)
_NODE = re.compile(rf"(node|cell|element|point)({_NUMBER})?|nid", re.I)
_REMARK = re.compile(r"(.*[\s_])?(remark|note|comment|description)s?", re.I)
_SUMMARY = re.compile(r"(grand )?totals?|sum|mean|average", re.I)
_POSITION = re.compile(r"[xyz]|points[:_]\d|[xyz]-coordinate", re.I)
_TIME = re.compile(r"t|(?i:time|freq|frequency)")
_POLAR = re.compile(r"r|radius|theta|phi|(radial|axial)-coordinate", re.I)


class Labels(NamedTuple):
    listed: list[int]  # the columns that a range counts
    set_aside: dict[int, str]  # what each listed column holds that is read only if it is named
    ids: list[str]
    row_numbers: list[str]  # an index that has no name


def labels_of(by_column: list[np.ndarray], names: list[str | None], one_run: bool) -> Labels:
    """An id or an empty column is not listed. A counter, a remark or a date is listed, but set aside."""
    listed: list[int] = []
    aside: dict[int, str] = {}
    ids: list[str] = []
    row_numbers: list[str] = []
    for position, values in enumerate(by_column):
        name, kind = names[position] if position < len(names) else None, values.dtype.kind
        alone, leading = not listed and position == len(by_column) - 1, not (listed or ids)
        first, whole = leading and kind != "f", kind == "i" or (kind == "f" and bool(as_ids(values)))
        pattern = INDEX_NAME if first or (leading and not whole) else ID_NAME
        diameter = name == "ID" and not first and len(set(values)) < len(values)
        labels = name is not None and pattern.fullmatch(name) and not (alone or diameter)
        if labels and (own := as_ids(values, str(name))):
            if kind == "i" and str(name).lower() in ("", "unnamed: 0"):
                row_numbers = own
            else:
                ids = list(map(unescaped, own))
            continue
        empty = kind == "f" and np.isnan(values).all()
        if empty and not name and not (listed and len(names) == 1):
            continue
        listed.append(position)
        if name is None or alone:
            continue
        if whole and _counts_rows(name, values, leading, one_run):
            aside[position] = "row numbers" if one_run or not name else "run numbers"
            ids = ids or (as_ids(values) if name else [])
        elif _REMARK.fullmatch(name) and (kind == "O" or empty):
            aside[position] = "remarks"
        elif name == "interface" and names[0] == "eval_id":
            aside[position] = "Dakota's name for the solver"
        elif are_dates(values) and (not one_run or any(map(are_clock_times, by_column[position + 1 :][:1]))):
            aside[position] = "dates"
        elif whole and name and INDEX_NAME.fullmatch(name) and len(values) > 4 and counts(np.sort(values)):
            doubt(f"{name} is not the first column, so it is data; if it labels runs, name it run_id")
    if ids and _SUMMARY.fullmatch(ids[-1]):
        raise InputError(f"its last row, {ids[-1]}, summarises the others and is not a run; remove it")
    return Labels(listed or [0], aside, ids, row_numbers)


def _counts_rows(name: str, values: np.ndarray, leading: bool, one_run: bool) -> bool:
    if (_NODE if one_run else _COUNTER).fullmatch(name):
        return len(np.unique(values)) == len(values) and (leading or counts(np.sort(values)))
    return leading and bool(INDEX_NAME.fullmatch(name)) and len(np.unique(values)) == len(values)  # 0.0, 1.0


def coordinates(by_column: list[np.ndarray], names: dict[int, str]) -> list[int]:
    """Among the columns of one run, whose `names` are without their units."""
    places = [position for position, name in names.items() if _TIME.fullmatch(name)][:1]
    if places and _is_history(by_column[places[0]]):
        return places  # so x is a result
    places += [position for position, name in names.items() if _POSITION.fullmatch(name)][: len(names) - 1]
    polar = [position for position, name in names.items() if _POLAR.fullmatch(name)]
    if not places:
        return polar if 1 < len(polar) < len(names) and polar[0] == min(names) else []
    # A radius or an angle may be a result. It is a coordinate in `r z`, or if the others repeat without it.
    for position in polar[: len(names) - 1 - len(places)]:
        later = [names[place].lower() for place in places if place > position]
        distinct = len(set(zip(*(by_column[place] for place in places), strict=True)))
        if later == ["z"] or 2 * distinct <= len(by_column[0]):
            places.insert(len(places) - len(later), position)
    return places


def _is_history(times: np.ndarray) -> bool:
    """Whether there is a row for each time, apart from those that a restart wrote again."""
    distinct = len(set(times))
    return distinct == len(times) or (2 * distinct > len(times) > 4 * (times[1:] <= times[:-1]).sum())
