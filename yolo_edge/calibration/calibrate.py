"""From a float network and images to ranges and rounded weights, one image at a time."""

import hashlib
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace

import msgspec
import numpy as np
from tqdm import tqdm

from yolo_edge.arrays import Doubles, Floats
from yolo_edge.calibration.equalise import ChannelStats, apply_factors, choose_factors
from yolo_edge.calibration.network import FloatNetwork
from yolo_edge.calibration.pictures import Picture
from yolo_edge.calibration.placement import Placer
from yolo_edge.calibration.qdq import Calibrated
from yolo_edge.calibration.ranges import Histogram, RangeMethod
from yolo_edge.calibration.rounding import LEVELS, SMALLEST_SCALE, InputMoments
from yolo_edge.files import cache_folder, write_atomically

# Part of every cache key. Raise it with any change to how ranges or factors are chosen.
_REVISION = 1


@dataclass(frozen=True)
class Methods:
    """Users choose only `ranges`. The switches are for benchmarks/int8.py's ablation."""

    ranges: RangeMethod = "mse"
    equalise: bool = True
    compensate: bool = True
    correct_bias: bool = True
    restore_scores: bool = True


class _Ranges(msgspec.Struct):
    """Each tensor's equalising factors, and its step once they are applied."""

    factors: dict[str, list[float]]
    scales: dict[str, float]


def calibrate(placer: Placer, pictures: list[Picture], methods: Methods) -> Calibrated:
    ranges = _cached_ranges(placer, pictures, methods)
    placer, scales = _equalised(placer, ranges.factors), ranges.scales
    network = placer.network
    convs = [network.convs[name] for name in placer.eligible]
    moments = [InputMoments(conv, scales[conv.source]) for conv in convs]
    for values in _observe(network, [conv.source for conv in convs], pictures, "Rounding weights"):
        for conv, sums in zip(convs, moments, strict=True):
            sums.add(values[conv.source], network.shapes[conv.node.output[0]][2:])
    rounded = (sums.round(methods.compensate, methods.correct_bias) for sums in moments)
    return Calibrated(placer, scales, dict(zip(placer.eligible, rounded, strict=True)))


def _cached_ranges(placer: Placer, pictures: list[Picture], methods: Methods) -> _Ranges:
    """Keyed by the network's weights and its very inputs, so preprocessing is in the key too."""
    settings = (_REVISION, methods.ranges, methods.equalise, placer.scale_groups)
    key = hashlib.sha256(repr(settings).encode())
    key.update(placer.network.to_proto().SerializeToString(deterministic=True))
    for picture in pictures:
        key.update(picture.tensor().data)
    path = cache_folder("ranges") / f"{key.hexdigest()}.msgpack"
    with suppress(FileNotFoundError, msgspec.DecodeError):
        return msgspec.msgpack.decode(path.read_bytes(), type=_Ranges)
    ranges = _measure_ranges(placer, pictures, methods)
    write_atomically(path, msgspec.msgpack.encode(ranges))
    return ranges


def _measure_ranges(placer: Placer, pictures: list[Picture], methods: Methods) -> _Ranges:
    stats = _channel_stats(placer, pictures)
    chosen = choose_factors(placer.network, stats) if methods.equalise else {}
    factors = {tensor: values.tolist() for tensor, values in chosen.items()}
    peaks = {tensor: found.peak / chosen.get(tensor, 1) for tensor, found in stats.items()}
    return _Ranges(factors, _scales(_equalised(placer, factors), peaks, pictures, methods.ranges))


def _equalised(placer: Placer, factors: dict[str, list[float]]) -> Placer:
    arrays = {tensor: np.array(values, np.float32) for tensor, values in factors.items()}
    return replace(placer, network=apply_factors(placer.network, arrays)) if arrays else placer


def _observe(
    network: FloatNetwork, tensors: list[str], pictures: list[Picture], title: str
) -> Iterator[dict[str, Floats]]:
    progress = tqdm(pictures, title, disable=None, leave=False, unit="image")
    return network.observe(tensors, (picture.tensor() for picture in progress))


def _channel_stats(placer: Placer, pictures: list[Picture]) -> dict[str, ChannelStats]:
    shapes = placer.network.shapes
    sums = {tensor: np.zeros((3, shapes[tensor][1])) for tensor in placer.scale_groups}
    for values in _observe(placer.network, list(sums), pictures, "Measuring channels"):
        for tensor, (peak, mean, power) in sums.items():
            flat = values[tensor].reshape(len(peak), -1)
            np.maximum(peak, np.maximum(flat.max(1), -flat.min(1)), out=peak)
            mean += flat.mean(1) / len(pictures)
            power += np.einsum("ci,ci->c", flat, flat) / flat.shape[1] / len(pictures)
    return {
        tensor: ChannelStats(peak, np.maximum(power - mean**2, 0))
        for tensor, (peak, mean, power) in sums.items()
    }


def _scales(
    placer: Placer, peaks: dict[str, Doubles], pictures: list[Picture], method: RangeMethod
) -> dict[str, float]:
    groups = placer.scale_groups
    tops = dict.fromkeys(groups.values(), 0.0)
    for tensor, group in groups.items():
        tops[group] = max(tops[group], float(peaks[tensor].max()))
    histograms = {group: Histogram(top) for group, top in tops.items()}
    for values in _observe(placer.network, list(groups), pictures, "Choosing ranges"):
        for tensor, group in groups.items():
            histograms[group].add(values[tensor])
    best = {group: histogram.best_range(method) for group, histogram in histograms.items()}
    return {tensor: max(best[group] / LEVELS, SMALLEST_SCALE) for tensor, group in groups.items()}
