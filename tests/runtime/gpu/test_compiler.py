"""The real NVRTC and nvcc on the kernels. Neither needs a GPU."""

import re
import shutil
import subprocess
from importlib.util import find_spec

import pytest

from tests.rigs.doubles.driver import KERNELS
from tests.rigs.environment import TOOLS, require
from yolo_edge.support.errors import GpuError

ORIN_AND_THOR = ["sm_87", "sm_110"]
NAMES = ("preprocess", "preprocess_half", "decode", "suppress")


@pytest.fixture
def compiler(monkeypatch, tmp_path):
    require(find_spec("cuda"), ".ci/setup/cuda.sh")
    monkeypatch.setenv("YOLO_EDGE_CACHE", str(tmp_path))
    from yolo_edge.runtime.gpu import compiler

    return compiler


@pytest.mark.parametrize("architecture", ORIN_AND_THOR)
def test_nvrtc_needs_no_nvcc_and_no_headers(compiler, monkeypatch, architecture):
    monkeypatch.setenv("PATH", "")
    cubin = compiler.cubin_for(architecture)
    assert cubin.startswith(b"\x7fELF")
    assert all(f".text.{name}\0".encode() in cubin for name in NAMES)


@pytest.mark.parametrize("architecture", ORIN_AND_THOR)
def test_nvcc_finds_no_warning_and_no_spill(tmp_path, architecture):
    nvcc = shutil.which("nvcc") or shutil.which(TOOLS / "cuda/nvcc/nvidia/cu13/bin/nvcc")
    require(nvcc, "nvcc, which .ci/setup/cuda.sh installs")
    options = f"-std=c++17 --fmad=false -cubin -arch={architecture} -Werror=all-warnings -Xptxas=-v"
    command = [nvcc, *options.split(), KERNELS / "all.cu", "-o", tmp_path / "all.cubin"]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    assert result.returncode == 0, result.stderr
    assert re.findall(r"(\d+) bytes stack frame", result.stderr) == ["0"] * len(NAMES)


def test_the_cubin_is_cached_and_a_damaged_one_is_replaced(compiler, monkeypatch, tmp_path):
    cubin = compiler.cubin_for("sm_87")
    with monkeypatch.context() as patch:
        patch.delattr(compiler, "nvrtc")
        assert compiler.cubin_for("sm_87") == cubin
    (cached,) = (tmp_path / "kernels").iterdir()
    cached.write_bytes(cached.read_bytes()[:-100])
    assert len(compiler.cubin_for("sm_87")) == len(cubin)


def test_a_gpu_that_nvrtc_does_not_know_is_named(compiler):
    with pytest.raises(GpuError, match=r"sm_990.*upgrade CUDA.*gpu-architecture"):
        compiler.cubin_for("sm_990")
