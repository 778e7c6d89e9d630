"""Bright squares that move over a dark scene, and a teacher that is built to find them."""

from dataclasses import replace

import av
import numpy as np
from msgspec import structs

from tests.rigs.networks import cfg, conv, random_model, section
from yolo_edge.darknet.onnx_writer import write_onnx
from yolo_edge.loading.checkpoint import Checkpoint
from yolo_edge.train.starting import untrained

SIZE, SIDE = (128, 96), 25
NAMES = ("square", "circle")


def _head(**options):
    logits = section("convolutional", filters=5 + len(NAMES), activation="linear", **options)
    return logits + section("yolo", anchors=f"{SIDE},{SIDE}", num=1, classes=len(NAMES))


def teacher(size=SIZE):
    """Its objectness is the brightness of a window as large as a square. It finds no circle."""
    model = random_model(cfg(_head(size=SIDE, stride=2, pad=1), size=128, letter_box=1), size)
    kernel, bias = model.weights.tensors["0.kernel"], model.weights.tensors["0.bias"]
    kernel[:] = 0
    kernel[4] = 30 / kernel[4].size
    bias[:] = 0, 0, 0, 0, -24, 9, -9
    return write_onnx(replace(model, description=structs.replace(model.description, names=NAMES)))


def untrained_start():
    layers = [conv(16, 3, stride=2), conv(16, 3, stride=2), conv(32, 3, stride=2), conv(32, 3)]
    return Checkpoint(untrained(cfg(*layers, _head(), size=128), "small", ("a", "b"), 0))


def frames(count, brightness=255):
    """One square in the upper half and one in the lower, each at a pace of its own."""
    background = np.random.default_rng(0).integers(0, 60, (12, 16, 3), np.uint8)
    for number in range(count):
        image = background.repeat(8, 0).repeat(8, 1)
        for top, pace in ((6, 3), (56, 7)):
            x, y = number * pace % (SIZE[0] - SIDE), top + number % 9
            image[y : y + SIDE, x : x + SIDE] = brightness
        yield image


def write_video(path, images):
    with av.open(path, "w") as video:
        stream = video.add_stream("libx264", 10, {"crf": "10", "preset": "ultrafast"})
        stream.codec_context.width, stream.codec_context.height = SIZE
        for image in images:
            video.mux(stream.encode(av.VideoFrame.from_ndarray(image, "bgr24")))
        video.mux(stream.encode())
    return path
