import pytest
import torch

from tests.train.samples import SMALL_CFG
from yolo_edge.demo.scenes import write_set


@pytest.fixture(autouse=True)
def _one_thread(monkeypatch):
    """PyTorch's threads spin for each other, which is very slow on a loaded machine."""
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    torch.set_num_threads(1)


@pytest.fixture(scope="session")
def shapes(tmp_path_factory):
    folder = tmp_path_factory.mktemp("shapes")
    write_set(folder, 80)
    return folder


@pytest.fixture(scope="session")
def small_cfg(tmp_path_factory):
    path = tmp_path_factory.mktemp("cfg") / "small.cfg"
    path.write_text(SMALL_CFG)
    return path
