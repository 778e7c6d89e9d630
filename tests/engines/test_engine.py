"""Real builds with TensorRT-RTX, started as a user's script would start them."""

import fcntl
import json
import os
import pty
import signal
import struct
import subprocess
import sys
import termios
import time
from contextlib import suppress
from hashlib import sha256
from pathlib import Path

import pytest

from tests.engines.samples import built_as, environment, quantised, small, tensorrt_folder
from tests.rigs.environment import data
from tests.rigs.foreign import write
from yolo_edge.darknet.onnx_writer import write_onnx
from yolo_edge.engines.record import BuildNotes, is_intact, notes_on, targets_built
from yolo_edge.loading.darknet_files import load_darknet
from yolo_edge.loading.models import load_model
from yolo_edge.loading.options import ModelOptions
from yolo_edge.model.graph import producers

RTX_PLAN = b"vtrt"  # how TensorRT-RTX begins a plan

# It has no __main__ guard, on purpose.
SCRIPT = """
import logging, os, sys
from pathlib import Path
from yolo_edge.support.errors import EngineLoadError, YoloEdgeError
from yolo_edge.engines.engine import can_build, ensure_engine, load_engine
from yolo_edge.model.onnx_model import OnnxModel

logging.basicConfig(level=logging.INFO, format="%(message)s")
model, folder = OnnxModel.load(Path("model.onnx")), Path("export")

def refuse_once(engine, refusals=[EngineLoadError("It does not load.")]):
    if refusals:
        raise refusals.pop()
    return engine

try:
    {}
except YoloEdgeError as error:
    sys.exit(str(error))
except KeyboardInterrupt:
    sys.exit("interrupted")
"""
BUILD = "print(ensure_engine(model, folder))"
REBUILD = "load_engine(model, folder, refuse_once)"

# TensorRT-RTX, but with a step of the test's choice before each build.
SHIM = """
import hashlib, os, signal, time
from pathlib import Path
from tensorrt_rtx_bindings import *
from tensorrt_rtx_bindings import __version__

class Builder(Builder):
    def build_serialized_network(self, *arguments):
        Path(f"builder-{{os.getpid()}}").touch()
        {}
        return super().build_serialized_network(*arguments)
"""
# Like a real build, this is one long native call that never looks at Python's signals.
ENDLESS = "hashlib.pbkdf2_hmac('sha512', b'', b'', 2**31 - 1)"

DRIVER = """
#include <stdlib.h>
#include <string.h>
int cuInit(unsigned flags) { return 0; }
int cuDeviceGet(int *device, int ordinal) { *device = ordinal; return 0; }
int cuDeviceGetName(char *name, int size, int device) { strncpy(name, "Orin", size); return 0; }
int cuDeviceTotalMem_v2(size_t *bytes, int device) { *bytes = 7620ul << 20; return 0; }
int cuDeviceGetAttribute(int *value, int which, int device) {
    *value = which == 75 ? 8 : which == 76 ? 7 : which == 16 ? atoi(getenv("CORES")) : -1;
    return 0;
}
"""


class User:
    def __init__(self, home):
        self.home = home
        self.export = home / "export"
        self.export.mkdir()
        self.folders = [tensorrt_folder("rtx")]
        self.variables = {"YOLO_EDGE_CACHE": str(home / "cache")}
        self.started = []
        self.save(small())

    def save(self, model):
        model.save(self.home / "model.onnx")

    def add_module(self, name, text):
        (self.home / "shim").mkdir(exist_ok=True)
        (self.home / "shim" / f"{name}.py").write_text(text)
        self.folders.insert(0, self.home / "shim")

    def before_each_build(self, step):
        self.add_module("tensorrt_rtx", SHIM.format(step))

    def start(self, statement=BUILD, stderr=subprocess.PIPE):
        script = self.home / f"script{len(self.started)}.py"
        script.write_text(SCRIPT.format(statement))
        process = subprocess.Popen(
            [sys.executable, script],
            cwd=self.home,
            env=environment(*self.folders) | self.variables,
            stdout=subprocess.PIPE,
            stderr=stderr,
            text=True,
            start_new_session=True,
            # A shell's background job inherits an ignored SIGINT.
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
        )
        self.started.append(process)
        return process

    def succeed(self, statement=BUILD):
        process = self.start(statement)
        output, self.messages = process.communicate(timeout=120)
        assert process.returncode == 0, self.messages
        return output.strip()

    def fail(self, process=None):
        process = process or self.start()
        _, messages = process.communicate(timeout=120)
        assert process.returncode == 1
        assert "Traceback" not in messages
        return messages

    def builders(self):
        return [int(path.name.partition("-")[2]) for path in self.home.glob("builder-*")]

    def exported(self):
        return {path.name: path.read_bytes() for path in self.export.glob("*.engine")}


