"""Prints what Ultralytics finds with each folder's model.onnx in its sample.png, as JSON."""

import json
import sys
from types import ModuleType, SimpleNamespace

from ultralytics import YOLO
from ultralytics.utils.nms import TorchNMS

# The published torchvision does not load beside a PyTorch for the CPU. Ultralytics wants only its
# NMS here, and has one of its own.
sys.modules["torchvision"] = ModuleType("torchvision")
sys.modules["torchvision"].ops = SimpleNamespace(nms=TorchNMS.nms)

results = []
for folder in sys.argv[1:]:
    (found,) = YOLO(f"{folder}/model.onnx").predict(f"{folder}/sample.png", iou=0.45, verbose=False)
    results.append([[*row[:5], found.names[int(row[5])]] for row in found.boxes.data.tolist()])
print(json.dumps(results))
