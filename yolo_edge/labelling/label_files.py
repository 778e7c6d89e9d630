"""What the writers of the label formats have in common."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from hashlib import sha256
from pathlib import Path

from yolo_edge.datasets.model_labels import ImageLabels


class LabelFiles(ABC):
    """A set's labels as they are on disk. Images go by their file's name in the folder `images`.

    Making one reads them, and only `save` writes. `names` are the set's classes.
    """

    names: list[str]

    def __init__(self, folder: Path) -> None:
        self.folder = folder

    @property
    @abstractmethod
    def exist(self) -> bool:
        """False for a new set, and after someone has deleted all its labels to start again."""

    @abstractmethod
    def is_own(self, file: Path) -> bool:
        """Whether a file of this name belongs to the format."""

    @abstractmethod
    def digest(self, image: str) -> str | None:
        """It changes with any edit to the image's labels. None if it has none, not even empty."""

    @abstractmethod
    def put(self, image: str, labels: ImageLabels) -> str:
        """Replaces an image's labels, and gives the digest that they will have once saved."""

    @abstractmethod
    def save(self, order: Sequence[str]) -> None:
        """Where the format lists images, those in `order` come first."""

    def add_classes(self, names: Iterable[str]) -> None:
        """At the end, so that the numbers in the labels keep their meaning."""
        self.names = [*self.names, *(n for n in dict.fromkeys(names) if n not in self.names)]


def digest_of(content: bytes) -> str:
    return sha256(content).hexdigest()[:16]
