"""Names for collected frames. A source's differ only in numbers, which sort in the order of time.

That is how the automatic split knows them for one clip.
"""

import re
from collections.abc import Callable
from datetime import datetime, timezone
from itertools import count, filterfalse

from yolo_edge.sources.files import is_still
from yolo_edge.streams.result import Result
from yolo_edge.support.files import printable
from yolo_edge.support.masking import mask

_LONGEST_NAME_BYTES = 120
_HOST = re.compile(r"\w+://(?:.*@)?([^/?#]*)")


def source_of(result: Result) -> str:
    """What a record calls the source. Each video is one, and so is each folder of images."""
    if result.path is None:
        return mask(printable(result.source))
    path = result.path.absolute()
    return printable(path.parent if is_still(path) else path)


def series_of(result: Result) -> str:
    """The start of a file's name. Of a URL it takes only the host, and of a pipeline nothing."""
    if result.path:
        return plain_name(result.path.stem)
    source = source_of(result)
    if source.startswith("gst:"):
        return "pipeline"
    name = plain_name(url[1] if (url := _HOST.match(source)) else source)
    return f"camera{name}" if name.isdecimal() else name


def frame_name(result: Result, series: str, is_taken: Callable[[str], bool]) -> str:
    """With the UTC time of a live frame, or a video's milliseconds. An image keeps its name."""
    if result.path and is_still(result.path):
        stem = plain_name(result.path.stem)
    elif result.live:
        time = datetime.fromtimestamp(result.time, timezone.utc)
        stem = f"{series}_{time:%Y%m%d_%H%M%S}_{time.microsecond // 1000:03}"
    else:
        stem = f"{series}_{round(1000 * result.position):09}"
    names = (f"{stem}-{number}.jpg" if number > 1 else f"{stem}.jpg" for number in count(1))
    return next(filterfalse(is_taken, names))


def plain_name(text: str) -> str:
    """Letters, digits, dots and hyphens, which are safe in any file system, list or URL."""
    name = re.sub(r"[^\w.-]+", "-", printable(text))
    # The end is kept, since that is where a frame's number stands.
    shortened = name.encode()[-_LONGEST_NAME_BYTES:].decode(errors="ignore")
    return shortened.strip(".-") or "image"
