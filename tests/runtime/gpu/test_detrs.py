"""Detection transformers through the kernels, on the doubles and on a real GPU."""

from dataclasses import replace

from msgspec import structs

from tests.rigs.environment import data
from tests.rigs.kernel_cases import assert_alike, on_cpu
from yolo_edge.detections import Thresholds
from yolo_edge.images.files import images_under, read_image
from yolo_edge.images.frames import Frame
from yolo_edge.loading.models import load_model
from yolo_edge.loading.options import ModelOptions


def test_deimv2_in_fp16_and_in_batches(open_backend):
    model = load_model(data("detr/deimv2_atto.onnx"), ModelOptions()).onnx
    model = replace(model, build=structs.replace(model.build, max_batch=2))
    frames = [Frame((read_image(path),)) for path in sorted(images_under(data("coco/val2017")))[:2]]
    thresholds = Thresholds(conf=0.15)
    with open_backend(model, thresholds) as backend:
        found = backend.detect(frames)
    for detections, expected in zip(found, on_cpu(model, thresholds, frames), strict=True):
        assert_alike(detections, expected, 0.03, 0.75)
