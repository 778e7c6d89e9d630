"""The real NVRTC and nvcc on the kernels. Neither needs a GPU."""

import re
import shutil
import subprocess
import sys
from importlib.util import find_spec

import pytest

from tests.rigs.doubles.driver import KERNELS
from tests.rigs.environment import TOOLS, require
from yolo_edge.hardware import nvrtc
from yolo_edge.runtime.gpu import compiler as compiler_module
from yolo_edge.support.errors import GpuError, YoloEdgeError

NVRTC_12 = TOOLS / "cuda/nvrtc-12.6"
ELF_ABI_VERSION = 8  # the byte of a cubin that holds it
ORIN_AND_THOR = ["sm_87", "sm_110"]
NAMES = ("preprocess", "preprocess_half", "decode", "suppress")


@pytest.fixture
def compiler(monkeypatch, tmp_path):
    require(find_spec("cuda"), ".ci/setup/cuda.sh")
    monkeypatch.setenv("YOLO_EDGE_CACHE", str(tmp_path))
    monkeypatch.setattr(compiler_module, "cuda_version", lambda: (13, 0))
    nvrtc.find_nvrtc.cache_clear()
    yield compiler_module
    nvrtc.find_nvrtc.cache_clear()


@pytest.fixture
def jetpack_6(compiler, monkeypatch):
    """A CUDA 12.6 driver, with NVRTC 12.6 installed beside 13."""
    require(NVRTC_12.is_dir(), "NVRTC 12.6, which .ci/setup/cuda.sh installs")
    monkeypatch.setattr(sys, "path", [*sys.path, str(NVRTC_12)])
    monkeypatch.setattr(compiler, "cuda_version", lambda: (12, 6))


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
        patch.delattr(nvrtc.Nvrtc, "compile")
        assert compiler.cubin_for("sm_87") == cubin
    (cached,) = (tmp_path / "kernels").iterdir()
    cached.write_bytes(cached.read_bytes()[:-100])
    assert len(compiler.cubin_for("sm_87")) == len(cubin)


def test_a_gpu_that_nvrtc_does_not_know_is_named(compiler):
    with pytest.raises(GpuError, match=r"sm_990.*upgrade CUDA.*gpu-architecture"):
        compiler.cubin_for("sm_990")


@pytest.mark.usefixtures("jetpack_6")
def test_a_cuda_12_driver_gets_nvrtc_12s_cubin_and_a_cuda_13_driver_does_not(compiler, monkeypatch):
    old = compiler.cubin_for("sm_87")
    assert all(f".text.{name}\0".encode() in old for name in NAMES)
    monkeypatch.setattr(compiler, "cuda_version", lambda: (13, 0))
    assert old[ELF_ABI_VERSION] < compiler.cubin_for("sm_87")[ELF_ABI_VERSION]
    monkeypatch.setattr(compiler, "cuda_version", lambda: (12, 6))
    assert compiler.cubin_for("sm_87") == old


@pytest.mark.usefixtures("jetpack_6")
@pytest.mark.parametrize(
    ("driver", "architecture", "chosen"),
    [((12, 2), "sm_87", (12, 6)), ((13, 2), "sm_87", (13, 0)), ((13, 0), "sm_72", (12, 6))],
)
def test_the_choice_of_nvrtc(driver, architecture, chosen):
    assert nvrtc.find_nvrtc(driver, architecture).version == chosen


@pytest.mark.usefixtures("compiler")
def test_nvrtc_13_alone_is_refused_under_a_cuda_12_driver(monkeypatch):
    # Another test may have loaded 12.6, which its bare name would then find.
    monkeypatch.setattr(nvrtc, "_LIBRARY", "libnvrtc.alt.so.{}")
    assert nvrtc.find_nvrtc((13, 0), "sm_87").version == (13, 0)
    with pytest.raises(YoloEdgeError, match=r"not found for this CUDA 12 driver.*\[all\]==12"):
        nvrtc.find_nvrtc((12, 6), "sm_87")
