"""What a run was asked to do and how far it has come, which its last checkpoint keeps."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, TypeAlias

import msgspec

Command: TypeAlias = Literal["train", "pretrain"]
RecipeName: TypeAlias = Literal["modern", "classic", "multi-anchor"]
AnchorChoice: TypeAlias = Literal["keep", "cluster"]


class Settings(msgspec.Struct, frozen=True):
    """The options of `train` and `pretrain`. None leaves the choice to the data and the device."""

    command: Command
    data: str
    arch: str | None = None
    weights: str | None = None
    size: tuple[int, int] | None = None
    epochs: int | None = None
    minutes: float | None = None
    batch: int | None = None
    learning_rate: float | None = None
    seed: int = 0
    recipe: RecipeName = "modern"
    anchors: AnchorChoice | None = None
    flip: bool = True
    negative_iou: float = 0.3
    positional_iou: bool = False
    fine_epochs: int = 10
    freeze: int | None = None
    # Not an option: whether the weights turned out to be a whole detector, and not just a backbone.
    fine_tuning: bool = False

    @property
    def needing_a_cfg(self) -> list[str]:
        """The options that were given and that only a network with a Darknet cfg can follow."""
        given = {
            "--arch": self.arch is not None,
            f"--recipe {self.recipe}": self.recipe != "modern",
            "--anchors cluster": self.anchors == "cluster",
        }
        return [option for option, present in given.items() if present]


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
    version: int = 3

    @property
    def best_scores(self) -> dict[str, float]:
        """Of the epoch that the best checkpoint comes from."""
        validated = (epoch.scores for epoch in reversed(self.history) if epoch.scores)
        return next((s for s in validated if next(iter(s.values())) == self.best), {})


@dataclass(frozen=True)
class TrainResult:
    """A finished run. Under torchrun, only the first process gets more than the paths.

    `scores` are the best checkpoint's on the validation images, from 0 to 1: "AP" and "AP50", or
    for a classifier "top-1" and "top-5". `conf` is the threshold that the checkpoint carries.
    """

    folder: Path
    checkpoint: Path
    scores: dict[str, float]
    conf: float | None
    history: list[Epoch] = field(repr=False)
