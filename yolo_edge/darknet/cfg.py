"""The meaning of a cfg file: its sections as a layer graph with shapes."""

from collections.abc import Callable
from typing import get_args

from yolo_edge.darknet.layers import (
    IMAGE,
    Activation,
    AveragePool,
    Convolution,
    Dropout,
    Graph,
    Layer,
    MaxPool,
    Multiply,
    Route,
    Shape,
    Shortcut,
    Softmax,
    Upsample,
    Yolo,
)
from yolo_edge.darknet.memory import check_memory
from yolo_edge.darknet.sections import Section, read_sections
from yolo_edge.errors import YoloEdgeError
from yolo_edge.limits import (
    MAX_CLASSES,
    MAX_HEAD_ANCHORS,
    MAX_HEADS,
    MAX_LAYER_INPUTS,
    MAX_WINDOW,
    require_input_within,
)

# Keys that steer Darknet's training or drawing, and never change what a network computes.
_TRAINING_KEYS = frozenset(
    """
    atoms burnin_update clip cls_normalizer counters_per_class delta_normalizer dont_update
    dropblock dropblock_size dropblock_size_abs focal_loss ignore_thresh iou_loss iou_normalizer
    iou_thresh iou_thresh_kind jitter label_smooth_eps learning_rate max max_delta obj_normalizer
    objectness_smooth onlyforward random resize show_details stopbackward train_only_bn
    truth_thresh uc_normalizer
    """.split()  # noqa: SIM905
)
# Darknet features that we lack, with the value that turns each off.
_UNUSED_FEATURES = dict.fromkeys(
    """
    antialiasing assisted_excitation bin_output binary cbn coordconv dontload dontloadscales
    flipped maxpool_depth numload reverse rotate scale_wh spatial stretch stretch_sway sway xnor
    """.split(),  # noqa: SIM905
    0,
) | {"alpha": 1, "beta": 1, "scale": 1, "temperature": 1}


def parse_cfg(text: str, origin: str = "cfg", size: tuple[int, int] | None = None) -> Graph:
    """`size` is a (width, height) to use in place of the cfg's. Errors name `origin`."""
    sections = read_sections(text, origin)
    if len(sections) < 2 or sections[0].kind not in ("net", "network"):
        raise YoloEdgeError(f"{origin} is not a Darknet cfg: it needs [net] and then layers.")
    net = sections[0]
    net.require("channels", 3)
    width, height = size or (net.integer("width"), net.integer("height"))
    require_input_within(origin, width, height)
    graph = Graph(Shape(3, height, width), net.flag("letter_box"), ())
    for section in sections[1:]:
        graph = Graph(graph.input, graph.letterbox, (*graph.layers, _read_layer(section, graph)))
    check_memory(graph, origin)
    return graph


def _read_layer(section: Section, graph: Graph) -> Layer:
    if section.kind not in _READERS:
        raise section.error(f"the layer [{section.kind}] is not supported.")
    layer = _READERS[section.kind](section, graph)
    for key in section.unasked():
        if key in _UNUSED_FEATURES:
            section.require(key, _UNUSED_FEATURES[key])
        elif key not in _TRAINING_KEYS:
            raise section.error(f"the key {key} is not supported in [{section.kind}].", key)
    if min(layer.shape) < 1:
        raise section.error(f"the input is too small: nothing is left after [{section.kind}].")
    if any(i != IMAGE and isinstance(graph.layers[i], Yolo | Softmax) for i in layer.inputs):
        raise section.error("reading the output of [yolo] or [softmax] is not supported.")
    if any(i != IMAGE and graph.is_squashed_head(i) for i in layer.inputs):
        raise section.error("reading the input of a new_coords [yolo] is not supported.")
    return layer


def _previous(graph: Graph) -> tuple[int, Shape]:
    index = len(graph.layers) - 1
    return index, graph.shape_of(index)


