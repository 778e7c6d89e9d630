"""A run's report as Prometheus metrics."""

from collections.abc import Callable, Iterator, Mapping

from prometheus_client import CollectorRegistry, ProcessCollector
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, InfoMetricFamily, Metric
from prometheus_client.registry import Collector

from yolo_edge.images.look import Look
from yolo_edge.streams.counting.counters import Counts
from yolo_edge.streams.feed import SourceStatus
from yolo_edge.streams.report import Report


def registry(report: Callable[[], Report]) -> CollectorRegistry:
    collectors = CollectorRegistry()
    collectors.register(_RunCollector(report))
    ProcessCollector(registry=collectors)
    return collectors


class _RunCollector(Collector):
    def __init__(self, report: Callable[[], Report]) -> None:
        self._report = report

    def collect(self) -> Iterator[Metric]:
        report = self._report()
        gauge, counter = GaugeMetricFamily, CounterMetricFamily
        model = {"backend": report.backend, "precision": report.precision}
        yield InfoMetricFamily("yolo_edge_inference", "What runs the model.", model)
        stuck = {report.backend: report.stuck}
        yield _family(gauge, "inference_stuck", "1 if inference has hung.", "backend", stuck)
        for kind, name, meaning, field in (
            (counter, "frames", "Frames that got a result.", "frames"),
            (counter, "frames_reused", "Still frames that got an earlier result.", "reused"),
            (counter, "frames_dropped", "Frames passed over for newer ones.", "dropped"),
            (counter, "reconnects", "Times that the source came back.", "reconnects"),
            (gauge, "fps", "Results a second.", "fps"),
            (gauge, "latency_seconds", "Mean time from capture to result.", "latency"),
        ):
            values = {source.name: getattr(source, field) for source in report.sources}
            yield _family(kind, name, meaning, "source", values)
        running = {source.name: source.state == "running" for source in report.sources}
        yield _family(gauge, "source_up", "1 while frames come.", "source", running)
        yield from _drift_families(report.sources)
        lost = {output.name: output.lost for output in report.outputs}
        yield _family(counter, "output_lost", "Results that an output lost.", "output", lost)
        working = {output.name: output.problem is None for output in report.outputs}
        yield _family(gauge, "output_up", "1 while an output works.", "output", working)
        waiting = {output.name: output.waiting for output in report.outputs}
        yield _family(gauge, "output_waiting", "Events that wait for an output.", "output", waiting)
        yield from _count_families(report.counts)


def _drift_families(sources: list[SourceStatus]) -> Iterator[Metric]:
    drifted = {source.name: bool(source.drift) for source in sources}
    meaning = "1 while the pictures are outside the ranges that INT8 was calibrated on."
    yield _family(GaugeMetricFamily, "source_drifted", meaning, "source", drifted)
    by_measure = GaugeMetricFamily(
        "yolo_edge_source_drift", "The same for each measure.", labels=["source", "measure"]
    )
    for source in sources:
        outside = {departure.measure for departure in source.drift}
        for measure in Look._fields:
            by_measure.add_metric([source.name, measure], measure in outside)
    yield by_measure


def _count_families(sources: Mapping[str, Counts]) -> Iterator[Metric]:
    """The sums over classes start at 0, since Prometheus misses the step to a first value."""
    place = ["source", "name"]
    events = CounterMetricFamily(
        "yolo_edge_events", "Events at a line or a zone.", labels=[*place, "direction"]
    )
    by_class = CounterMetricFamily(
        "yolo_edge_class_events", "The same by class.", labels=[*place, "class", "direction"]
    )
    inside = GaugeMetricFamily("yolo_edge_occupancy", "Objects in a zone.", labels=place)
    for source, counts in sources.items():
        for region in counts.regions:
            for way in region.directions:
                events.add_metric([source, region.name, way], counts.total(region.name, way))
        for tally, count in counts.totals.items():
            by_class.add_metric([source, *tally], count)
        for zone, labels in counts.occupancy.items():
            inside.add_metric([source, zone], sum(labels.values()))
    yield from (events, by_class, inside)


def _family(
    kind: type[GaugeMetricFamily | CounterMetricFamily],
    name: str,
    meaning: str,
    label: str,
    values: Mapping[str, float],
) -> Metric:
    family = kind(f"yolo_edge_{name}", meaning, labels=[label])
    for labelled, value in values.items():
        family.add_metric([labelled], value)
    return family
