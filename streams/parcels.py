"""Named byte strings of any size, as Kafka records.

Part n has the key `<name>#<n>`. Its value is `msgode1`, n and the number of parts in 4 bytes each, 16 bytes of the
whole's SHA-256, and then its share of the bytes.
"""

import hashlib
import struct
from collections import OrderedDict
from typing import NamedTuple

MAX_BYTES = 256 << 20
_MAGIC = b"msgode1"
_HEAD = struct.Struct(">7sII16s")
# What a part costs to hold, beyond its bytes.
_BOOKKEEPING = 512

Part = tuple[bytes, bytes | None]
"""A key, and its value or a tombstone."""


class Parcel(NamedTuple):
    name: str
    data: bytes | None
    """None where it was erased."""


class DamagedError(ValueError):
    pass


def split(name: str, data: bytes, limit: int) -> list[Part]:
    """Parts whose key and value together have about `limit` bytes at most."""
    room = max(limit - _HEAD.size - len(name.encode()), 64)
    starts, digest = range(0, len(data) or 1, room), _digest(data)
    return [
        (_key(name, part), _HEAD.pack(_MAGIC, part, len(starts), digest) + data[start : start + room])
        for part, start in enumerate(starts)
    ]


def erase(name: str, parts: int) -> list[Part]:
    return [(_key(name, part), None) for part in range(parts)]


def place(key: bytes | None) -> tuple[str, int]:
    """The name and the part's number. Raises DamagedError."""
    name, _, number = (key or b"").rpartition(b"#")
    if not (name and number.isdigit() and len(number) < 10):
        raise DamagedError("its key is not a name and a part's number")
    return name.decode(errors="replace"), int(number)


def is_part(key: bytes | None, value: bytes | None) -> bool:
    return b"#" in (key or b"") and (value is None or value.startswith(_MAGIC))


class Joiner:
    """Takes parts in any order, and more than once. Past a bound, it forgets the oldest unfinished parcel."""

    def __init__(self) -> None:
        self._unfinished: OrderedDict[tuple[str, int, bytes], dict[int, bytes]] = OrderedDict()
        self._held = 0

    def add(self, key: bytes | None, value: bytes | None) -> Parcel | None:
        """The parcel that this record completes, if any. Raises DamagedError."""
        name, number = place(key)
        if value is None:
            return None if number else Parcel(name, None)
        if len(value) < _HEAD.size:
            raise DamagedError("it is cut short")
        magic, part, count, digest = _HEAD.unpack_from(value)
        if magic != _MAGIC or not number == part < count:
            raise DamagedError("it has an unknown form")
        parts = self._unfinished.setdefault(which := (name, count, digest), {})
        self._held -= len(parts[part]) + _BOOKKEEPING if part in parts else 0
        parts[part] = value[_HEAD.size :]
        self._held += len(parts[part]) + _BOOKKEEPING
        if len(parts) < count:
            while self._held > 2 * MAX_BYTES:
                self._release(next(iter(self._unfinished)))
            return None
        self._release(which)
        data = b"".join(parts[part] for part in range(count))
        if _digest(data) != digest:
            raise DamagedError("it is damaged: its hash does not match")
        return Parcel(name, data)

    def _release(self, which: tuple[str, int, bytes]) -> None:
        self._held -= sum(len(part) + _BOOKKEEPING for part in self._unfinished.pop(which).values())


def _key(name: str, part: int) -> bytes:
    return f"{name}#{part}".encode()


def _digest(data: bytes) -> bytes:
    return hashlib.sha256(data).digest()[:16]
