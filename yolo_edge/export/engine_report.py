"""What an export found out about its TensorRT engine."""

from collections import Counter
from collections.abc import Iterator

import msgspec


class EngineReport(msgspec.Struct):
    """The engine's checks. All but `file` need a GPU.

    `drop` estimates the per cent of the ONNX model's AP that the engine loses.
    """

    file: str
    layer_precisions: dict[str, str] | None = None
    drop: float | None = None
    milliseconds: float | None = None
    fp16_milliseconds: float | None = None

    def summary(self) -> Iterator[str]:
        yield f"Engine: {self.file}."
        if self.milliseconds is None:
            yield "There is no GPU that can run it here, so it is neither checked nor timed."
            return
        if self.layer_precisions:
            counts = Counter(self.layer_precisions.values()).most_common()
            yield f"TensorRT's layers: {', '.join(f'{n} in {kind.upper()}' for kind, n in counts)}."
        if self.drop is None:
            yield "To compare it with the ONNX model, pass --calib with images of objects."
        else:
            yield f"Of the ONNX model's AP, the engine loses an estimated {self.drop:.2f}%."
        yield f"The engine takes {self.milliseconds:.2f} ms."
        if (fp16 := self.fp16_milliseconds) is not None:
            slower = " INT8 is no faster here: use --fp16." if fp16 <= self.milliseconds else ""
            yield f"In FP16 it takes {fp16:.2f} ms.{slower}"
