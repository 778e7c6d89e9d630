"""What a run was asked to do, and how far it has come. Both are kept in its last checkpoint."""

from typing import Literal

import msgspec


class Settings(msgspec.Struct, frozen=True):
    """The options of `train` and `pretrain`. None leaves the choice to the data and the device."""

    command: Literal["train", "pretrain"]
    data: str
    arch: str | None = None
    weights: str | None = None
    size: tuple[int, int] | None = None
    epochs: int | None = None
    minutes: float | None = None
    batch: int | None = None
    learning_rate: float | None = None
    seed: int = 0
    recipe: Literal["modern", "classic", "multi-anchor"] = "modern"
    anchors: Literal["keep", "cluster"] | None = None
    flip: bool = True
    negative_iou: float = 0.3
    positional_iou: bool = False
    fine_epochs: int = 10


class Epoch(msgspec.Struct):
    """`scores` is empty for an epoch that was not validated."""

    epoch: int
    seconds: float
    learning_rate: float
    losses: dict[str, float]
    scores: dict[str, float]


class RunState(msgspec.Struct):
    """`progress` goes from 0 to 1, by steps or by the clock."""

    settings: Settings
    step: int = 0
    progress: float = 0.0
    best: float = -1.0
    validated_step: int = 0
    validated_progress: float = 0.0
    history: list[Epoch] = []
    version: int = 1
