"""Models to build, and Python processes that see one TensorRT."""

import os
from dataclasses import replace

import numpy as np
from onnx import helper

from tests.rigs.environment import ROOT, TOOLS, require
from tests.rigs.networks import random_model
from yolo_edge.calibration.calibrate import Methods, calibrate
from yolo_edge.calibration.network import FloatNetwork
from yolo_edge.calibration.pictures import Picture
from yolo_edge.calibration.placement import Placer
from yolo_edge.darknet.onnx_writer import write_onnx
from yolo_edge.engines.dla import fallback_nodes
from yolo_edge.images.frames import Frame
from yolo_edge.model.description import BuildOptions
from yolo_edge.model.onnx_model import INPUT_NAME
from yolo_edge.runtime.reference import cpu_session


def conv(filters=16, size=3, activation="leaky", stride=1):
    return (
        f"[convolutional]\nfilters={filters}\nsize={size}\nstride={stride}\npad=1\n"
        f"activation={activation}\n"
    )


def network(*sections, side=16, **build):
    """The sections, then a head."""
    head = conv(6, 1, "linear") + "[yolo]\nmask=0\nanchors=4,4\nclasses=1\nnum=1\n"
    cfg = f"[net]\nwidth={side}\nheight={side}\nchannels=3\n{''.join(sections)}{head}"
    return built_as(write_onnx(random_model(cfg)), **build)


def small(**build):
    """conv0, conv1, shortcut2, maxpool3, upsample4, route5, conv6, then the head conv7."""
    return network(
        conv(),
        conv(activation="swish"),
        "[shortcut]\nfrom=-2\n[maxpool]\nsize=2\nstride=2\n[upsample]\n[route]\nlayers=-1,0\n",
        conv(),
        **build,
    )


def built_as(model, **build):
    return replace(model, build=BuildOptions(**build))


def noise(model, count=2):
    spec = model.description.input
    return np.random.default_rng(0).random((count, 3, spec.height, spec.width), np.float32)


def quantised(model, leave=(), **build):
    """Every eligible convolution in INT8, but those in `leave`."""
    off_dla = fallback_nodes(model) if "dla_core" in build else None
    placer = Placer(FloatNetwork.read(model.proto), off_dla)
    images = (noise(model)[:, ::-1].transpose(0, 2, 3, 1) * 255).round().astype(np.uint8)
    pictures = [Picture.of("noise", Frame((image,)), model.description.input) for image in images]
    calibrated = calibrate(placer, pictures, Methods())
    proto = calibrated.to_proto([name for name in placer.eligible if name not in leave])
    return built_as(replace(model, proto=proto), precision="int8", **build)


def heads(proto, images):
    kind = helper.tensor_dtype_to_np_dtype(proto.graph.input[0].type.tensor_type.elem_type)
    outputs = cpu_session(proto).run(None, {INPUT_NAME: images.astype(kind)})
    return np.concatenate([output.ravel() for output in outputs]).astype(np.float32)


def tensorrt_folder(version):
    folder = TOOLS / "tensorrt" / version
    require(folder.is_dir(), f"TensorRT {version}, which .ci/setup/tensorrt.sh installs")
    return folder


def environment(*folders):
    """With no GPU, even on a machine that has one."""
    path = os.pathsep.join(map(str, (*folders, ROOT)))
    return os.environ | {"PYTHONPATH": path, "CUDA_VISIBLE_DEVICES": ""}
