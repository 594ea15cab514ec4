"""SenML packs in JSON (RFC 8428). Records in a row that share a base name and a time make one row."""

import re
from collections.abc import Sequence
from typing import Annotated, Any

import msgspec

from msgode.streams.formats.parser import Row, check_batch, parse_json
from msgode.streams.records import LONE, MAX_NAME, Origin, Reason, UnfitError
from msgode.streams.times import MAX_SECONDS

VERSION = 10
# A smaller time is relative to now (section 4.5.3).
ABSOLUTE = 2**28
_MUST_UNDERSTAND = re.compile(rb'_"\s*:')
_Name = Annotated[str, msgspec.Meta(max_length=MAX_NAME)]


class _Record(msgspec.Struct, gc=False):
    n: _Name = ""
    u: _Name = ""
    v: float | None = None
    s: float | None = None
    t: float = 0.0
    bn: _Name | None = None
    bu: _Name | None = None
    bv: float | None = None
    bs: float | None = None
    bt: float | None = None
    bver: int | None = None


class Senml:
    streams: Sequence[str] = ("$base",)
    times: Sequence[str] = ("$time",)
    _decoder = msgspec.json.Decoder(Annotated[list[_Record], msgspec.Meta(min_length=1)])

    def __init__(self, *, whole_names: bool) -> None:
        """With `whole_names` the base name is part of each sensor's, for when it is not the stream's."""
        self._whole_names = whole_names

    def rows(self, origin: Origin) -> Sequence[Row | UnfitError]:
        pack = parse_json(self._decoder, origin.value)
        check_batch(len(pack))
        if b'_"' in origin.value and _MUST_UNDERSTAND.search(origin.value):
            raise UnfitError(Reason.BAD_FORMAT, "the pack has a field ending in _, which must be understood")
        rows: list[tuple[list[str], list[Any]]] = []
        base, unit, level, total, start, moment = "", "", 0.0, 0.0, 0.0, None
        for record in pack:
            if not (record.bn is record.bt is record.bu is record.bv is record.bs is record.bver is None):
                if record.bn is not None and record.bn != base:
                    base, moment = record.bn, None
                start = start if record.bt is None else record.bt
                if (record.bver or 0) > VERSION:
                    raise UnfitError(Reason.BAD_FORMAT, f"the pack's SenML version is newer than {VERSION}")
                unit = unit if record.bu is None else record.bu
                level = level if record.bv is None else record.bv
                total = total if record.bs is None else record.bs
            if (value := record.v) is not None:
                value += level
            elif record.s is not None:
                value = total + record.s
            else:
                continue
            if start + record.t != moment:
                moment = start + record.t
                prefix = base * self._whole_names
                names, values = [prefix], [base.rstrip(":/._-"), _absolute(moment, origin)]
                rows.append((names, values))
            names.append(record.n or record.u or unit)
            values.append(value)
        return [(tuple(names), values) for names, values in rows]

    def names(self, row: Row) -> tuple[list[str], int]:
        prefix, *names = row[0]
        return ["$base", "$time", *(prefix + name or LONE for name in names)], 0


def _absolute(t: float, origin: Origin) -> float:
    """To the microsecond, which undoes the rounding in a sum of two times. A file has no "now", so that is 0."""
    if t < ABSOLUTE and origin.timestamp:
        t += origin.timestamp / 1000
    return round(t * 1e6) / 1e6 if ABSOLUTE <= t < MAX_SECONDS else t
