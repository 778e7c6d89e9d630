"""An export's folder: writing it, and reading what an earlier export left there."""

from pathlib import Path

import msgspec
from msgspec import structs

from yolo_edge.export.page import is_our_page, pairs_in, render_page
from yolo_edge.export.pairs import ImagePair
from yolo_edge.export.report import ExportReport
from yolo_edge.model.onnx_model import MODEL_FILE, OnnxModel
from yolo_edge.support.errors import YoloEdgeError
from yolo_edge.support.files import read_text, require_local, write_together
from yolo_edge.support.stored import decode

JSON_FILE = "report.json"
PAGE_FILE = "report.html"
_MAX_REPORT_BYTES = 64 << 20


def require_replaceable(folder: Path) -> None:
    """Refuses a folder in which an export would overwrite anything but an earlier export.

    Exports are copied between machines, so their files are known by their content.
    """
    require_local(folder)
    if folder.exists() and not folder.is_dir():
        raise YoloEdgeError(f"{folder} is a file, and an export is a folder. Choose another -o.")
    readers = {MODEL_FILE: OnnxModel.load, JSON_FILE: _read_report, PAGE_FILE: _read_page}
    for name, read in readers.items():
        if not (path := folder / name).exists():
            continue
        try:
            read(path)
        except YoloEdgeError as error:
            raise YoloEdgeError(
                f"{path} is not from an export that this one may replace. Choose another -o."
            ) from error


def earlier_report(path: Path, model: OnnxModel) -> tuple[ExportReport | None, list[ImagePair]]:
    """The report and the page's images that lie beside an exported model, if they are its own."""
    try:
        report = _read_report(path.with_name(JSON_FILE))
    except (YoloEdgeError, OSError):
        return None, []
    # An export of version 0.2.0 loads with a fixed size, which its report does not state.
    spec = structs.replace(report.input, fixed=model.description.input.fixed)
    if (spec, report.build) != (model.description.input, model.build):
        return None, []
    try:
        return report, pairs_in(_read_page(path.with_name(PAGE_FILE)))
    except (YoloEdgeError, OSError):
        return report, []


def save(folder: Path, model: OnnxModel, report: ExportReport, pairs: list[ImagePair]) -> None:
    contents = {
        MODEL_FILE: model.to_bytes(),
        JSON_FILE: msgspec.json.format(msgspec.json.encode(report)),
        PAGE_FILE: render_page(report, pairs, model.calibrated_on).encode(),
    }
    write_together(folder, contents)


def _read_report(path: Path) -> ExportReport:
    return decode(read_text(path, _MAX_REPORT_BYTES), ExportReport, path)


def _read_page(path: Path) -> str:
    if not is_our_page(page := read_text(path, _MAX_REPORT_BYTES)):
        raise YoloEdgeError(f"{path} is not an export's report.")
    return page
