"""Things sorted into groups by joining them in pairs."""

from collections.abc import Hashable, Iterable
from typing import Generic, TypeVar

Item = TypeVar("Item", bound=Hashable)


class Partition(Generic[Item]):
    def __init__(self) -> None:
        self._parent: dict[Item, Item] = {}

    def leader(self, item: Item) -> Item:
        """The one item that stands for all of this item's group."""
        while (parent := self._parent.get(item, item)) != item:
            self._parent[item] = self._parent.get(parent, parent)
            item = parent
        return item

    def join(self, items: Iterable[Item]) -> None:
        """The first item's leader leads them all."""
        leaders = [self.leader(item) for item in items]
        self._parent.update(dict.fromkeys(leaders, leaders[0]) if leaders else {})
