"""Reading records in time from users' files."""

from typing import Any

from pyro_ops.data.columns import Column
from pyro_ops.data.formats.entry import blaming
from pyro_ops.data.histories import TIME_NAME, Records, records, split_inputs
from pyro_ops.data.limits import require_size
from pyro_ops.data.naming import Roles
from pyro_ops.data.sources import Files
from pyro_ops.errors import InputError, flag

_OF_RECORDS = {"missing", "keep_outliers"}


def _stated_time(files: Files, given: Roles) -> tuple[str, ...]:
    """The name of DATA's own time, which is checked even if the user did not name it."""
    contents = {} if files.main is None else files.open(files.main)
    taken = {name.partition("[")[0].strip() for name in (*given.inputs, *given.outputs)}
    names = [name for name in contents if TIME_NAME.fullmatch(Column.headed(name).bare_name)]
    return tuple(name for name in names if {name, Column.headed(name).bare_name}.isdisjoint(taken))[:1]


def read_records(files: Files, given: Roles, need_outputs: bool, layout: dict[str, Any]) -> Records:
    for name in (name for name, value in layout.items() if value and name not in _OF_RECORDS):
        if name != "channels_last":
            raise InputError(f"{flag(name)} does not apply to --records; leave it out")
    time = given.coords or _stated_time(files, given)
    files.locate(given._replace(coords=time), need_outputs, False, False)
    with blaming(files.names):
        size = sum(array.entry.size for arrays in files.found.values() for array in arrays)
        require_size(size, files.options.max_gb)
    arrays = {role: files.arrays(role) for role in files.found}
    try:
        signals, parameters = split_inputs(arrays["inputs"] or {}, arrays["outputs"] or {})
        options = {name: value for name, value in layout.items() if name in _OF_RECORDS}
        return records(
            signals or None, arrays["outputs"], parameters or None, times=arrays["coords"], **options
        )
    except InputError as error:
        hint = f". {time[0]} is taken for the time; to name it, use --coords" if time != given.coords else ""
        raise InputError(f"{files.names}: {error}{hint * str(error).startswith(time[:1])}") from None
