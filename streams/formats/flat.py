"""The user's own objects, flat or nested. A nested field's name is its path, as in `imu.acc.0`."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

import msgspec

from msgode.streams.formats.mould import Mould
from msgode.streams.formats.parser import Row, check_batch, parse_json
from msgode.streams.records import MAX_DEPTH, MAX_FIELDS, MAX_NAME, Origin, Reason, UnfitError
from msgode.streams.roles import STREAM_FIELDS, TIME_FIELDS

_NESTED = dict, list
# A mould is made after so many messages in a row that had none, and then after each doubling of that.
_FIRST_MOULD = 16


class Flat:
    streams: Sequence[str] = STREAM_FIELDS
    times: Sequence[str] = TIME_FIELDS

    def __init__(self, records: str | None, load: Callable[[bytes], Any] | None = None) -> None:
        """`records` names a list of objects in each message. `load` parses a message that is not JSON."""
        self._records, self._load = records, load or partial(parse_json, msgspec.json.Decoder())
        self._moulds = not (records or load)
        self._mould: Mould | None = None
        self._misses = 0

    def rows(self, origin: Origin) -> Sequence[Row | UnfitError]:
        if self._mould and (values := self._mould.values(origin.value)):
            self._misses = 0
            return [(self._mould, values)]
        message = self._load(origin.value)
        if self._records:
            message = self._unpacked(message, self._records)
        if type(message) is not list or not message:
            row, self._misses = _row(message), self._misses + 1
            if self._moulds and self._misses >= _FIRST_MOULD and self._misses.bit_count() == 1 and type(row) is tuple:
                self.names(row)  # It refuses what is past a limit.
                with suppress(ValueError):
                    self._mould = Mould(message)
            return [row]
        check_batch(len(message))
        return [*map(_row, message)]

    def names(self, row: Row) -> tuple[list[str], int]:
        if isinstance(row[0], Mould):
            return row[0].names, 0
        paths: list[tuple[str, ...]] = [()]
        for at, value in enumerate(row[1]):
            if type(value) in _NESTED:
                if len(paths[at]) == MAX_DEPTH:
                    raise UnfitError(Reason.TOO_LARGE, f"a message may be nested at most {MAX_DEPTH} deep")
                if sum(map(len, paths[at])) > 2 * MAX_NAME:
                    raise UnfitError(Reason.TOO_LARGE, f"a name may have at most {MAX_NAME} characters")
                paths += [(*paths[at], str(key)) for key in (value if type(value) is dict else range(len(value)))]
        return ["" if type(value) in _NESTED else ".".join(path) for path, value in zip(paths, row[1], strict=True)], 0

    @staticmethod
    def _unpacked(message: Any, field: str) -> list[Any]:
        """Each object in the list `field`, with the fields beside that list."""
        key = next((key for key in message if key.casefold() == field.casefold()), None) if type(message) is dict else 0
        if not key or type(items := message.pop(key)) is not list:
            raise UnfitError(Reason.BAD_FIELD, f"there is no list {field!r}, which input.records names")
        shared = _row(message)
        if not isinstance(shared, UnfitError) and len(items) * len(shared[1]) > 10 * MAX_FIELDS:
            raise UnfitError(Reason.TOO_LARGE, f"a message's records may share at most {10 * MAX_FIELDS} fields in all")
        return [message | item if type(item) is dict else item for item in items]


def _row(message: Any) -> Row | UnfitError:
    """The object and all that it holds, level by level. The keys, lengths and types fix every path."""
    if type(message) is not dict:
        return UnfitError(Reason.BAD_FIELD, "a message must be an object, or a list of objects")
    shape: list[str | int] = []
    values: list[Any] = [message]
    for value in values:
        if (kind := type(value)) is dict:
            shape += value
            values += value.values()
        elif kind is list:
            values += value
        else:
            continue
        shape.append(len(value))
        if len(values) > MAX_FIELDS:
            raise UnfitError(Reason.TOO_LARGE, f"a message may have at most {MAX_FIELDS} fields")
    return (tuple(shape), *map(type, values)), values
