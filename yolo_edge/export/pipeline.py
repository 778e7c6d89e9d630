"""The steps of an export, in order."""

import logging
import os
from dataclasses import replace
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import onnx
import onnxsim
from msgspec import structs

from yolo_edge.calibration.calibrate import Methods
from yolo_edge.calibration.half import guard_fp16
from yolo_edge.calibration.holdout import Labels
from yolo_edge.calibration.network import FloatNetwork
from yolo_edge.calibration.overflow import extreme_pictures, overflowing_nodes
from yolo_edge.calibration.pictures import Picture, gather
from yolo_edge.calibration.quantise import Int8Options, enough_to_quantise, quantise
from yolo_edge.calibration.variety import calibrated_looks
from yolo_edge.datasets import Dataset, load_dataset, usable_samples
from yolo_edge.engines.dla import fallback_nodes, rewrite_for_dla
from yolo_edge.engines.engine import can_build, ensure_engine
from yolo_edge.export.checks import check_against_pytorch, check_engine
from yolo_edge.export.classes import keep_classes
from yolo_edge.export.cpu_check import check_on_cpu
from yolo_edge.export.engine_report import EngineReport
from yolo_edge.export.folder import PAGE_FILE, earlier_report, require_replaceable, save
from yolo_edge.export.handover.folder import hand_over, require_possible, warn_of_outdated
from yolo_edge.export.int8_report import Int8Report
from yolo_edge.export.options import ExportOptions
from yolo_edge.export.pairs import ImagePair, most_different
from yolo_edge.export.report import BUILT_LATER, ExportReport
from yolo_edge.export.result import ExportResult
from yolo_edge.export.sizes import expected_frame_size, suggest_size
from yolo_edge.export.verdict import Verdict
from yolo_edge.loading.checkpoint import BEST_FILE
from yolo_edge.loading.foreign.cutting import box_arithmetic_nodes
from yolo_edge.loading.models import LoadedModel, find_model, load_model
from yolo_edge.model.description import BuildOptions
from yolo_edge.model.onnx_model import MODEL_FILE, OnnxModel
from yolo_edge.model.resizing import for_engine
from yolo_edge.runtime.gpu.verification import WrongEngineError
from yolo_edge.support.errors import NoDlaError, YoloEdgeError
from yolo_edge.support.files import new_run_folder, printable
from yolo_edge.support.secrets import redact

log = logging.getLogger(__name__)


def export_model(model: Path | None, options: ExportOptions) -> ExportResult:
    """An earlier export in the output folder stays whole until the new one is ready."""
    if options.output:
        require_replaceable(options.output)
    loaded = load_model(find_model(model, (BEST_FILE,)), options)
    if loaded.is_export:
        _refuse_damage(loaded)
    wanted = _with_build_options(loaded, options)
    _refuse_conflicts(loaded, wanted, options)
    if options.classes:
        wanted = keep_classes(wanted, options.classes)
    in_place = _changes_nothing(loaded, wanted) and not options.output
    if options.for_:
        require_possible(options.for_, wanted, loaded.path.parent if in_place else options.output)
    trained_on = wanted.description.trained_on
    dataset = load_dataset(options.data).for_models(trained_on) if options.data else None
    pictures = _gather_pictures(loaded, wanted, options, dataset)
    report, pairs = _first_report(loaded, wanted)
    if in_place:
        report.engine = _checked_engine(wanted, loaded.path.parent, pictures)
        _announce(report.conclude())
        log.info("%s", "\n".join(report.engine.summary()) if report.engine else BUILT_LATER)
        if options.for_:
            hand_over(options.for_, wanted, pictures, loaded.path.parent)
        return ExportResult(loaded.path.parent, loaded.path, report)

    wanted = _fitted_to_footage(wanted, pictures, report)
    float_model, quantised = wanted, None
    if loaded.onnx.build.precision != "int8":
        wanted = float_model = _checked_float_model(loaded, wanted, pictures, report)
        del loaded  # Its two copies of the weights matter on a small board.
        if wanted.build.precision == "int8":
            quantised = quantise(wanted, pictures, _int8_options(options, dataset))
            wanted = replace(quantised.model, calibrated_on=calibrated_looks(pictures))
            report.int8 = Int8Report.of(quantised, pictures, _held_out_source(options))
            pictures, pairs = quantised.holdout.pictures, most_different(quantised)
    report.build = wanted.build
    if wanted.build.dla_core is not None:
        report.dla_fallback = fallback_nodes(wanted)

    folder = options.output or new_run_folder("export")
    folder.mkdir(parents=True, exist_ok=True)
    try:
        report.engine = _checked_engine(wanted, folder, pictures)
        ran_on_gpu = report.engine is not None and report.engine.milliseconds is not None
        if quantised and not ran_on_gpu:
            report.cpu = check_on_cpu(float_model, quantised)
    except (YoloEdgeError, KeyboardInterrupt) as error:
        # Calibration takes minutes on a board, so its result is kept where it displaces nothing.
        if not (isinstance(error, WrongEngineError) or (folder / MODEL_FILE).exists()):
            report.conclude()
            save(folder, wanted, report, pairs)
            log.info("The model is saved. To build its engine, run: yolo-edge export %s", folder)
        raise
    verdict = report.conclude()
    save(folder, wanted, report, pairs)
    _announce(verdict)
    log.info("%s\nWrote %s and %s.", "\n".join(report.details()), folder / MODEL_FILE, PAGE_FILE)
    if options.for_:
        hand_over(options.for_, wanted, pictures, folder)
    warn_of_outdated(folder, options.for_)
    return ExportResult(folder, folder / MODEL_FILE, report)


