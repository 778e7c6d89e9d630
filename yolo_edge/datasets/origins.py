"""What an image's name says of the photograph or frame that it was made from."""

import re
from pathlib import Path
from typing import NamedTuple

from yolo_edge.datasets.split_names import SPLIT_WORDS

_UPLOAD_PREFIX = re.compile(r"^[0-9a-f]{8}(-|__)")
# Eight digits that are far likelier a date, or a number with leading zeros, than a hash.
_DATE_OR_NUMBER = re.compile(r"(00|19|20)\d{6}|\d{4}(19|20)\d\d")
# Roboflow names each augmented copy of a.jpg like a_jpg.rf.<32 hexadecimal digits>.
_ROBOFLOW_ENDING = re.compile(r"(_[A-Za-z]{3,4})?\.rf\.[0-9a-f]{32}")
# A hash after a counter, as in 0012_<32 hexadecimal digits>, only keeps names apart.
_HASH_AFTER_COUNTER = re.compile(r"(?<=\d)[-_](?=\d*[a-f])[0-9a-f]{16,}$")
# Roboflow names the frames that it takes from a.mp4 like a_mp4-12.
_VIDEO_SERIES = re.compile(r"_(mp#|mov|avi|mkv|webm)-#$", re.IGNORECASE)
_NUMBER = re.compile(r"\d+")


class Origin(NamedTuple):
    """Origins sort in the order of time.

    `series` is the image's folder, less any split's name, and its name without the `numbers`.
    """

    series: tuple[str, ...]
    numbers: tuple[int, ...]

    @classmethod
    def of(cls, image: Path) -> "Origin":
        name = _HASH_AFTER_COUNTER.sub("", _ROBOFLOW_ENDING.sub("", image.stem))
        if not _DATE_OR_NUMBER.match(name):
            name = name_before_upload(name)
        folders = (part for part in image.parts[:-1] if part.lower() not in SPLIT_WORDS)
        return cls((*folders, _NUMBER.sub("#", name)), tuple(map(int, _NUMBER.findall(name))))

    @property
    def is_from_video(self) -> bool:
        """Whether the name itself says so."""
        return bool(_VIDEO_SERIES.search(self.series[-1]))

    def by_last_number(self) -> "Origin":
        """With its last number taken for a camera's, as in 0012_cam3."""
        return Origin((*self.series, str(self.numbers[-1])), self.numbers[:-1])


def name_before_upload(name: str) -> str:
    """A file's name without the hash that Label Studio puts before it."""
    return _UPLOAD_PREFIX.sub("", name)
