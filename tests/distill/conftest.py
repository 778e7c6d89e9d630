import pytest

from tests.distill import squares
from tests.train.conftest import _one_thread  # noqa: F401


@pytest.fixture(scope="session")
def scene(tmp_path_factory):
    """A folder with teacher.onnx, start.safetensors and squares.mp4."""
    folder = tmp_path_factory.mktemp("squares")
    squares.teacher().save(folder / "teacher.onnx")
    squares.untrained_start().save(folder / "start.safetensors")
    squares.write_video(folder / "squares.mp4", squares.frames(80))
    return folder