def _announce(verdict: Verdict) -> None:
    level = logging.WARNING if verdict.level in ("caution", "alarm") else logging.INFO
    log.log(level, "%s", "\n".join(verdict.lines()))


def _held_out_source(options: ExportOptions) -> str:
    """Where INT8's check has its images from. Reports are passed on, so it shows no whole path."""
    if not (source := str(options.data or options.calib or "")):
        return "the training set"
    if os.path.exists(path := os.path.expanduser(source)):  # noqa: PTH110, PTH111
        return printable(Path(path).resolve().name)
    return printable(redact(source))


def _changes_nothing(loaded: LoadedModel, wanted: OnnxModel) -> bool:
    """Whether the model is an export that already has all of the options."""
    before = loaded.as_exported
    if before is None:
        return False
    return (before.description, before.build) == (wanted.description, wanted.build)


def _first_report(loaded: LoadedModel, wanted: OnnxModel) -> tuple[ExportReport, list[ImagePair]]:
    """A report that starts with what an earlier export found, as far as that still holds."""
    description = wanted.description
    report = ExportReport(printable(loaded.path.name), description.input, wanted.build)
    report.licence = description.licence
    if loaded.as_exported is None:
        return report, []
    earlier, pairs = earlier_report(loaded.path, loaded.as_exported)
    if earlier:
        report.source, report.int8 = earlier.source, earlier.int8
        report.pytorch_error = earlier.pytorch_error
        report.overflow_checked_on = earlier.overflow_checked_on
        report.is_transformer, report.fp16_drop = earlier.is_transformer, earlier.fp16_drop
        if report.int8 and not report.int8.size:
            report.int8.size = earlier.input.width, earlier.input.height
    return report, pairs


def _fitted_to_footage(
    model: OnnxModel, pictures: list[Picture], report: ExportReport
) -> OnnxModel:
    """Records the frames' size for the engine, or for a stretched model suggests a --size."""
    report.suggested_size = suggest_size(model.description, pictures)
    frame = expected_frame_size(model.description, pictures) if pictures else model.build.frame_size
    model = replace(model, build=structs.replace(model.build, frame_size=frame))
    own, fitted = model.description.input, for_engine(model).description.input
    if (fitted.width, fitted.height) != (own.width, own.height):
        report.engine_size = fitted.width, fitted.height
    return model


def _refuse_damage(loaded: LoadedModel) -> None:
    """Checks the whole graph. Loading checks only its shapes, and this export may not run it."""
    try:
        onnx.checker.check_model(loaded.onnx.proto)
    except onnx.checker.ValidationError as error:
        raise YoloEdgeError(
            f"{loaded.path} is damaged. Export again from the weights or the checkpoint.\n{error}"
        ) from error


def _with_build_options(loaded: LoadedModel, options: ExportOptions) -> OnnxModel:
    asked: dict[str, Any] = {
        "precision": options.precision,
        "max_batch": options.batch,
        "dla_core": options.dla,
    }
    given = {name: value for name, value in asked.items() if value is not None}
    return replace(loaded.onnx, build=BuildOptions(**structs.asdict(loaded.onnx.build) | given))


