"""Checks of the GPU's driver and libraries. With no GPU, a library is only looked for."""

import shlex
import sys
from dataclasses import asdict
from importlib import import_module
from importlib.util import find_spec

from yolo_edge.doctor import machine
from yolo_edge.doctor.findings import Attempt, Finding, Steps, installed_version, pip, reinstall
from yolo_edge.hardware.cuda_driver import NoGpuError, cuda_version, first_gpu
from yolo_edge.hardware.jetson import find_board
from yolo_edge.hardware.nvrtc import find_nvrtc
from yolo_edge.hardware.tensorrt_api import find_tensorrt
from yolo_edge.runtime import choice

_WITH_NVCC = "PATH=/usr/local/cuda/bin:$PATH"
_JETPACK = "sudo apt install nvidia-jetpack"


def cuda() -> Steps:
    yield Attempt("Starting CUDA", "Reboot. If it happens again, reinstall NVIDIA's driver.")
    try:
        gpu, (major, minor) = first_gpu(), cuda_version()
    except NoGpuError as fault:
        if choice.gpu_is_hidden():
            yield Finding("CUDA", "absent", "CUDA_VISIBLE_DEVICES hides any GPU.")
        elif choice.has_gpu_device() or find_board(machine.ROOT):
            yield Finding("CUDA", "problem", f"It does not start: {fault}.", choice.START_CUDA)
        elif choice.has_nvidia_card():
            summary = f"There is an NVIDIA card, but {fault}."
            yield Finding("CUDA", "warning", summary, choice.INSTALL_DRIVER)
        else:
            yield Finding("CUDA", "absent", "No NVIDIA GPU, so models run on the CPU.")
        return
    yield Finding("CUDA", "ok", f"{major}.{minor} on {gpu}", facts=asdict(gpu))


def tensorrt(has_gpu: bool) -> Steps:
    if not has_gpu and not (find_spec("tensorrt") or find_spec("tensorrt_rtx")):
        yield Finding("TensorRT", "absent", "Not installed.")
        return
    if find_board(machine.ROOT):
        install = system_packages_fix("tensorrt") or _JETPACK
        # A wheel of TensorRT hides JetPack's own, and is not made for the board.
        wheels = [f"tensorrt{kind}" for kind in ("", "-cu12", "-cu13")]
        mend = f"{pip('uninstall', '-y', *wheels)} && {_JETPACK}"
    else:
        is_rtx = find_spec("tensorrt_rtx") and not find_spec("tensorrt")
        name = "tensorrt-rtx" if is_rtx else "tensorrt"
        name += f"-cu{cuda_version()[0]}" if has_gpu else ""
        install, mend = pip("install", name), pip("install", "--force-reinstall", name)
    yield Attempt("Importing TensorRT", mend)
    if trt := find_tensorrt():
        summary = f"{trt.__version__} ({trt.__name__})"
        yield Finding(
            "TensorRT", "ok", summary, facts={"file": trt.__spec__ and trt.__spec__.origin}
        )
    else:
        yield Finding("TensorRT", "problem" if has_gpu else "absent", "Not installed.", install)


def system_packages_fix(package: str) -> str | None:
    """The command that shows this environment a package that apt has already installed."""
    if not any(machine.ROOT.glob(f"usr/lib/python3*/dist-packages/{package}")):
        return None
    make = "/usr/bin/python3 -m venv --system-site-packages"
    if sys.base_prefix != "/usr":  # apt's packages are compiled for the system's Python alone
        return f"{make} ~/yolo-edge-env  # then install yolo-edge there"
    return f"{make} {shlex.quote(sys.prefix)}" if sys.prefix != sys.base_prefix else None


def pycuda(has_gpu: bool) -> Steps:
    if not has_gpu:
        yield _unused("pycuda")
        return
    if not find_spec("pycuda"):
        yield Finding(
            "pycuda", "problem", "Not installed.", f"{_WITH_NVCC} {pip('install', 'pycuda')}"
        )
        return
    # It is compiled as it installs, against the CUDA of that day.
    yield Attempt("Starting pycuda", f"{_WITH_NVCC} {reinstall('pycuda')}")
    driver = import_module("pycuda.driver")
    driver.init()
    built_for = "{}.{}".format(*driver.get_version())
    yield Finding("pycuda", "ok", f"{installed_version('pycuda')}, built for CUDA {built_for}")


def cuda_bindings(has_gpu: bool) -> Steps:
    if not has_gpu:
        yield _unused("cuda-bindings")
        return
    major = cuda_version()[0]
    install = pip("install", f"cuda-bindings=={major}.*")
    version = installed_version("cuda-bindings")
    if version is None or int(version.partition(".")[0]) > major:
        summary = f"{version} is too new for CUDA {major}." if version else "Not installed."
        yield Finding("cuda-bindings", "problem", summary, install)
        return
    yield Attempt("Importing cuda-bindings", reinstall(f"cuda-bindings=={version}"))
    import_module("cuda.bindings.driver")
    whole = pip("install", f"cuda-bindings[all]=={major}.*")
    yield Attempt("Loading NVRTC", _JETPACK if find_board(machine.ROOT) else whole)
    nvrtc = find_nvrtc(cuda_version(), "sm_{}{}".format(*first_gpu().capability))
    yield Finding("cuda-bindings", "ok", f"{version}, with {nvrtc}")


def pytorch(has_gpu: bool) -> Steps:
    """Never a problem unless it is broken: only training and --backend torch need it."""
    version = installed_version("torch")
    if version is None:
        yield Finding("PyTorch", "absent", "Not installed. Only training needs it.")
    elif not has_gpu:
        yield Finding("PyTorch", "ok", f"{version}, for training on the CPU")
    else:
        fix = "To train on the GPU, install a PyTorch that is built for this machine's CUDA."
        yield Attempt("Importing torch", f"{fix} Otherwise: {pip('uninstall', 'torch')}")
        if import_module("torch").cuda.is_available():
            yield Finding("PyTorch", "ok", version)
        else:
            yield Finding("PyTorch", "warning", f"{version} cannot use the GPU.", fix)


def _unused(name: str) -> Finding:
    version = installed_version(name)
    return Finding(
        name, "absent", f"{version}, unused with no GPU." if version else "Not installed."
    )