@pytest.fixture
def user(tmp_path):
    user = User(tmp_path)
    yield user
    for process in user.started:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.communicate()


def wait_for(condition):
    deadline = time.monotonic() + 60
    while not (result := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.05)
    return result


def has_ended(pid):
    with suppress(FileNotFoundError, ProcessLookupError):
        return Path(f"/proc/{pid}/stat").read_text().split()[2] == "Z"
    return True


def convolutions_in_int8(model):
    """As the graph intends them."""
    made_by = producers(model.proto.graph)
    convolutions = [node for node in model.proto.graph.node if node.op_type == "Conv"]
    return {node.name for node in convolutions if node.input[1] in made_by}


def compiled_in_int8(engine, model):
    """As the real compiler's log lists them."""
    names = {node.name for node in model.proto.graph.node if node.op_type == "Conv"}
    layers = [layer for layer in notes_on(engine).layers if layer.precision == "int8"]
    return names & {node for layer in layers if layer.role == "convolution" for node in layer.nodes}


def test_a_real_model_builds_in_every_precision(user):
    model = write_onnx(load_darknet(data("models/yolo-fastest-1.1.weights")))
    int8 = quantised(model)
    assert len(convolutions_in_int8(int8)) > 50
    variants = {
        "fp32": built_as(model, precision="fp32"),
        "fp16": model,
        "int8": int8,
        "fp16 batch": built_as(model, max_batch=4, fp32_nodes=("conv1", "leaky1")),
        "int8 batch": built_as(int8, precision="int8", max_batch=4, fp32_nodes=("conv1",)),
    }
    sizes = {}
    for name, variant in variants.items():
        user.save(variant)
        engine = user.home / user.succeed()
        assert engine.name.startswith(name[:4])
        assert "TensorRT:" not in user.messages
        # A plain plan, with no header of ours.
        assert engine.read_bytes().startswith(RTX_PLAN)
        assert notes_on(engine).layers
        assert compiled_in_int8(engine, variant) == convolutions_in_int8(variant)
        sizes[name] = engine.stat().st_size
    assert len(user.exported()) == len(variants)
    assert sizes["fp16"] < sizes["fp32"]


def test_another_tools_model_with_attention_builds_in_int8(user):
    write(user.home / "foreign.onnx", "11")
    model = quantised(load_model(user.home / "foreign.onnx", ModelOptions()).onnx, max_batch=2)
    assert {"Softmax", "QuantizeLinear"} <= {node.op_type for node in model.proto.graph.node}
    user.save(model)
    assert compiled_in_int8(user.home / user.succeed(), model) == convolutions_in_int8(model)


def test_with_no_gpu_export_says_that_int8_needs_more_kernels(user):
    user.save(quantised(small()))
    user.succeed("from yolo_edge.export import export; export('model.onnx', batch=2, output='out')")
    engine = json.loads((user.home / "out/report.json").read_text())["engine"]
    assert engine["milliseconds"] is None and engine["pointwise_layers"]
    counts = len(engine["layer_precisions"]), engine["fp16_layer_count"]
    assert "INT8 needs more kernels than FP16: {} against {}.".format(*counts) in user.messages


# While conv1 reads INT8, the build fails with the words of TensorRT 8.6.
NO_IMPLEMENTATION = """
        if "conv1.kernel.q" in [layer.name for layer in arguments[0]]:
            return self.logger.log(ILogger.ERROR, "Error Code 10: Internal Error (Could not find "
                "any implementation for node conv1.kernel + conv1.kernel.q + conv1 + PWN(swish1).)")
"""


