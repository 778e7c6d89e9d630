"""What trainable networks share, whether they come from a cfg or from an ONNX graph."""

from abc import ABC, abstractmethod
from collections.abc import Callable

import torch
from torch import Tensor, nn

from yolo_edge.loading.checkpoint import Model


class Trainable(nn.Module, ABC):
    """Takes images, and gives the raw logits of each head in the description's order."""

    @abstractmethod
    def normalised_kernels(self) -> list[Tensor]:
        """The kernels that batch norm follows, or that it has been folded into."""

    @abstractmethod
    def model(self) -> Model:
        """The model with the present weights, as a checkpoint holds it."""


def fastest_convolution(
    convolve: Callable[[Tensor], Tensor], values: Tensor, kernel: Tensor, stride: int
) -> Tensor:
    """`convolve(values)`, in float32 where that trains faster than bfloat16.

    On a CPU, bfloat16 has fast gradients for a depthwise kernel only if it is 3 x 3 with stride 1.
    The others take up to twenty times as long as in float32.
    """
    depthwise, plain = kernel.shape[1] == 1, stride == 1 and kernel.shape[2] <= 3
    if not (values.is_cpu and depthwise) or plain:
        return convolve(values)
    with torch.autocast("cpu", enabled=False):
        return convolve(values.float()).to(values.dtype)
