"""A network in Darknet's terms: its cfg, its weights and its description."""

from dataclasses import dataclass, replace
from functools import cached_property

from msgspec import structs

from yolo_edge.darknet.cfg import parse_cfg
from yolo_edge.darknet.layers import Graph, Yolo
from yolo_edge.darknet.weights import Weights
from yolo_edge.model.description import Description, Head, InputSpec, Resize, check_description


@dataclass(frozen=True)
class DarknetModel:
    """The description's input size overrides the cfg's. Errors in the cfg name `origin`."""

    cfg: str
    weights: Weights
    description: Description
    origin: str = "cfg"

    def __post_init__(self) -> None:
        check_description(self.description, self.origin)

    @cached_property
    def graph(self) -> Graph:
        spec = self.description.input
        return parse_cfg(self.cfg, self.origin, (spec.width, spec.height))

    def with_input(self, size: tuple[int, int] | None, resize: Resize | None) -> "DarknetModel":
        """The same network on another (width, height), or fitted to it in another way."""
        spec = self.description.input
        width, height = size or (spec.width, spec.height)
        description = structs.replace(
            self.description,
            input=structs.replace(spec.at(width, height), resize=resize or spec.resize),
            heads=_heads(parse_cfg(self.cfg, self.origin, (width, height))),
        )
        return replace(self, description=description)


def describe(graph: Graph, names: tuple[str, ...]) -> Description:
    """What Darknet would do with this graph. As there, the last head decides the kind of NMS."""
    resize: Resize = "letterbox" if graph.letterbox else "stretch"
    spec = InputSpec(graph.input.width, graph.input.height, resize)
    last = graph.layers[graph.outputs[-1]]
    if not isinstance(last, Yolo):
        return Description(spec, (), names)
    return Description(spec, _heads(graph), names, nms_kind=last.nms_kind, nms_beta=last.nms_beta)


def _heads(graph: Graph) -> tuple[Head, ...]:
    return tuple(
        Head(f"yolo{index}", *layer.shape[1:], layer.anchors, layer.centre_gain, layer.size_coding)
        for index, layer in enumerate(graph.layers)
        if isinstance(layer, Yolo)
    )