def _refuse_conflicts(loaded: LoadedModel, wanted: OnnxModel, options: ExportOptions) -> None:
    before, after = loaded.onnx.build, wanted.build
    if reason := loaded.onnx.why_cpu_only():
        raise YoloEdgeError(f"{loaded.path} runs only on the CPU, and needs no export. {reason}")
    if wanted.keeps_box_arithmetic and (after.precision == "int8" or after.max_batch > 1):
        raise YoloEdgeError(
            f"The box arithmetic of {loaded.path} cannot be separated from its network, so it "
            "takes neither --int8 nor --batch. Export it with --fp16."
        )
    tunes_int8 = options.ranges is not None or options.max_drop is not None
    retargets = after.precision != "int8" or (before.dla_core is None) != (after.dla_core is None)
    if before.precision == "int8" and (tunes_int8 or retargets or options.classes):
        raise YoloEdgeError(
            f"{loaded.path} is already quantised. For these options, export again from the "
            "weights, the checkpoint or a float export."
        )
    if after.precision != "int8" and tunes_int8:
        raise YoloEdgeError("--max-drop and --ranges apply only with --int8.")
    if before.precision == "int8" and (options.calib or options.data):
        log.info("%s is already calibrated, so the images only check its engine.", loaded.path)


def _gather_pictures(
    loaded: LoadedModel, wanted: OnnxModel, options: ExportOptions, dataset: Dataset | None
) -> list[Picture]:
    spec = wanted.description.input
    quantises = wanted.build.precision == "int8" and loaded.onnx.build.precision != "int8"
    if options.calib and quantises and not dataset:
        return gather(options.calib, spec, partial(enough_to_quantise, wanted))
    if options.calib:
        return gather(options.calib, spec)
    if dataset:
        return gather([sample.image for sample in dataset.split("train")], spec)
    images = [image for image in loaded.images if image.is_file()]
    if not images and quantises:
        gone = (
            f"The training images, such as {loaded.images[0]}, are gone. " if loaded.images else ""
        )
        raise YoloEdgeError(
            f"{gone}INT8 needs images like those that the model will see. Pass --calib with a "
            "folder, a list file, a video or a data set, or --calib camera:0."
        )
    return gather(images, spec)


def _checked_float_model(
    loaded: LoadedModel, model: OnnxModel, pictures: list[Picture], report: ExportReport
) -> OnnxModel:
    """The graph as it will be stored, and the nodes of it that have to stay in FP32."""
    if loaded.source:
        model = replace(model, proto=onnxsim.simplify(model.proto)[0])
    if model.build.dla_core is not None:
        model = rewrite_for_dla(model)
    probes = pictures or extreme_pictures(model.description.input)
    if loaded.source and loaded.path.suffix.lower() == ".safetensors":
        report.pytorch_error = check_against_pytorch(model, loaded.source, probes[-1])
    # An earlier export may have seen images that this one has not, so its list stays, also in FP32.
    fp32_nodes = model.build.fp32_nodes
    if model.keeps_box_arithmetic:
        # Version 0.2.0 left these out of an FP32 export.
        fp32_nodes += box_arithmetic_nodes(model.proto)
    if model.build.precision != "fp32":
        report.overflow_checked_on = "the given images" if pictures else "extreme test patterns"
        fp32_nodes += overflowing_nodes(FloatNetwork.read(model.proto), probes)
    build = structs.replace(model.build, fp32_nodes=tuple(dict.fromkeys(fp32_nodes)))
    model = replace(model, build=build)
    if model.description.has_queries and build.precision != "fp32":
        model, report.fp16_drop = guard_fp16(model, pictures)
        report.is_transformer = True
    return model


def _int8_options(options: ExportOptions, dataset: Dataset | None) -> Int8Options:
    labels = None
    if dataset:
        # Without --calib the train split is calibrated on, so it must not be scored.
        split = dataset.scoring_split() if options.calib else "val"
        labels = Labels(usable_samples(dataset, split), dataset.names)
    methods = Methods(options.ranges or Methods.ranges)
    tuner = _fine_tuned if find_spec("torch") else None
    return Int8Options(options.max_drop, labels, methods, tuner)


def _fine_tuned(*arguments: Any) -> OnnxModel:
    """Imports PyTorch only for the few exports that need it."""
    from yolo_edge.train.qdq_tuning import fine_tuned

    return fine_tuned(*arguments)


def _checked_engine(model: OnnxModel, folder: Path, pictures: list[Picture]) -> EngineReport | None:
    try:
        return check_engine(model, ensure_engine(model, folder), pictures) if can_build() else None
    except NoDlaError as error:
        log.warning("%s", error)
        return None
