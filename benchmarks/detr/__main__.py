"""A DETR's AP in float32, and with the rounding of FP16, all computed on the CPU.

python -m benchmarks.detr MODEL DATA [--size N] [--images N]
"""

import argparse
from dataclasses import replace
from pathlib import Path

from yolo_edge.calibration.half import with_fp16_rounding
from yolo_edge.calibration.inference import detect
from yolo_edge.calibration.pictures import Picture
from yolo_edge.datasets import load_dataset, usable_samples
from yolo_edge.datasets.dataset import spread
from yolo_edge.detections import SCORING_CONF
from yolo_edge.evaluation import score
from yolo_edge.loading.models import load_model
from yolo_edge.loading.options import ModelOptions
from yolo_edge.model.description import BuildOptions


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument("data", type=Path)
    parser.add_argument("--size", type=int)
    parser.add_argument("--images", type=int, default=500)
    given = parser.parse_args()
    size = (given.size, given.size) if given.size else None
    model = load_model(given.model, ModelOptions(size=size)).onnx
    description, dataset = model.description, load_dataset(given.data)
    samples = spread(usable_samples(dataset, "val"), given.images)
    pictures = [Picture.read(sample.image, description.input) for sample in samples]
    graphs = {
        "FP32": model.proto,
        "FP16, as built": with_fp16_rounding(model),
        "FP16 throughout": with_fp16_rounding(replace(model, build=BuildOptions())),
    }
    for name, proto in graphs.items():
        found = detect(proto, description, pictures, SCORING_CONF)
        ap = score(found, samples, description.names, dataset.names).ap
        print(f"{name:16} AP {ap:.4f}", flush=True)


if __name__ == "__main__":
    main()
