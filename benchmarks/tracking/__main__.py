"""Tracking and counting beside the `trackers` package, with default settings on both sides.

    python -m benchmarks.tracking [accuracy] [speed]

Accuracy takes a few minutes and is the same on any machine. Speed takes a minute and needs an
idle one. The data is the tests' (YOLO_EDGE_TEST_DATA).
"""

import argparse
from collections.abc import Iterator, Sequence
from statistics import median

import numpy as np

from benchmarks.gpu.tables import Row, print_table
from benchmarks.tracking.contenders import PEERS, Ours
from benchmarks.tracking.footage import FIXED_CAMERAS, Footage, small_detector, strong_detector
from benchmarks.tracking.scores import MANY_LINES, SEVEN_LINES, hota, true_counts
from yolo_edge.bench.machine import find_hardware
from yolo_edge.bench.table import describe_hardware

HELD_OUT = ("MOT17-09", "MOT17-11")
CONTENDERS = (Ours(), *PEERS)


def accuracy(films: Sequence[Footage], variants: Sequence[Footage]) -> Iterator[Row]:
    """A peer's count error is that of the counter's best setting for that cell.

    `variants` are the same films with other frames dropped. They add to the many lines' crossings.
    """
    for contender in CONTENDERS:
        runs = [(footage, contender.track(footage)[0]) for footage in films]
        row: Row = {"Tracker": contender.name, "HOTA": f"{hota(runs):.1f}"}
        if held_out := [run for run in runs if run[0].name in HELD_OUT]:
            row["HOTA, held out"] = f"{hota(held_out):.1f}"
        fixed = [run for run in runs if run[0].name in FIXED_CAMERAS]
        more = [(one, contender.track(one)[0]) for one in variants if one.name in FIXED_CAMERAS]
        for lines, counted in ((SEVEN_LINES, fixed), (MANY_LINES, fixed + more)):
            true = np.array([true_counts(footage, lines) for footage, _ in counted])
            found = np.array([contender.count(*run, lines) for run in counted])
            error = np.abs(found - true[:, None]).sum(axis=(0, 2, 3)).min() / true.sum()
            row[f"Count error, {len(lines)} lines, {true.sum()} crossings"] = f"{error:.1%}"
        yield row


def speed(films: Sequence[Footage], rounds: int) -> Iterator[Row]:
    """The contenders take turns on each sequence. A time is the median of the rounds' means."""
    frames = sum(len(footage.shots) for footage in films)
    seconds = [
        np.sum([[one.track(footage)[1] for one in CONTENDERS] for footage in films], axis=0)
        for _ in range(rounds)
    ]
    for turn, contender in enumerate(CONTENDERS):
        yield {
            "Tracker": contender.name,
            "Microseconds a frame": round(1e6 * median(one[turn] for one in seconds) / frames),
            "Our share of its time": f"{median(one[0] / one[turn] for one in seconds):.2f}",
        }


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("parts", nargs="*", default=["accuracy", "speed"])
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    if unknown := set(options.parts) - {"accuracy", "speed"}:
        parser.error(f"{unknown.pop()} is neither accuracy nor speed")
    print(f"On {describe_hardware(find_hardware())}.")
    sets = {"YOLOX-X on MOT17": strong_detector(), "Yolo-Fastest on ADL-Rundle-6": small_detector()}
    for title, films in sets.items():
        rates = {"every frame": films, "5 FPS": [footage.thinned(5) for footage in films]}
        variants = [footage.thinned(5, seed) for footage in films for seed in (1, 2)]
        for rate, sampled in rates.items():
            if "accuracy" in options.parts:
                rows = accuracy(sampled, [] if sampled is films else variants)
                print_table(f"{title}, {rate}", rows)
            if "speed" in options.parts:
                print_table(f"{title}, {rate}", speed(sampled, options.rounds))


if __name__ == "__main__":
    main()
