"""VTK in a process of its own.

A damaged file can crash VTK's readers, and they report through one global window, which prints to stderr.
In another process, neither can disturb the user's program, which may use VTK itself.

We depend on Kitware's `vtk` wheel and not on the smaller fork `cvista`, because VTK's makers have released it
since 2018, and for more platforms.
"""

import os
import pickle
import subprocess
import sys
import weakref
from contextlib import suppress
from pathlib import Path
from typing import Any, Self

from pyro_ops.errors import InputError


class VtkProcess:
    """It starts at the first call, which takes a moment, so a file for each run shares one."""

    def __init__(self) -> None:
        self._child: subprocess.Popen[bytes] | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        if self._child is not None:
            self._stop()
            self._child = None

    def call(self, task: str, *arguments: Any) -> Any:
        """Run one of the tasks in `worker`, and return or raise what it does."""
        try:
            if self._child is None:
                self._start()
            assert self._child and self._child.stdin
            with suppress(OSError):  # if the process has ended, the lack of an answer says so
                pickle.dump((task, arguments), self._child.stdin, pickle.HIGHEST_PROTOCOL)
                self._child.stdin.flush()
            return self._answer("VTK crashed on it, or ran out of memory")
        except BaseException:
            self.close()  # its memory may be corrupt, or an answer may be on its way
            raise

    def _start(self) -> None:
        # The child finds the packages that we do, but none in the folder of data that it may be run from.
        folders = [*filter(None, map(str, sys.path)), str(Path(__file__).parents[2])]
        self._child = subprocess.Popen(
            [sys.executable, "-P", "-m", "pyro_ops.meshes.worker"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            env=os.environ | {"PYTHONPATH": os.pathsep.join(folders), "OPENBLAS_NUM_THREADS": "1"},
        )
        self._stop = weakref.finalize(self, _stop, self._child)
        try:
            self._answer("its process ended")
        except Exception as error:
            raise InputError(
                f"meshes need VTK, which did not start ({error}); run `pip install --force-reinstall vtk`"
            ) from error

    def _answer(self, if_none: str) -> Any:
        assert self._child and self._child.stdout
        try:
            answer = pickle.load(self._child.stdout)
        except (EOFError, pickle.UnpicklingError):
            raise RuntimeError(if_none) from None
        if isinstance(answer, Exception):
            raise answer
        return answer


def _stop(child: "subprocess.Popen[bytes]") -> None:
    child.kill()
    with suppress(OSError), child:  # which closes its pipes and waits for it
        pass
