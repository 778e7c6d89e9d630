"""What an export found out about its TensorRT engine."""

from collections import Counter
from collections.abc import Iterator

import msgspec

from yolo_edge.support.errors import some


class EngineReport(msgspec.Struct):
    """The engine's checks. Those that run it need a GPU, and leave `milliseconds` None without.

    `drop` estimates the per cent of the ONNX model's AP that the engine loses, at the worst of the
    `checked_batches`. `fp16_fallback` are the INT8 nodes that TensorRT could only build in FP16.
    For an INT8 model, `fp16_milliseconds` and `fp16_layer_count` are those of an FP16 engine.
    """

    file: str
    layer_precisions: dict[str, str] | None = None
    drop: float | None = None
    milliseconds: float | None = None
    fp16_milliseconds: float | None = None
    checked_batches: list[int] = []
    fp16_fallback: list[str] = []
    reformat_layers: list[str] | None = None
    pointwise_layers: list[str] | None = None
    fp16_layer_count: int | None = None

    def summary(self) -> Iterator[str]:
        yield f"Engine: {self.file}."
        if self.fp16_fallback:
            yield f"In FP16, as TensorRT has no INT8 kernel for them: {some(self.fp16_fallback)}."
        yield from self._about_layers()
        if self.milliseconds is None:
            yield "There is no GPU that can run it here, so it is neither checked nor timed."
            return
        if self.checked_batches:
            sizes = " and ".join(map(str, self.checked_batches))
            yield f"On test patterns, in batches of {sizes}, it agrees with the ONNX model."
        if self.drop is None:
            yield "To compare their detections, pass --calib with images of objects."
        else:
            yield f"Of the ONNX model's AP, the engine loses an estimated {self.drop:.2f}%."
        yield f"The engine takes {self.milliseconds:.2f} ms."
        if (fp16 := self.fp16_milliseconds) is not None:
            slower = " INT8 is no faster here: use --fp16." if fp16 <= self.milliseconds else ""
            yield f"In FP16 it takes {fp16:.2f} ms.{slower}"

    def _about_layers(self) -> Iterator[str]:
        if not self.layer_precisions:
            return
        counts = Counter(self.layer_precisions.values()).most_common()
        yield f"TensorRT's layers: {', '.join(f'{n} in {kind.upper()}' for kind, n in counts)}."
        if self.reformat_layers is not None and self.pointwise_layers is not None:
            yield (
                f"Of those, {len(self.reformat_layers)} only change a tensor's type or layout "
                f"(reformats), and {len(self.pointwise_layers)} are activations or the like that "
                "were not fused into a convolution (pointwise layers)."
            )
        count, in_fp16 = len(self.layer_precisions), self.fp16_layer_count
        if in_fp16 and count > in_fp16:
            advice = " So it may be no faster: time both on the GPU with `yolo-edge bench`."
            yield (
                f"With this TensorRT, INT8 needs more kernels than FP16: {count} against {in_fp16}."
                + (advice if self.milliseconds is None else "")
            )
