"""One object's path, held against every line and zone."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence

from yolo_edge.analytics.gaps import reach, start_of, stop_of
from yolo_edge.analytics.path import Moment, Path
from yolo_edge.analytics.rules import Happening, LineWatch, PlacedLine, PlacedZone, ZoneWatch

# A box in one or two frames is too often the detector's mistake, unless frames are far apart.
_LEAST_SIGHTINGS, _LEAST_SECONDS = 3, 0.5


class Follower:
    """`held` is what has happened to the object and has not become events yet.

    `continues` says that it has been found to be a lost object, under a new track. `step` is the
    time between the frame of its last sighting and the frame before.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        self.held: list[Happening] = []
        self.continues = False
        self.step = 0.0
        self.at_lines: defaultdict[str, LineWatch] = defaultdict(LineWatch)
        self.at_zones: defaultdict[str, ZoneWatch] = defaultdict(ZoneWatch)

    @property
    def believed(self) -> bool:
        return self.path.sightings >= _LEAST_SIGHTINGS or self.path.seconds >= _LEAST_SECONDS

    @property
    def is_in_a_zone(self) -> bool:
        return any(watch.class_id is not None for watch in self.at_zones.values())

    def see(self, lines: Iterable[PlacedLine], zones: Iterable[PlacedZone], class_id: int) -> None:
        for line in lines:
            self.held += self.at_lines[line.name].see(line, self.path, class_id)
        for zone in zones:
            self.held += self.at_zones[zone.name].see(zone, self.path, class_id)

    def go_on_as(self, later: "Follower", lines: Sequence[PlacedLine], class_id: int) -> None:
        """Follows a later track's first boxes, at each line until that track counts for itself."""
        lines = self._known(lines)
        for box, detected, moment in later.path.opening:
            self.path.extend(box, detected, moment, still=False)
            for line in lines:
                if moment.elapsed <= later.at_lines[line.name].first_clear:
                    self.held += self.at_lines[line.name].see(line, self.path, class_id)

    def lead_in(self, before: Moment, lines: Sequence[PlacedLine], class_id: int) -> None:
        """Adds what the object crossed as it came into sight, after the frame at `before`."""
        first = self.path.opening[0]
        step = before.elapsed - first.moment.elapsed
        if start := reach(start_of(self.path, class_id), first, step):
            earlier = Follower(Path(start.box, start.moment))
            earlier.path.extend(*start, still=False)
            earlier.see(lines, (), class_id)
            earlier.go_on_as(self, lines, class_id)
            self.held += earlier.held

    def lead_out(self, lines: Sequence[PlacedLine], class_id: int) -> None:
        """Adds what the object crossed as it went out of sight."""
        if end := reach(stop_of(self.path, class_id), self.path.last, self.step):
            self.path.extend(*end, still=False)
            self.see(self._known(lines), (), class_id)

    def _known(self, lines: Sequence[PlacedLine]) -> list[PlacedLine]:
        """A line that was drawn or moved since the object was lost was not there to be crossed."""
        return [line for line in lines if line.name in self.at_lines]

    def lose(self, zones: Iterable[PlacedZone]) -> None:
        for zone in zones:
            self.held += self.at_zones[zone.name].lose(zone, self.path)

    def forget(self, lines: Iterable[str], zones: Iterable[str]) -> None:
        """Drops what is known of the object at the lines and zones with these names."""
        for name in lines:
            self.at_lines.pop(name, None)
        for name in zones:
            self.at_zones.pop(name, None)

    def add_to(self, occupancy: Mapping[str, dict[str, int]], names: Sequence[str]) -> None:
        for zone, watch in self.at_zones.items():
            if watch.class_id is not None:
                label = names[watch.class_id]
                occupancy[zone][label] = occupancy[zone].get(label, 0) + 1

    def earliest_open(self) -> Moment:
        """No event that is still to come of this object will be dated before this."""
        earliest = self.path.moment
        for watches in (self.at_lines, self.at_zones):
            for watch in watches.values():
                if watch.undecided:
                    earliest = min(earliest, watch.undecided)
        for happening in self.held:
            earliest = min(earliest, happening.moment)
        return earliest
