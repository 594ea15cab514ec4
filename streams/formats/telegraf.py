"""Telegraf's JSON: one metric, or a batch of them."""

from typing import Any

import msgspec

from msgode.streams.formats.parser import check_batch, parse_json
from msgode.streams.formats.points import Point, Points
from msgode.streams.records import Origin, Reason, UnfitError

_NO_TAGS = msgspec.Raw(b"{}")


class _Metric(msgspec.Struct, gc=False):
    name: str = ""
    tags: msgspec.Raw = _NO_TAGS
    """They are parsed only when their series is new."""
    fields: dict[str, Any] | None = None
    timestamp: int | float | str | None = None
    metrics: "list[_Metric] | None" = None


_METRIC, _TAGS = msgspec.json.Decoder(_Metric), msgspec.json.Decoder(dict[str, str] | None)


class Telegraf(Points):
    def points(self, origin: Origin, faults: list[UnfitError]) -> list[Point]:
        message = parse_json(_METRIC, origin.value)
        points: list[Point] = []
        if message.metrics:
            check_batch(len(message.metrics))
        for metric in message.metrics or [message]:
            if metric.fields is None:
                faults.append(UnfitError(Reason.BAD_FIELD, "a Telegraf metric needs `fields`, and a batch `metrics`"))
            else:
                points.append(((metric.name, bytes(metric.tags)), metric.fields, metric.timestamp))
        return points

    def series(self, key: tuple[str, bytes]) -> tuple[str, dict[str, str]]:
        return key[0], parse_json(_TAGS, key[1]) or {}