def test_a_layer_with_no_int8_implementation_is_built_in_fp16(user):
    user.save(model := quantised(small()))
    user.before_each_build(NO_IMPLEMENTATION)
    engine = user.home / user.succeed()
    assert "for conv1. Building again with conv1 in FP16." in user.messages
    assert (len(user.builders()), notes_on(engine).fp16_fallback) == (2, ("conv1",))
    assert compiled_in_int8(engine, model) == convolutions_in_int8(model) - {"conv1"}


def test_an_engine_of_an_earlier_revision_is_not_used(user):
    earlier = user.succeed(f"sys.modules['yolo_edge.engines.engine']._REVISION = 1; {BUILD}")
    assert user.succeed() != earlier
    assert "from another version of yolo-edge" in user.messages


def test_a_record_of_version_1_still_guards_its_engine(tmp_path):
    (engine := tmp_path / "fp16-0.engine").write_bytes(b"plan")
    record = {"engine_sha256": sha256(b"plan").hexdigest(), "model_sha256": "m", "target": "Orin"}
    engine.with_suffix(".engine.json").write_text(json.dumps(record | {"version": 1}))
    assert is_intact(engine) and notes_on(engine) == BuildNotes()
    assert targets_built("m", [tmp_path]) == {"Orin"}
    engine.write_bytes(b"damaged")
    assert not is_intact(engine)


