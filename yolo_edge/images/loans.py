"""Pixels that lie in a decoder's or driver's own buffer, which it will want back."""

import threading
from collections.abc import Callable, Sequence
from types import SimpleNamespace
from typing import Any, Generic, TypeAlias, TypeVar

import numpy as np

from yolo_edge.support.arrays import Pixels

Planes: TypeAlias = tuple[Pixels, ...]
Held = TypeVar("Held")


class Lease(Generic[Held]):
    """Holds a buffer for as long as anything refers to the lease, or to an array from `view`.

    So no array can outlive its memory. At the end it drops `held`, then calls `give_back`, and
    then lets go of the `parent` that the buffer belongs to.
    """

    def __init__(
        self,
        held: Held,
        give_back: Callable[[], object] | None = None,
        parent: "Lease[Any] | None" = None,
    ) -> None:
        self.held, self._give_back, self._parent = held, give_back, parent

    def view(self, array: Pixels) -> Pixels:
        """The memory of `array`, read-only, which must last as long as what the lease holds."""
        return self.view_at(array.ctypes.data, array.shape, array.strides)

    def view_at(
        self, address: int, shape: tuple[int, ...], strides: tuple[int, ...] | None = None
    ) -> Pixels:
        form = {"data": (address, True), "shape": shape, "strides": strides, "typestr": "|u1"}
        return np.asarray(SimpleNamespace(__array_interface__=form | {"version": 3}, lease=self))

    def __del__(self) -> None:
        del self.held
        if self._give_back:
            self._give_back()


class Loan:
    """A frame's planes, which start in a leased buffer and move to memory of their own if kept."""

    def __init__(self, planes: Planes) -> None:
        self.planes = planes
        self._moving = threading.Lock()

    def keep(self) -> Planes:
        """Copies the planes out, once. A thread that is reading the old ones is not disturbed."""
        with self._moving:
            self.planes = tuple(p if p.flags.owndata else p.copy() for p in self.planes)
            return self.planes


class LentPlanes(Sequence[Pixels]):
    """A loan's planes, or views of them. Taking one copies them out, so it may be kept for ever."""

    def __init__(self, loan: Loan, view: Callable[[Planes], Planes] = tuple) -> None:
        self._loan, self._view = loan, view

    def in_place(self) -> Planes:
        return self._view(self._loan.planes)

    def viewed(self, view: Callable[[Planes], Planes]) -> "LentPlanes":
        """Views that follow the planes when they move."""
        earlier = self._view
        return LentPlanes(self._loan, lambda planes: view(earlier(planes)))

    def __len__(self) -> int:
        return len(self._loan.planes)

    def __getitem__(self, index: Any) -> Any:
        return self._view(self._loan.keep())[index]

    def __reduce__(self) -> tuple[Any, ...]:
        return tuple, (self[:],)
