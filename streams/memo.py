"""A cache for what is worked out from users' field names, of which there may be no end."""

from collections.abc import Hashable
from typing import TypeVar

_T = TypeVar("_T")

ROOM = 32 << 20


class Memo(dict[Hashable, _T]):
    """It starts afresh when full, so that a hit costs no more than a dictionary's."""

    def __init__(self, room: int = ROOM) -> None:
        self._room, self._used = room, 0

    def keep(self, key: Hashable, value: _T, size: int) -> _T:
        """`size` is roughly the entry's bytes."""
        if self._used > self._room:
            self.clear()
            self._used = 0
        self[key] = value
        self._used += size + 500
        return value
