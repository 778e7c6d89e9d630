"""The options of `data collect` and `data label`."""

from dataclasses import dataclass

from yolo_edge.loading.options import DetectorOptions, ModelOptions
from yolo_edge.support import kinds
from yolo_edge.support.options import Options, option

MAX_FRAMES = 20_000
# Those of `run` that collecting takes too, with the same meaning.
COLLECT_RUN_OPTIONS = (
    *("camera_size", "fps", "max_fps", "transport", "decoder", "certificate"),
    *("rotate", "crop", "mask", "blur", "classes", "conf", "tile", "backend"),
    *ModelOptions.declared(),
)


@dataclass(frozen=True, kw_only=True)
class CollectOptions(Options):
    frames: int = option(kinds.whole(1, MAX_FRAMES), "The most frames to add.", default=300)
    duration: float | None = option(
        kinds.duration(0.1),
        "Watch for this long, such as 30m or 1d, and keep the best frames.",
        otherwise="to the end of files, or until a camera has given --frames",
    )
    gap: float = option(kinds.duration(), "The least seconds between two frames.", default=0.5)
    least_change: float = option(
        kinds.number("LEVELS", 0, 255),
        "The grey levels by which some part of a frame must differ from each kept one.",
        default=8,
    )
    max_disk: str | None = option(
        kinds.DISK_SIZE, "Keep the collection under, say, 2GB, by deleting its least useful frames."
    )
    max_side: int | None = option(kinds.whole(32), "Shrink frames to this many pixels a side.")
    neighbours: bool = option(
        kinds.FLAG, "Also keep the frames just before and after, for `data label`.", default=True
    )


@dataclass(frozen=True, kw_only=True)
class LabelOptions(DetectorOptions):
    format: str | None = option(
        kinds.choice(("yolo", "coco")), "The labels' format.", otherwise="the folder's, else yolo"
    )
    unsure: float = option(
        kinds.number("SCORE", 0.01, 1),
        "Training and scoring ignore the places of boxes that score from this up to --conf.",
        default=0.1,
    )
    mirror: bool = option(kinds.FLAG, "Also look at the mirrored image.", default=True)
    tiles: bool | None = option(
        kinds.FLAG,
        "Also look at tiles of half the image's length.",
        otherwise="unless --tile is given",
    )
    neighbours: bool | None = option(
        kinds.FLAG,
        "Also look at the frames before and after. If typed, numbered images count as frames.",
        otherwise="where `data collect` has kept them, unless --tile is given",
    )
