"""The other end of `VtkProcess`: it answers each request on stdin until that closes."""

import os
import pickle
import sys
from contextlib import suppress
from typing import Any

from pyro_ops.errors import InputError


def serve() -> None:
    # Some readers print, which must not get mixed into the answers.
    answers = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)

    def answer(value: Any) -> None:
        pickle.dump(value, answers, pickle.HIGHEST_PROTOCOL)
        answers.flush()

    try:
        from pyro_ops.meshes import reading, writing
    except ImportError as error:
        return answer(ImportError(str(error)))
    answer(None)
    tasks: dict[str, Any] = {"last_step": reading.last_step, "history": reading.history, "vtu": writing.vtu}
    with suppress(EOFError):
        while True:
            task, arguments = pickle.load(sys.stdin.buffer)
            try:
                found = tasks[task](*arguments)
            except (InputError, MemoryError, OSError) as error:
                found = error
            except Exception as error:  # whose class the other process may not have
                found = RuntimeError(str(error))
            answer(found)


if __name__ == "__main__":
    serve()
