"""The folder that is handed over: the graph, its runtime's files, a sample and the licence."""

import logging
from hashlib import sha256
from importlib import import_module
from pathlib import Path

import msgspec

from yolo_edge.calibration.pictures import Picture
from yolo_edge.export.handover import TARGETS
from yolo_edge.export.handover.sample import ExpectedBox, chosen_sample, expected_boxes
from yolo_edge.export.handover.target import OtherRuntime
from yolo_edge.images.files import encode_image
from yolo_edge.model.onnx_model import MODEL_FILE, OnnxModel
from yolo_edge.model.resizing import for_engine
from yolo_edge.support.errors import YoloEdgeError
from yolo_edge.support.files import read_bytes, read_text, write_together
from yolo_edge.support.limits import MAX_WEIGHT_BYTES
from yolo_edge.support.stored import decode
from yolo_edge.support.thresholds import DEFAULT_IOU

log = logging.getLogger(__name__)

_SAMPLE_FILE, _EXPECTED_FILE, _LICENCE_FILE = "sample.png", "expected.json", "LICENSE.txt"
_CHECKING = f"""\
{_EXPECTED_FILE} lists the boxes that this runtime should find in {_SAMPLE_FILE}, in its pixels.
Expect differences of a few pixels, and of a few hundredths in the scores, or a tenth in INT8.
"""
_WARPING = """\
This model was made for one camera's view, and its input has that camera's shape. The graph enlarges
parts of the picture and maps the boxes back, so give it whole frames as they are.
"""


class ExpectedResults(msgspec.Struct):
    """`files` has the SHA-256 of the folder's other files, which tells if one has been edited."""

    picture: str
    conf: float
    iou: float
    detections: list[ExpectedBox]
    files: dict[str, str]
    version: int = 1


def require_possible(name: str, model: OnnxModel, export_folder: Path | None) -> None:
    """Raises, before any long work, what `hand_over` would."""
    if model.build.dla_core is not None:
        raise YoloEdgeError(
            f"A model for DLA needs yolo-edge's own engine builder, so --for {name} cannot take "
            "it. Export the weights again without --dla."
        )
    if export_folder:
        _require_unedited(export_folder / name)


def hand_over(name: str, model: OnnxModel, pictures: list[Picture], export_folder: Path) -> Path:
    """Writes the folder for the runtime `name` inside the export's, and gives its path."""
    require_possible(name, model, export_folder)
    target: OtherRuntime = import_module(f"{__package__}.{name}").TARGET
    model = for_engine(model)
    proto = target.graph_for(model)
    texts = target.finish(proto, model) | {_LICENCE_FILE: _licence(model)}
    if model.description.input.warp:
        texts["README.txt"] += f"\n{_WARPING}"
        # Only a picture of the camera's shape goes through the warp in both runtimes.
        pictures = [picture for picture in pictures if picture.place.mesh]
    texts["README.txt"] += f"\n{_CHECKING}"
    conf = model.description.threshold
    image = chosen_sample(model, pictures, conf)
    boxes = expected_boxes(proto, target, model, image, conf)

    contents = {file: text.encode() for file, text in texts.items()}
    contents[MODEL_FILE] = proto.SerializeToString(deterministic=True)
    contents[_SAMPLE_FILE] = encode_image(image, Path(_SAMPLE_FILE).suffix)
    digests = {file: sha256(content).hexdigest() for file, content in contents.items()}
    expected = ExpectedResults(_SAMPLE_FILE, conf, DEFAULT_IOU, boxes, digests)
    contents[_EXPECTED_FILE] = msgspec.json.format(msgspec.json.encode(expected))
    folder = export_folder / name
    folder.mkdir(exist_ok=True)
    _delete_outdated_engines(target, folder, contents[MODEL_FILE])
    write_together(folder, contents)

    log.info("Wrote %s for %s. Its README.txt says how to run it.", folder, target.title)
    if pictures:
        log.info("Its %s is one of your pictures. Look at it before you pass it on.", _SAMPLE_FILE)
    if not boxes:
        log.warning("The model finds nothing in the sample. Give --calib pictures of its objects.")
    return folder


def warn_of_outdated(export_folder: Path, renewed: str | None) -> None:
    """For an export that has just replaced an earlier one, and its folder for `renewed` alone."""
    for name in TARGETS:
        if name != renewed and (export_folder / name / MODEL_FILE).exists():
            log.warning(
                "%s still holds the earlier model. To renew it: yolo-edge export %s --for %s",
                *(export_folder / name, export_folder, name),
            )


def _delete_outdated_engines(target: OtherRuntime, folder: Path, new_model: bytes) -> None:
    engines = list(folder.glob(target.engines)) if target.engines else []
    earlier = folder / MODEL_FILE
    if not engines or (earlier.is_file() and read_bytes(earlier, MAX_WEIGHT_BYTES) == new_model):
        return
    for engine in engines:
        engine.unlink()
        log.info("Deleted %s, since %s would go on running the old model.", engine, target.title)


def _licence(model: OnnxModel) -> str:
    if licence := model.description.licence:
        return f"This model derives from weights whose licence is stated as:\n\n{licence}\n"
    return "The weights that this model derives from state no licence. Ask whoever made them.\n"


def _require_unedited(folder: Path) -> None:
    """People adjust the config where it lies. Files that they have added are left alone."""
    if not folder.exists() or (folder.is_dir() and not any(folder.iterdir())):
        return
    advice = "Move it away, or choose another -o."
    try:
        earlier = decode(
            read_text(folder / _EXPECTED_FILE), ExpectedResults, folder / _EXPECTED_FILE
        )
    except (YoloEdgeError, OSError) as error:
        raise YoloEdgeError(f"{folder} is not from an earlier export. {advice}") from error
    for path in filter(Path.is_file, folder.iterdir()):
        stated = earlier.files.get(path.name)
        if stated and sha256(read_bytes(path, MAX_WEIGHT_BYTES)).hexdigest() != stated:
            raise YoloEdgeError(f"{path} has been edited since it was exported. {advice}")
