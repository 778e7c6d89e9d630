"""What happened at a line or in a zone."""

import json
import uuid
from dataclasses import asdict, dataclass, field
from typing import Literal, NamedTuple, TypeAlias

EventKind: TypeAlias = Literal["cross", "enter", "exit", "dwell"]


class Tally(NamedTuple):
    """What a count is of. `direction` is in or out at a line, else enter, exit or dwell."""

    name: str
    label: str
    direction: str


@dataclass(frozen=True, kw_only=True)
class Event:
    """`time`, `position` and `box` are from when it happened, not from when it became certain.

    `direction` is in or out for a crossing. `seconds` is the time spent in the zone, for an exit
    or a dwell. `position` is None for a live source.
    """

    id: str = field(default_factory=lambda: uuid.uuid4().hex)
    event: EventKind
    name: str
    direction: str | None
    source: str
    time: float
    position: float | None
    track: int
    class_id: int
    label: str
    box: tuple[float, ...]
    seconds: float | None = None

    @property
    def tally(self) -> Tally:
        return Tally(self.name, self.label, self.direction or self.event)

    def to_json(self) -> str:
        fields = asdict(self)
        if self.seconds is None:
            del fields["seconds"]
        return json.dumps(fields)
