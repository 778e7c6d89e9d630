"""The scripts for a real GPU, with stand-ins for the programs that need one."""

import json
import os
import subprocess
import sys
from importlib import import_module

import pytest
from msgspec import to_builtins

from tests.rigs.environment import ROOT, yolo_edge
from tests.rigs.kernel_cases import column, small_model
from yolo_edge.export.engine_report import EngineReport

# It notes each call, and fails those that hold $FAIL. Only the report's script really runs.
PYTHON = f"""#!/usr/bin/env bash
(IFS='|'; echo "$*" >>"$CALLS")
[[ "$*" = *"$FAIL"* ]] && echo "it broke in $HOME/work" >&2 && exit 1
case "$*" in
*jetson_report*) exec {sys.executable} "$@" ;;
*"yolo_edge export"*)
    mkdir "${{@: -1}}" && touch "${{@: -1}}"/{{unfitted.engine,model.onnx}}
    [[ "${{@: -1}}" != */int8 ]] || echo "$INT8_REPORT" >"${{@: -1}}/report.json" ;;
*benchmarks.streams*) echo "figures of $2" ;;
*"yolo_edge bench"*) touch -d 2020-1-1 "$4/built.engine"; touch "$4/batch.engine"; cat "$BENCH" ;;
*num_DLA_cores*) echo "$DLA_CORES" ;;
*pytest*) printf '...\\n3 passed\\n' ;;
esac
"""
TRTEXEC = """#!/usr/bin/env bash
[[ -f ${1#--loadEngine=} && $1 = */built.engine ]] || exit 1
[[ $1 = *dla-* ]] && [ "$2" != --useDLACore=0 ] && exit 1
echo "[I] Latency: min = 9 ms, max = 9 ms, mean = 9 ms, median = 9 ms"
echo "[I] GPU Compute Time: min = 1 ms, max = 4 ms, mean = 2 ms, median = 1.2345 ms"
echo "[I] GPU Compute Time: the GPU latency to execute the kernels for a query."
"""
SANITIZER = '#!/usr/bin/env bash\nwhile [ "$1" != --tool ]; do shift; done\nexec "${@:3}"\n'


@pytest.fixture
def run(tmp_path):
    for name, text in (("python", PYTHON), ("trtexec", TRTEXEC), ("compute-sanitizer", SANITIZER)):
        (tmp_path / name).write_text(text)
        (tmp_path / name).chmod(0o755)

    def script(path, *arguments, **settings):
        settings = {"FAIL": "no such call", "CALLS": tmp_path / "calls"} | settings
        settings |= {"PYTHON": tmp_path / "python", "PATH": f"{tmp_path}:{os.environ['PATH']}"}
        command, environment = [ROOT / path, *arguments], os.environ | settings
        result = subprocess.run(
            command, cwd=tmp_path, env=environment, capture_output=True, text=True, check=False
        )
        return result, [line.split("|") for line in (tmp_path / "calls").read_text().splitlines()]

    return script


@pytest.fixture(scope="module")
def bench_json(tmp_path_factory):
    """The real command's output, so that the report is held to its format."""
    folder = tmp_path_factory.mktemp("bench")
    small_model().save(folder / "model.onnx")
    quick = ("--seconds", "0.01", "--streams", "1", "--frame-size", "64x48")
    result = yolo_edge("bench", folder, "--backend", "cpu", "--json", *quick)
    assert result.returncode == 0, result.stderr
    (folder / "bench.json").write_text(result.stdout)
    return folder / "bench.json"


def test_the_report_of_a_board_with_dla(run, tmp_path, bench_json):
    (images := tmp_path / "my photographs").mkdir()
    settings = {"BENCH": bench_json, "DLA_CORES": "2", "DATA": images}
    engine = EngineReport("int8.engine", milliseconds=1.5, checked_batches=[1])
    int8 = {"engine": to_builtins(engine), "int8": {"loss_range": [0.2, 1.9]}}
    settings["INT8_REPORT"] = json.dumps(int8)
    result, calls = run("benchmarks/jetson.sh", "yolov4-tiny", images, "a run", **settings)
    assert (result.returncode, result.stdout) == (0, "a run/report.md\n"), result.stderr
    report = (tmp_path / "a run/report.md").read_text()
    assert column(report, "precision") == [
        "fp32",
        "fp16",
        "int8",
        "int8-batch4",
        "dla-fp16",
        "dla-int8",
    ]
    assert column(report, "trtexec, ms") == ["1.23"] * 3 + ["-"] + ["1.23"] * 2
    assert (column(report, "ms")[2], column(report, "predicted")) == ("1.50", ["0.2 to 1.9"])
    assert all(f"figures of benchmarks.streams.{n}" in report for n in ("host_cost", "overlap"))
    for heading in ("our network, ms", "frame to boxes p50, ms", "most FPS"):
        assert min(map(float, column(report, heading))) >= 0
    assert "3 passed" in report
    ours = [call[2:] for call in calls if call[:2] == ["-m", "yolo_edge"]]
    assert len(ours) == 13
    for name, *arguments in ours:
        import_module(f"yolo_edge.cli.commands.{name}").command.make_context(name, arguments)


def test_a_failed_step_is_reported_and_the_rest_still_run(run, tmp_path, bench_json):
    settings = {"BENCH": bench_json, "DLA_CORES": "0", "FAIL": "--int8"}
    result, _ = run("benchmarks/jetson.sh", "yolov4-tiny", ".", "run", **settings)
    assert result.returncode == 1
    report = (tmp_path / "run/report.md").read_text()
    assert column(report, "trtexec, ms") == ["1.23", "1.23", "-", "-"]
    assert column(report, "precision")[-1] == "fp16-batch4"
    assert "Failed: int8.export\n\n```\nit broke in ~/work" in report
    assert "no DLA" in report
    assert run("benchmarks/jetson.sh", "yolov4-tiny", ".", "run")[0].returncode == 2
    assert (tmp_path / "run/report.md").read_text() == report


@pytest.mark.parametrize("failing", ["no such call", "benchmarks.gpu.speed"])
def test_the_gpu_check_runs_every_step_and_fails_if_one_does(run, tmp_path, failing):
    (tmp_path / "coco/train2017").mkdir(parents=True)
    result, calls = run("scripts/gpu-check.sh", FAIL=failing, YOLO_EDGE_TEST_DATA=tmp_path)
    assert len([call for call in calls if call[0] == "-m"]) == 9
    assert result.stdout.count(": passed") == 9 - result.returncode
    assert ("speed: FAILED" in result.stdout) == bool(result.returncode) == ("." in failing)


def test_the_gpu_check_says_what_it_skips(run, tmp_path):
    result, _ = run("scripts/gpu-check.sh", FAIL="find_spec", YOLO_EDGE_TEST_DATA=tmp_path)
    assert result.returncode == 0
    assert "cameras: skipped, as it needs gi" in result.stdout
    assert "engines: skipped, as it needs all of the tests' data" in result.stdout
