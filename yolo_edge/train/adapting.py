"""Rewriting a cfg's ends for the task at hand. Layers keep their indices."""

from collections.abc import Sequence

from yolo_edge.darknet.architectures import section_text
from yolo_edge.darknet.cfg import parse_cfg
from yolo_edge.darknet.layers import AveragePool, Convolution, Graph, Yolo
from yolo_edge.darknet.layers.ends import anchor_mask
from yolo_edge.darknet.sections import Section, read_sections
from yolo_edge.support.errors import YoloEdgeError

Anchors = Sequence[Sequence[tuple[float, float]]]


def heads_of(graph: Graph) -> dict[int, Yolo]:
    """By layer index, the finest first."""
    heads = {i: layer for i, layer in enumerate(graph.layers) if isinstance(layer, Yolo)}
    return dict(sorted(heads.items(), key=lambda head: -head[1].shape.width))


def with_classes(cfg: str, origin: str, classes: int) -> str:
    """A detector's cfg with only the class count changed, and the filters that follow from it."""
    sections = read_sections(cfg, origin)
    for before, section in zip(sections, sections[1:], strict=False):  # noqa: RUF007
        if section.kind == "yolo":
            if before.kind not in Convolution.kinds:
                raise section.error("to be trained, [yolo] needs a convolution right before it.")
            _, mask = anchor_mask(section)
            _set(before, filters=len(mask) * (5 + classes))
            _set(section, classes=classes)
    return _text(sections)


def with_size(cfg: str, origin: str, width: int, height: int) -> str:
    net, *layers = read_sections(cfg, origin)
    _set(net, width=width, height=height)
    return _text([net, *layers])


def for_training(cfg: str, graph: Graph, anchors: Anchors, centre_gain: float) -> str:
    """`graph` is the cfg's at the size to train at, and `anchors` go with `heads_of(graph)`."""
    net, *layers = read_sections(cfg, "cfg")
    _set(net, width=graph.input.width, height=graph.input.height, letter_box=1)
    sides = [f"{round(side, 2):g}" for head in anchors for size in head for side in size]
    first = 0
    for (index, head), own in zip(heads_of(graph).items(), anchors, strict=True):
        _set(layers[index - 1], filters=len(own) * (5 + head.classes), activation="linear")
        mask = ",".join(map(str, range(first, first + len(own))))
        _set(layers[index], mask=mask, anchors=",".join(sides), num=len(sides) // 2)
        _set(layers[index], scale_x_y=centre_gain)
        for key in ("new_coords", "nms_kind", "beta_nms"):
            layers[index].options.pop(key, None)
        first += len(own)
    return _text([net, *layers])


def as_classifier(cfg: str, origin: str, classes: int, size: tuple[int, int]) -> str:
    """The backbone, then average pooling and a softmax over `classes`."""
    net, *layers = read_sections(cfg, origin)
    _set(net, width=size[0], height=size[1])
    backbone = _text([net, *layers[: backbone_length(parse_cfg(cfg, origin, size), origin)]])
    logits = section_text("convolutional", filters=classes, size=1, pad=1, activation="linear")
    return backbone + section_text("avgpool") + logits + section_text("softmax")


def backbone_length(graph: Graph, origin: str) -> int:
    """How many layers come before the first that depends on the classes, or its pooling."""
    ends = [i for i in range(graph.outputs[0] + 1) if isinstance(graph.layers[i], Convolution)]
    if len(ends) < 2:
        raise YoloEdgeError(f"{origin} has no backbone: it needs at least two convolutions.")
    return ends[-1] - isinstance(graph.layers[ends[-1] - 1], AveragePool)


def _set(section: Section, **values: object) -> None:
    section.options |= {key: (str(value), section.line) for key, value in values.items()}


def _text(sections: Sequence[Section]) -> str:
    return "".join(
        section_text(section.kind, **{key: value for key, (value, _) in section.options.items()})
        for section in sections
    )
