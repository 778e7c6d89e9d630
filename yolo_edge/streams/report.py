"""How a run is going, for the status line, the page and the metrics."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal, TypeAlias

from yolo_edge.streams.counting.counters import Counts
from yolo_edge.streams.drift import in_words
from yolo_edge.streams.feed import SourceStatus
from yolo_edge.streams.outputs.outlet import OutputStatus

# Every source came to its end, the user stopped the run, or an error did.
Ending: TypeAlias = Literal["finished", "stopped", "failed"]


@dataclass(frozen=True)
class Report:
    """`precision` is the one that really runs, such as INT8. `ending` is None until the end.

    Inference is `stalled` as soon as it is overdue, and `stuck` once it is time for a restart.
    `counts` are by source, for those that have lines or zones.
    """

    backend: str
    precision: str
    stalled: bool
    stuck: bool
    ending: Ending | None
    sources: list[SourceStatus]
    outputs: list[OutputStatus]
    counts: Mapping[str, Counts] = field(default_factory=dict)
    # False once a source was damaged, or an output has not done its work.
    ok: bool = True

    @property
    def health(self) -> Literal["ok", "degraded", "down", "stuck"]:
        if self.stuck:
            return "stuck"
        if not any(source.state == "running" for source in self.sources):
            return "down"
        working = all(source.state in ("running", "finished") for source in self.sources)
        troubled = self.drifted or any(out.problem for out in self.outputs)
        return "ok" if working and not troubled else "degraded"

    @property
    def drifted(self) -> list[SourceStatus]:
        """The sources whose pictures are outside the ranges that INT8 was calibrated on."""
        return [source for source in self.sources if source.drift]

    def line(self) -> str:
        running = [source for source in self.sources if source.state == "running"]
        parts = [
            f"{self.backend} {self.precision}",
            f"{sum(source.fps for source in running):.1f} FPS",
            f"latency {max((source.latency for source in running), default=0) * 1000:.0f} ms",
            f"{sum(source.frames for source in self.sources)} frames",
        ]
        if reused := sum(source.reused for source in self.sources):
            parts.append(f"{reused} reused")
        if dropped := sum(source.dropped for source in self.sources):
            parts.append(f"{dropped} dropped")
        if len(self.sources) > 1 or not running:
            parts.append(f"{len(running)} of {len(self.sources)} sources up")
        if lost := sum(output.lost for output in self.outputs):
            parts.append(f"{lost} not output")
        if waiting := max((out.waiting for out in self.outputs if out.problem), default=0):
            parts.append(f"{waiting} events waiting")
        if len(counted := self.count_lines()) <= 2:
            parts += counted
        if drifted := self.drifted:
            which = f"{len(drifted)} " if len(self.sources) > 1 else ""
            parts.append(f"{which}outside INT8's calibration")
        if self.stalled:
            parts.append("inference is not answering")
        return " | ".join(parts)

    def count_lines(self) -> list[str]:
        """Such as "door: 3 in, 2 out", after the source's name if there are several."""
        return [
            f"{source}, {line}" if len(self.sources) > 1 else line
            for source, counts in self.counts.items()
            for line in counts.lines()
        ]

    def summary(self, seconds: float) -> list[str]:
        frames = sum(source.frames for source in self.sources)
        latency = max(source.latency for source in self.sources)
        lines = [
            f"{frames} frames in {seconds:.1f} s on {self.backend} {self.precision}: "
            f"{frames / seconds:.1f} FPS, latency {latency * 1000:.0f} ms."
        ]
        if reused := sum(source.reused for source in self.sources):
            lines.append(f"{reused} of them were still, and reused an earlier result.")
        lines += [
            f"{source.name}: {source.frames} frames, {source.dropped} dropped, "
            f"{source.reconnects} reconnects."
            for source in self.sources
            if source.dropped or source.reconnects or len(self.sources) > 1
        ]
        lines += [
            f"{source.name}: its last pictures were {in_words(source.drift)} than those that INT8 "
            "was calibrated on."
            for source in self.drifted
        ]
        for out in self.outputs:
            waiting = f", {out.waiting} waiting" if out.waiting else ""
            lines.append(f"{out.name}: {out.written} written, {out.lost} lost{waiting}.")
        return lines + self.count_lines()
