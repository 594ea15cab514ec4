"""How the user's own messages and tables map to observations: the `input` settings."""

import re
from collections import Counter
from typing import Annotated, Any, Literal
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from msgspec import Meta, Struct, field

from msgode.streams.records import MAX_EDGES, MAX_FEATURES, MAX_NAME, MAX_NODES, Links
from msgode.streams.times import TimeFormat, TimeUnit
from msgode.streams.wire import Edge

Format = Literal["native", "json", "telegraf", "influx", "senml", "avro"]
_Name = Annotated[str, Meta(min_length=1, max_length=MAX_NAME)]
_Fields = _Name | tuple[_Name, ...]
_Row = Annotated[tuple[_Name, ...], Meta(min_length=1, max_length=MAX_FEATURES)]


class Mapping(Struct, frozen=True, forbid_unknown_fields=True):
    """docs/settings.md gives each key's meaning. Those typed `_Fields` name fields or columns."""

    format: Format = "native"
    records: _Name | None = None
    stream: _Fields | None = None
    stream_name: _Name | None = None
    run: _Fields | None = None
    time: _Fields | None = None
    time_unit: TimeUnit | None = None
    time_format: _Name | None = None
    zone: str = "UTC"
    rate: Annotated[float, Meta(ge=1e-9, le=1e9)] | None = None
    node: _Fields | None = None
    feature: _Fields | None = None
    value: _Name | None = None
    split: Annotated[str, Meta(max_length=8)] = "."
    nodes: Annotated[tuple[_Name, ...], Meta(max_length=MAX_NODES)] | dict[_Name, _Name | _Row] = ()
    features: Annotated[tuple[_Name, ...], Meta(max_length=MAX_FEATURES)] = ()
    ignore: _Fields = ()
    edges: Annotated[tuple[Edge, ...], Meta(max_length=MAX_EDGES)] | None = None
    registry: dict[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        try:
            ZoneInfo(self.zone)
        except (ZoneInfoNotFoundError, ValueError, OSError):
            raise ValueError(f"zone {self.zone!r} is not a time zone name such as Europe/Paris") from None
        for one, other in ("stream", "stream_name"), ("time", "rate"):
            if getattr(self, one) and getattr(self, other):
                raise ValueError(f"give {one} or {other}, not both")
        if self.features and isinstance(self.nodes, dict):
            raise ValueError("nodes lists each node's fields already, so leave out features")
        taken = [name for own in self.nodes.values() for name in listed(own)] if isinstance(self.nodes, dict) else []
        if twice := [name for name, count in Counter(taken or self.features).items() if count > 1]:
            raise ValueError(f"{twice[0]!r} is listed twice")
        if self.format == "avro" and "url" not in self.registry:
            raise ValueError("format avro needs registry.url")
        if len(directives := re.findall("%[^%]", self.time_format or "")) > len(set(directives)):
            raise ValueError("time_format gives one part of the date twice")

    def __repr__(self) -> str:
        return f"Mapping({self.format!r})"  # `registry` holds secrets.

    @property
    def clock(self) -> TimeFormat:
        return TimeFormat(self.time_unit, ZoneInfo(self.zone), self.time_format)

    @property
    def links(self) -> Links | None:
        return None if self.edges is None else [edge.link() for edge in self.edges]


class Input(Mapping, frozen=True, forbid_unknown_fields=True):
    """The mapping for files, and for every topic that has none of its own."""

    columns: tuple[_Name, ...] = ()
    delimiter: Annotated[str, Meta(min_length=1, max_length=4)] | None = None
    decimal: Literal[".", ","] | None = None
    encoding: Literal["utf-8", "utf-16", "latin-1"] = "utf-8"
    topics: dict[str, Mapping] = field(default_factory=dict)

    def of(self, topic: str) -> Mapping:
        return self.topics.get(topic, self)


def listed(fields: str | tuple[str, ...] | None) -> tuple[str, ...]:
    return (fields,) if isinstance(fields, str) else fields or ()
