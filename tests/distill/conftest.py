import pytest
import torch

from tests.distill import squares


@pytest.fixture(autouse=True)
def _one_thread(monkeypatch):
    """PyTorch's threads spin for each other, which is very slow on a loaded machine."""
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    torch.set_num_threads(1)


@pytest.fixture(scope="session")
def scene(tmp_path_factory):
    """A folder with teacher.onnx, start.safetensors and squares.mp4."""
    folder = tmp_path_factory.mktemp("squares")
    squares.teacher().save(folder / "teacher.onnx")
    squares.untrained_start().save(folder / "start.safetensors")
    squares.write_video(folder / "squares.mp4", squares.frames(80))
    return folder