def test_an_engine_is_built_once_and_again_if_one_bit_of_it_changes(user):
    user.before_each_build("pass")
    first = user.succeed()
    assert user.succeed() == first
    assert (len(user.builders()), user.messages) == (1, "")
    plan = bytearray((user.home / first).read_bytes())
    plan[len(plan) // 2] ^= 1
    (user.home / first).write_bytes(plan)
    assert user.succeed() == first
    why, done = user.messages.splitlines()
    assert why.startswith(f"{first} is damaged") and done.startswith("Built")
    assert user.exported()[Path(first).name] != plan


@pytest.mark.parametrize("record", [None, b"\xff{", b'{"version": 3}'])
def test_an_engine_with_no_readable_record_is_kept_until_it_fails_to_load(user, record):
    user.before_each_build("pass")
    path = user.home / f"{user.succeed()}.json"
    path.unlink() if record is None else path.write_bytes(record)
    user.succeed()
    assert len(user.builders()) == 1
    user.succeed(REBUILD)
    assert user.messages.startswith("It does not load. Building") and len(user.builders()) == 2


def test_the_cache_stands_in_for_a_folder_and_saves_its_build(user):
    user.before_each_build("pass")
    cached = Path(user.succeed("print(ensure_engine(model, None))"))
    assert cached.parent == user.home / "cache" / "engines"
    user.succeed()
    assert user.exported() == {cached.name: cached.read_bytes()}
    (user.export / cached.name).write_text("damaged")
    user.succeed()
    assert user.exported() == {cached.name: cached.read_bytes()} and "damaged" in user.messages
    assert len(user.builders()) == 1


def test_a_read_only_folder_is_read_and_its_repair_is_cached(user):
    original = user.succeed()
    # Permissions would not stop root.
    read_only = "os.access = lambda path, *_, **__: path != folder; "
    before, between, after = user.succeed(f"{read_only}{BUILD}; print({REBUILD}); {BUILD}").split()
    assert before == original
    assert between == after == str(user.home / "cache" / "engines" / Path(original).name)


def test_another_tensorrt_gets_another_engine(user):
    first = user.succeed()
    user.add_module("tensorrt_rtx", SHIM.format("pass") + "__version__ = '1.8.0'")
    assert user.succeed() != first
    why, _ = user.messages.splitlines()
    assert "is for tensorrt_rtx 1.7" in why and "with tensorrt_rtx 1.8.0" in why


def test_gpus_of_one_name_are_told_apart(user):
    library = ["gcc", "-shared", "-fPIC", "-xc", "-", "-o", user.home / "libcuda.so.1"]
    subprocess.run(library, input=DRIVER, text=True, check=True)
    user.folders = [tensorrt_folder("10.3")]
    user.variables["LD_LIBRARY_PATH"] = str(user.home)
    show = (
        "import tensorrt; from yolo_edge.engines.target import find_target; "
        "target = find_target(tensorrt); print(can_build(), target.gpu, target.digest)"
    )
    seen = []
    for cores in ("8", "16"):
        user.variables["CORES"] = cores
        seen.append(user.succeed(show).rsplit(" ", 1))
    assert seen[0][0] == "True Orin (SM 8.7, 8 SMs, 8 GiB)"
    assert seen[0][1] != seen[1][1]
    # These bindings have no TensorRT behind them.
    assert "tensorrt 10.3.0 cannot start" in user.fail()


@pytest.mark.parametrize("earlier", ["absent", "damaged", "refused"])
def test_two_processes_build_once(user, earlier):
    if earlier != "absent":
        engine = user.home / user.succeed()
    if earlier == "damaged":
        engine.write_text("damaged")
    statement = f"print({REBUILD})" if earlier == "refused" else BUILD
    user.before_each_build("while not Path('go').exists(): time.sleep(0.05)")
    first = user.start(statement)
    wait_for(user.builders)
    second = user.start(statement)
    assert "Waiting for another process" in second.stderr.readline()
    (user.home / "go").touch()
    assert first.communicate(timeout=120)[0] == second.communicate(timeout=120)[0] != ""
    assert len(user.builders()) == 1


@pytest.mark.parametrize(
    ("victim", "number", "message"),
    [
        ("group", signal.SIGINT, "interrupted"),
        ("script", signal.SIGINT, "interrupted"),
        ("builder", signal.SIGINT, "interrupted"),
        ("builder", signal.SIGKILL, "ran out of memory"),
        ("script", signal.SIGKILL, None),
    ],
)
def test_a_stopped_build_leaves_no_process_and_no_change(user, victim, number, message):
    (user.export / "earlier.engine").write_text("good")
    user.before_each_build(ENDLESS)
    script = user.start()
    [builder] = wait_for(user.builders)
    os.kill({"group": -script.pid, "script": script.pid, "builder": builder}[victim], number)
    if message:
        assert message in user.fail(script)
    wait_for(lambda: has_ended(builder))
    assert user.exported() == {"earlier.engine": b"good"}


def test_a_crash_shows_its_last_words_and_keeps_the_engine(user):
    user.succeed()
    before = user.exported()
    user.before_each_build("os.write(1, b'assertion failed'); os.kill(os.getpid(), signal.SIGTERM)")
    assert "crashed (Terminated).\nassertion failed" in user.fail(user.start(REBUILD))
    assert user.exported() == before


def test_a_terminal_shows_progress(user):
    reader, terminal = pty.openpty()
    fcntl.ioctl(terminal, termios.TIOCSWINSZ, struct.pack("4H", 24, 80, 0, 0))
    user.before_each_build(ENDLESS)
    user.start(stderr=terminal)
    os.close(terminal)
    shown = b""
    while b"] Building engine" not in shown:
        shown += os.read(reader, 1024)
    os.close(reader)


def test_the_parsers_own_errors_are_shown(user):
    model = small()
    model.proto.graph.node[1].op_type = "Wobble"
    user.save(model)
    messages = user.fail()
    assert "cannot read the model" in messages
    assert "leaky0" in messages and "Wobble" in messages
    assert user.exported() == {}


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"fp32_nodes": ("conv1",)}, ["which DLA lacks: conv1", "finds no DLA here"]),
    ],
)
def test_dla_that_cannot_be_had(user, options, expected):
    user.save(small(dla_core=0, **options))
    messages = user.fail()
    assert all(part in messages for part in expected)


@pytest.mark.parametrize(("version", "lacking"), [(None, "TensorRT"), ("11", "an NVIDIA GPU")])
def test_a_machine_that_cannot_build(user, version, lacking):
    user.folders = [tensorrt_folder(version)] if version else []
    (user.home / "tensorrt").mkdir()  # A folder of that name is no install.
    assert f"needs {lacking}" in user.fail(user.start(f"assert not can_build(); {BUILD}"))


@pytest.mark.parametrize(
    ("module", "expected"),
    [
        ("raise ImportError('no libnvinfer.so.10')", "does not load: no libnvinfer.so.10"),
        ("", "tensorrt.py hides the real tensorrt"),
        ("Builder, __version__ = None, '8.5.2.2'", "8.5.2.2 is too old"),
    ],
)
def test_a_broken_install(user, module, expected):
    user.add_module("tensorrt", module)
    assert expected in user.fail()
