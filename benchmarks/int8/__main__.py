"""The figures in docs/int8.md. Each part prints a Markdown table.

python -m benchmarks.int8 target RECORDS.jsonl [MODEL]... [--tuned CHECKPOINT DATASET]...
python -m benchmarks.int8 fit RECORDS.jsonl
python -m benchmarks.int8 ablation|dla|scene|cost
"""

import json
import os
import resource
import subprocess
import sys
import tempfile
import time
from dataclasses import asdict, replace
from pathlib import Path

import click

from benchmarks.int8 import fitting
from benchmarks.int8.exams import DARKNET, FOREIGN, Exam, everyday_case, float_model, own_case
from tests.rigs.environment import DATA
from tests.rigs.networks import random_model
from yolo_edge.calibration.calibrate import Methods, calibrate
from yolo_edge.calibration.network import FloatNetwork
from yolo_edge.calibration.pictures import gather
from yolo_edge.calibration.placement import Placer
from yolo_edge.calibration.quantise import Int8Options, quantise
from yolo_edge.calibration.scores import ScoreRestorer
from yolo_edge.engines.dla import rewrite_for_dla
from yolo_edge.model.description import BuildOptions
from yolo_edge.support.errors import YoloEdgeError
from yolo_edge.train.qdq_tuning import fine_tuned

COLUMNS = ("Model", "In INT8", "Predicted range, %", "True loss, %", "Its 90% interval")
VARIANTS = {
    "All methods": Methods(),
    "No equalising": Methods(equalise=False),
    "No centring": Methods(centre=False),
    "Plain rounding": Methods(compensate=False),
    "No bias correction": Methods(correct_bias=False),
    "No score offset": Methods(restore_scores=False),
    "`--ranges minmax`": Methods("minmax"),
    "`--ranges percentile`": Methods("percentile"),
    "`--ranges entropy`": Methods("entropy"),
    "Min-max and nothing else": Methods("minmax", False, False, False, False, False),
}


def row(*cells):
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def heading(*titles):
    row(*titles)
    row(*("---" for _ in titles))


def span(ends):
    return "{:.1f} to {:.1f}".format(*ends)


def measured_export(name, model, pictures, exam, max_drop=None):
    """Prints a row of COLUMNS, and returns its record. A refused export has none."""
    try:
        result = quantise(model, pictures, Int8Options(max_drop, tuner=fine_tuned))
    except YoloEdgeError as error:
        row(name, f"refused: {error}", "", "", "")
        return None
    trial = result.trials[-1]
    loss, interval = exam.loss(result.model)
    row(name, f"{trial.int8_share:.0%}", span(result.loss_range), f"{loss:.1f}", span(interval))
    return {
        "model": name,
        "int8_share": trial.int8_share,
        "evidence": asdict(trial.accuracy.evidence),
        "range": result.loss_range,
        "loss": loss,
        "interval": interval,
    }


@click.group()
@click.pass_context
def main(context):
    os.environ["YOLO_EDGE_CACHE"] = context.with_resource(tempfile.TemporaryDirectory())


@main.command()
@click.argument("records", type=click.File("a"))
@click.argument("names", nargs=-1, type=click.Choice(DARKNET + FOREIGN))
@click.option("--tuned", nargs=2, multiple=True, type=Path, help="A checkpoint and its data set.")
@click.option("--other", is_flag=True, help="Calibrate on other, and fewer, images.")
@click.option("--max-drop", type=float, help="A high one gives `fit` graphs that lose more.")
def target(records, names, tuned, other, max_drop):
    """Exports with no labels. Each result is also appended to RECORDS, for `fit`."""
    names = names if names or tuned else DARKNET + FOREIGN
    cases = [(name, name, everyday_case(other)) for name in names]
    cases += [(path.parent.name, path, own_case(folder, other)) for path, folder in tuned]
    heading(*COLUMNS)
    for name, source, case in cases:
        model = float_model(source)
        exam = Exam(model, case.labelled)
        if record := measured_export(name, model, case.pictures(model), exam, max_drop):
            print(json.dumps(record), file=records, flush=True)


@main.command()
@click.argument("lines", metavar="RECORDS", type=click.File())
def fit(lines):
    """The constants for calibration/loss.py, and how often they hold for a model left out."""
    records = list(map(json.loads, lines))
    estimator, held = fitting.fit(records), fitting.holds_when_left_out(records)
    heading("Gain", "Spread", "Graphs", "Held when left out")
    row(estimator.gain, estimator.spread, len(held), sum(held))


@main.command()
def ablation():
    """The true loss in per cent, with every convolution in INT8 and no guard."""
    cells = {title: [] for title in VARIANTS}
    case = everyday_case()
    for name in DARKNET:
        model = float_model(name)
        exam, pictures = Exam(model, case.labelled), case.pictures(model)[:64]
        placer = Placer(FloatNetwork.read(model.proto))
        restorer = ScoreRestorer(model.proto, model.description, pictures)
        for title, methods in VARIANTS.items():
            proto = calibrate(placer, pictures, methods).to_proto(placer.eligible)
            if methods.restore_scores:
                restorer.restore(proto)
            loss, interval = exam.loss(replace(model, proto=proto))
            cells[title].append(f"{loss:.1f} ({span(interval)})")
    heading("Methods", *DARKNET)
    for title, texts in cells.items():
        row(title, *texts)


@main.command()
def dla():
    """The graph that models DLA's arithmetic, computed on the CPU."""
    case = everyday_case()
    heading(*COLUMNS)
    for name in DARKNET:
        model = rewrite_for_dla(replace(float_model(name), build=BuildOptions(dla_core=0)))
        measured_export(name, model, case.pictures(model), Exam(model, case.labelled))


@main.command()
def scene():
    """Calibrated on one fixed camera's video, and scored on everyday scenes."""
    model = float_model(DARKNET[0])
    pictures = gather(str(DATA / "video/people.mp4"), model.description.input)
    heading(*COLUMNS)
    measured_export(DARKNET[0], model, pictures, Exam(model, everyday_case().labelled))


@main.command()
def cost():
    """The command's time and peak memory. YOLOv3 has random weights, so any loss is accepted."""
    heading("Model", "Seconds", "Peak memory, GB")
    with tempfile.TemporaryDirectory() as scratch:
        # The peak is the most of any child so far, so the small model goes first.
        timed_export(DATA / "models/yolo-fastest-1.1-xl.weights", "-o", scratch)
        large = random_model((DATA / "cfg/yolov3.cfg").read_text(), (416, 416))
        weights = Path(scratch, "yolov3.weights")
        weights.write_bytes(large.weights.to_bytes(large.graph))
        weights.with_suffix(".cfg").write_text(large.cfg)
        timed_export(weights, "--size", "416", "--max-drop", "100", "-o", scratch)


def timed_export(model, *options):
    command = ["export", model, "--int8", "--calib", DATA / "coco/train2017", *options]
    start = time.perf_counter()
    subprocess.run([sys.executable, "-m", "yolo_edge", *command], check=True, stdout=2)
    peak = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * 1024
    row(model.stem, f"{time.perf_counter() - start:.0f}", f"{peak / 1e9:.1f}")


if __name__ == "__main__":
    main()
