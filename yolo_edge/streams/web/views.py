"""What the page shows of one source."""

import asyncio
from collections import Counter, deque
from dataclasses import replace

import cv2

from yolo_edge.streams.result import Result

_PICTURE_SIZE = (960, 720)
# A page shows one of the last few pictures that were sent.
_REMEMBERED = 4


class SourceView:
    """An output's thread calls `show`, and the server's thread all the rest."""

    def __init__(self) -> None:
        # The newest result and its serial number, as one value so that no lock is needed.
        self._newest: tuple[int, Result | None] = (0, None)
        self._encoded: dict[bool, tuple[int, asyncio.Future[bytes]]] = {}
        self._sent: deque[tuple[int, Result]] = deque(maxlen=_REMEMBERED)

    def show(self, result: Result) -> None:
        self._newest = (self._newest[0] + 1, result)

    def shown(self, serial: str | None) -> Result | None:
        """The result whose picture had this serial number, or else the newest."""
        return next((r for number, r in self._sent if str(number) == serial), self._newest[1])

    def facts(self) -> dict[str, object]:
        """The picture's size, and the count of each class in it."""
        _, result = self._newest
        if result is None:
            return {"objects": []}
        objects = Counter(result.names[class_id] for class_id in result.detections.class_id)
        return {"objects": objects.most_common(), "size": (result.frame.width, result.frame.height)}

    async def picture(self, unless: str | None, plain: bool) -> tuple[str, bytes] | None:
        """The newest picture's serial number and JPEG, if there is one with another number.

        Each frame is encoded once, however many watch, and only if someone does.
        A `plain` picture has boxes but no lines or zones, since the editor draws those itself.
        """
        serial, result = self._newest
        if result is None or str(serial) == unless:
            return None
        if plain not in self._encoded or self._encoded[plain][0] != serial:
            self._sent.append((serial, result))
            shown = replace(result, scene=None) if plain else result
            self._encoded[plain] = (serial, asyncio.ensure_future(asyncio.to_thread(_jpeg, shown)))
        return str(serial), await asyncio.shield(self._encoded[plain][1])


def _jpeg(result: Result) -> bytes:
    image = result.annotated(_PICTURE_SIZE)
    return cv2.imencode(".jpg", image, (cv2.IMWRITE_JPEG_QUALITY, 80))[1].tobytes()
