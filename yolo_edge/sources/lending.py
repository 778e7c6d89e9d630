"""Lends out the buffers of a source that has only a few, and gets them back in time."""

import threading
import weakref
from collections.abc import Callable
from contextlib import suppress

from yolo_edge.images.frames import Frame
from yolo_edge.images.loans import LentPlanes, Loan
from yolo_edge.support.errors import YoloEdgeError

# One frame waits and one is in the network. Cameras own as few as four buffers, and need two.
MOST_LENT = 2


class Lender:
    """A frame that is dropped in time is never copied. One that somebody keeps is copied out.

    Only the source's own thread may call it.
    """

    def __init__(self) -> None:
        self._lent: list[_Lent] = []

    def lend(self, read: Callable[[], Frame]) -> Callable[[], Frame]:
        """`read` gives a frame that views a leased buffer. The result is for a `Capture`."""
        unread = _Unread(read)
        self._lent.append(unread.record)
        return unread.frame

    def take_back(self, most_left: int = 0) -> None:
        """Copies out the oldest frames that are still in use, and so frees their buffers."""
        self._lent = [record for record in self._lent if record.is_out()]
        while len(self._lent) > most_left:
            with suppress(YoloEdgeError):  # whoever reads that frame is told
                self._lent.pop(0).take_back()


class _Unread:
    """Holds the buffer for a capture whose frame nobody has asked for."""

    def __init__(self, read: Callable[[], Frame]) -> None:
        self._content: Frame | Callable[[], Frame] = read
        self._reading = threading.Lock()
        self.record = _Lent(self)

    def frame(self) -> Frame:
        with self._reading:
            if not isinstance(self._content, Frame):
                leased = self._content()
                loan = Loan(tuple(leased.planes))
                self.record.loan = weakref.ref(loan)
                self._content = leased.with_planes(LentPlanes(loan))
            return self._content


class _Lent:
    """Knows who has a buffer, first a capture and then a frame, but keeps neither alive."""

    def __init__(self, unread: _Unread) -> None:
        self._unread = weakref.ref(unread)
        self.loan: Callable[[], Loan | None] = lambda: None

    def is_out(self) -> bool:
        return self._unread() is not None or self.loan() is not None

    def take_back(self) -> None:
        if unread := self._unread():
            unread.frame()
        if loan := self.loan():
            loan.keep()
