"""A source's lines, zones and masks as one list, in the form that the live page edits."""

from collections.abc import Sequence
from dataclasses import asdict
from typing import Any, Literal, TypeAlias

from msgspec import Struct, structs

from yolo_edge.analytics.regions import Line, Region, Zone, checked_regions
from yolo_edge.sources.view import Mask, check_masks
from yolo_edge.streams.config import RunSource


class DrawnShape(Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    """A mask has only points. Without `anchor` or `dwell`, the source's own hold."""

    kind: Literal["line", "zone", "mask"]
    points: tuple[tuple[float, float], ...]
    name: str = ""
    classes: tuple[str | int, ...] = ()
    anchor: str | None = None
    dwell: float | None = None

    @property
    def key(self) -> object:
        """What it is known by when two lists are compared."""
        return self.points if self.kind == "mask" else self.name

    @property
    def title(self) -> str:
        return "a mask" if self.kind == "mask" else f"the {self.kind} {self.name!r}"


Shapes: TypeAlias = tuple[DrawnShape, ...]


def configured(source: RunSource) -> Shapes:
    """Those that the config file or the command line gives."""
    masks = (DrawnShape("mask", points) for points in check_masks("mask", source.mask))
    return (*map(_shape, source.regions()), *masks)


def checked(shapes: Sequence[DrawnShape], source: RunSource) -> Shapes:
    """In the same order, with tidy names and with defaults filled in."""
    lines, zones, masks = split(shapes, source)
    by_kind = {
        "line": map(_shape, lines),
        "zone": map(_shape, zones),
        "mask": (DrawnShape("mask", points) for points in masks),
    }
    return tuple(next(by_kind[shape.kind]) for shape in shapes)


def split(
    shapes: Sequence[DrawnShape], source: RunSource
) -> tuple[list[Line], list[Zone], tuple[Mask, ...]]:
    """The lines, the zones and the masks. It raises if any of them is not valid."""

    def settings(shape: DrawnShape, *inherited: str) -> dict[str, Any]:
        layers = ((key, getattr(each, key)) for each in (source, shape) for key in inherited)
        given = {key: value for key, value in layers if value is not None}
        return {"name": shape.name, "points": shape.points, "classes": shape.classes, **given}

    lines = [Line(**settings(each, "anchor")) for each in shapes if each.kind == "line"]
    zones = [Zone(**settings(each, "anchor", "dwell")) for each in shapes if each.kind == "zone"]
    checked_regions(lines, zones)
    masks = [{"points": each.points} for each in shapes if each.kind == "mask"]
    return lines, zones, check_masks("A mask", masks)


def merged(before: Shapes, drawn: Shapes, now: Shapes) -> tuple[Shapes, list[DrawnShape]]:
    """`drawn`, with all that the config has changed between `before` and `now`.

    The second value has the shapes in which such a change overrules one made on the page.
    """
    old, page, new = ({shape.key: shape for shape in each} for each in (before, drawn, now))
    kept, overruled = [], []
    for key in page | new:
        on_page, earlier = page.get(key), old.get(key)
        chosen = _chosen(earlier, on_page, new.get(key))
        if chosen:
            kept.append(chosen)
        # With the sides swapped, the page wins. The outcome differs only where the two disagree.
        if chosen != _chosen(earlier, new.get(key), on_page):
            overruled.append(on_page or new[key])
    return tuple(kept), overruled


def _chosen(
    before: DrawnShape | None, first: DrawnShape | None, second: DrawnShape | None
) -> DrawnShape | None:
    """`first`, with the changes that `second` has made to `before`."""
    if second == before:
        return first
    if not (before and first and second and before.kind == first.kind == second.kind):
        return second
    fields = structs.asdict(second).items()
    changes = {name: value for name, value in fields if value != getattr(before, name)}
    return structs.replace(first, **changes)


def _shape(region: Region) -> DrawnShape:
    return DrawnShape("line" if isinstance(region, Line) else "zone", **asdict(region))
