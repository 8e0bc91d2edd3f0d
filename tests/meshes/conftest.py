import pytest

from pyro_ops.meshes.process import VtkProcess


@pytest.fixture(scope="session")
def _one_process():
    with VtkProcess() as process:
        yield process.call


@pytest.fixture(autouse=True)
def _in_a_folder_with_one_process(_one_process, tmp_path, monkeypatch):
    """Starting VTK anew for each reading would be most of these tests' time."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(VtkProcess, "call", staticmethod(_one_process))