def _references(section: Section, key: str, graph: Graph) -> tuple[int, ...]:
    here = len(graph.layers)
    indices = tuple(index + here if index < 0 else index for index in section.integers(key))
    if len(indices) > MAX_LAYER_INPUTS:
        raise section.error(f"{key} names more than the limit of {MAX_LAYER_INPUTS} layers.", key)
    if not all(0 <= index < here for index in indices):
        raise section.error(f"{key}={section.text(key)} must name layers before this one.", key)
    return indices


def _activation(section: Section, default: Activation) -> Activation:
    choices: tuple[Activation, ...] = get_args(Activation)
    return section.choice("activation", choices, default)


def _stride(section: Section) -> int:
    stride = section.bounded("stride", 1, MAX_WINDOW)
    section.require("stride_x", stride)
    section.require("stride_y", stride)
    return stride


def _slide(shape: Shape, channels: int, window: int, stride: int, padding: int) -> Shape:
    height, width = ((side + padding - window) // stride + 1 for side in shape[1:])
    return Shape(channels, height, width)


def _mismatch(section: Section, key: str, shapes: list[Shape]) -> YoloEdgeError:
    listed = " and ".join("x".join(map(str, shape)) for shape in shapes)
    return section.error(
        f"[{section.kind}] cannot combine shapes {listed}. "
        "The input's width and height usually have to be multiples of 32.",
        key,
    )


def _convolution(section: Section, graph: Graph) -> Layer:
    source, shape = _previous(graph)
    filters, size = section.integer("filters", 1), section.bounded("size", 1, MAX_WINDOW)
    groups, stride = section.integer("groups", 1), _stride(section)
    if shape.channels % groups or filters % groups:
        raise section.error(
            f"groups={groups} must divide both {shape.channels} inputs and {filters} filters.",
            "groups",
        )
    dilation = section.bounded("dilation", 1, MAX_WINDOW)
    dilation = dilation if size > 1 else 1
    padding = section.bounded("padding", 0, MAX_WINDOW, least=0)
    # Darknet dilates the padding too.
    padding = (size // 2 if section.flag("pad") else padding) * dilation
    return Convolution(
        inputs=(source,),
        shape=_slide(shape, filters, (size - 1) * dilation + 1, stride, 2 * padding),
        in_channels=shape.channels,
        size=size,
        stride=stride,
        padding=padding,
        groups=groups,
        dilation=dilation,
        batch_norm=section.flag("batch_normalize"),
        activation=_activation(section, "logistic"),
    )


def _shortcut(section: Section, graph: Graph) -> Layer:
    source, shape = _previous(graph)
    section.choice("weights_type", ("none",), "none")
    section.choice("weights_normalization", ("none",), "none")
    inputs = (source, *_references(section, "from", graph))
    shapes = [graph.shape_of(index) for index in inputs]
    if any(other[1:] != shape[1:] for other in shapes):
        raise _mismatch(section, "from", shapes)
    return Shortcut(inputs, shape, _activation(section, "linear"))


def _route(section: Section, graph: Graph) -> Layer:
    inputs = _references(section, "layers", graph)
    shapes = [graph.shape_of(index) for index in inputs]
    if any(shape[1:] != shapes[0][1:] for shape in shapes):
        raise _mismatch(section, "layers", shapes)
    groups, group_id = section.integer("groups", 1), section.integer("group_id", 0, least=0)
    if group_id >= groups or any(shape.channels % groups for shape in shapes):
        raise section.error("groups must divide the channels and exceed group_id.", "groups")
    channels = sum(shape.channels for shape in shapes) // groups
    return Route(inputs, shapes[0]._replace(channels=channels), groups, group_id)


def _maxpool(section: Section, graph: Graph) -> Layer:
    source, shape = _previous(graph)
    stride = _stride(section)
    size = section.bounded("size", stride, MAX_WINDOW)
    padding = section.integer("padding", size - 1, least=0)
    if padding - padding // 2 >= size:
        raise section.error(f"padding={padding} leaves windows with no pixel in them.", "padding")
    return MaxPool(
        (source,), _slide(shape, shape.channels, size, stride, padding), size, stride, padding
    )


def _upsample(section: Section, graph: Graph) -> Layer:
    source, (channels, height, width) = _previous(graph)
    stride = section.bounded("stride", 2, MAX_WINDOW)
    return Upsample((source,), Shape(channels, height * stride, width * stride), stride)


def _dropout(section: Section, graph: Graph) -> Layer:
    source, shape = _previous(graph)
    return Dropout((source,), shape, section.number("probability", 0.2))


def _avgpool(section: Section, graph: Graph) -> Layer:
    source, shape = _previous(graph)
    return AveragePool((source,), Shape(shape.channels, 1, 1))


def _multiply(section: Section, graph: Graph) -> Layer:
    source, factors = _previous(graph)
    section.integer("from", least=-len(graph.layers))
    (scaled,) = _references(section, "from", graph)
    shape = graph.shape_of(scaled)
    if section.kind == "sam":
        expected = shape
    elif section.flag("scale_wh"):
        expected = shape._replace(channels=1)
    else:
        expected = Shape(shape.channels, 1, 1)
    if factors != expected:
        raise _mismatch(section, "from", [factors, shape])
    return Multiply((source, scaled), shape, _activation(section, "linear"))


def _softmax(section: Section, graph: Graph) -> Layer:
    source, (channels, height, width) = _previous(graph)
    section.require("groups", 1)
    return Softmax((source,), Shape(channels * height * width, 1, 1))


def anchor_mask(section: Section) -> tuple[int, list[int]]:
    """How many anchors a [yolo] section lists, and which of them its head uses."""
    count = section.bounded("num", 1, MAX_HEADS * MAX_HEAD_ANCHORS)
    return count, section.integers("mask", ",".join(map(str, range(count))))


def _yolo(section: Section, graph: Graph) -> Layer:
    source, shape = _previous(graph)
    classes = section.bounded("classes", 20, MAX_CLASSES)
    count, mask = anchor_mask(section)
    sides = section.numbers("anchors")
    if len(sides) < 2 * count or min(sides) <= 0:
        raise section.error(f"num={count} needs {2 * count} positive anchor sides.", "anchors")
    if not all(0 <= index < count for index in mask):
        raise section.error(f"mask must pick from the num={count} anchors.", "mask")
    if shape.channels != len(mask) * (5 + classes):
        raise section.error(
            f"{len(mask)} anchors with classes={classes} need filters={len(mask) * (5 + classes)} "
            f"in the layer before, which has {shape.channels}.",
            "classes",
        )
    squared = section.flag("new_coords")
    before = graph.layers[source] if graph.layers else None
    if squared and not (isinstance(before, Convolution) and before.activation == "logistic"):
        raise section.error(
            "new_coords=1 needs activation=logistic in the convolution before it.", "new_coords"
        )
    kind = section.choice("nms_kind", ("default", "greedynms", "diounms"), "default")
    beta = section.number("beta_nms", 0.6)
    layer = Yolo(
        inputs=(source,),
        shape=shape,
        classes=classes,
        anchors=tuple((sides[2 * index], sides[2 * index + 1]) for index in mask),
        centre_gain=section.number("scale_x_y", 1.0),
        size_coding="squared" if squared else "exp",
        nms_kind="iou" if kind == "default" else "diou",
        nms_beta=beta if kind == "diounms" else 0.6,
    )
    if any(isinstance(other, Yolo) and other.classes != classes for other in graph.layers):
        raise section.error(f"classes={classes} differs from an earlier [yolo] layer.", "classes")
    return layer


_READERS: dict[str, Callable[[Section, Graph], Layer]] = {
    "convolutional": _convolution,
    "conv": _convolution,
    "shortcut": _shortcut,
    "route": _route,
    "maxpool": _maxpool,
    "max": _maxpool,
    "upsample": _upsample,
    "dropout": _dropout,
    "avgpool": _avgpool,
    "avg": _avgpool,
    "scale_channels": _multiply,
    "sam": _multiply,
    "softmax": _softmax,
    "soft": _softmax,
    "yolo": _yolo,
}
