"""What handing over needs to know of another runtime, and the graph that it then gets."""

from collections.abc import Callable
from dataclasses import dataclass

import onnx
from onnx import helper

from yolo_edge.export.handover.adapting import Adapter
from yolo_edge.export.handover.decoding import Boxes, decoded
from yolo_edge.export.handover.nodes import Tensor
from yolo_edge.export.handover.warping import before_warp
from yolo_edge.model.description import InputSpec
from yolo_edge.model.graph import declare, shapes
from yolo_edge.model.onnx_model import INPUT_NAME, OnnxModel
from yolo_edge.support.arrays import Floats


@dataclass(frozen=True, kw_only=True)
class OtherRuntime:
    """Another runtime.

    `prepares` gives what it makes of a frame for an input with no warp. `output` joins boxes and
    scores in the form that it reads, and `read` takes one frame's output apart again into rows of
    x1, y1, x2, y2, score and class. `finish` makes any last changes to the graph, and gives the
    other files.
    `engines` matches the files that it builds from the graph, and would reuse for another graph.
    """

    title: str
    input_name: str
    output_name: str
    takes_batches: bool
    prepares: Callable[[InputSpec], InputSpec]
    output: Callable[[Boxes, Tensor], Tensor]
    read: Callable[[Floats], Floats]
    finish: Callable[[onnx.ModelProto, OnnxModel], dict[str, str]]
    engines: str | None = None

    def input(self, spec: InputSpec) -> InputSpec:
        """What this runtime makes of a frame for a model's input. It knows no warp."""
        return self.prepares(before_warp(spec))

    def graph_for(self, model: OnnxModel) -> onnx.ModelProto:
        """The model between this runtime's input and its output. What is added is all float32."""
        source, description = model.proto, model.description
        given = self.input(description.input)
        adapter = Adapter(given, description.input)
        proto = helper.make_model(
            helper.make_graph([], "yolo-edge", [], [], source.graph.initializer),
            opset_imports=source.opset_import,
            ir_version=source.ir_version,
            producer_name="yolo-edge",
        )
        image = adapter.adapted(Tensor(proto, self.input_name))
        for node in source.graph.node:
            proto.graph.node.append(node)
            inputs = (image.name if name == INPUT_NAME else name for name in node.input)
            proto.graph.node[-1].input[:] = inputs
        boxes, scores = decoded(proto, description)
        self.output(adapter.placed(boxes), scores)
        proto.graph.node[-1].output[0] = self.output_name

        batch = "batch" if self.takes_batches and not model.keeps_box_arithmetic else 1
        proto.graph.input.append(declare(self.input_name, (batch, 3, given.height, given.width)))
        _, *shape = shapes(proto)[self.output_name]
        proto.graph.output.append(declare(self.output_name, (batch, *shape)))
        if description.licence:
            proto.metadata_props.add(key="license", value=description.licence)
        return proto
