"""The native JSON form of every record."""

import base64
from collections.abc import Iterator
from typing import Annotated, Any

import msgspec
import numpy as np
import orjson
from msgspec import Meta, Struct

from msgode.streams import records
from msgode.streams.records import Forecast, Observation, Origin, Output, Reason, Record, Rejection
from msgode.streams.times import MAX_SECONDS, TimeFormat

KEPT_BYTES = 64 * 1024
_OTHER_FORMS = "; for messages of another form, set input.format"

_Name = Annotated[str, Meta(min_length=1, max_length=records.MAX_NAME)]
_Label = _Name | int
_Value = Annotated[float, Meta(ge=-records.MAX_VALUE, le=records.MAX_VALUE)] | None


class Edge(Struct, array_like=True, forbid_unknown_fields=True, frozen=True):
    source: _Label
    target: _Label
    kind: _Name | float | None = None

    def link(self) -> tuple[str, str, str]:
        kind = f"{self.kind:.12g}" if isinstance(self.kind, float) else self.kind or ""
        return str(self.source), str(self.target), kind


class _Message(Struct):
    stream: _Label
    t: int | float | str
    nodes: dict[_Name, Annotated[list[_Value], Meta(min_length=1)]]
    edges: list[Edge] | None = None
    run: Annotated[str, Meta(max_length=records.MAX_NAME)] | int | None = None
    features: dict[_Name, tuple[_Name, ...]] | None = None


def _plain(value: Any) -> Any:
    if isinstance(value, np.ndarray):
        # msgspec would need a Python float for each value, which takes twice as long.
        return msgspec.Raw(orjson.dumps(np.ascontiguousarray(value), option=orjson.OPT_SERIALIZE_NUMPY))
    if isinstance(value, np.generic):
        return value.item()
    raise NotImplementedError(type(value))


_decoder = msgspec.json.Decoder(_Message)
_encoder = msgspec.json.Encoder(enc_hook=_plain)


def decode(origin: Origin, clock: TimeFormat) -> Record:
    """The observation in `origin.value`, or why there is none. Never raises."""
    if len(origin.value) > records.MAX_RECORD_BYTES:
        return Rejection(Reason.TOO_LARGE, f"a record may have at most {records.MAX_RECORD_BYTES} bytes", origin)
    try:
        message = _decoder.decode(origin.value)
    except msgspec.ValidationError as error:
        detail = str(error) + _OTHER_FORMS * ("missing required" in str(error))
        return Rejection(Reason.BAD_VALUE if "$.nodes[" in detail else Reason.BAD_FIELD, detail, origin)
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        return Rejection(Reason.NOT_JSON, str(error), origin)
    except RecursionError:
        return Rejection(Reason.TOO_LARGE, "the JSON is nested too deeply", origin)
    try:
        t = clock.seconds(message.t)
    except (ValueError, OverflowError) as error:
        return Rejection(Reason.BAD_TIME, f"t is neither seconds nor ISO 8601: {str(error)[:200]}", origin)
    for node, names in message.features.items() if message.features else ():
        if not len(names) == len(set(names)) == len(message.nodes.get(node, ())) > 0:
            return Rejection(Reason.BAD_FIELD, f"features must name each value of node {node!r} once", origin)
    edges = None if message.edges is None else [edge.link() for edge in message.edges]
    run = None if message.run is None else str(message.run)
    return Observation(str(message.stream), t, message.nodes, edges, run, origin, message.features)


def vet(record: Record) -> Record:
    """Hold an observation that was built in Python, not decoded, to the same bounds."""
    if isinstance(record, Observation) and not record.origin.topic:
        if not abs(record.t) < MAX_SECONDS:
            return Rejection(Reason.BAD_TIME, f"t is {record.t}", record.origin)
        for name, row in record.nodes.items():
            if not len(row) or any(value is not None and abs(value) > records.MAX_VALUE for value in row):
                return Rejection(Reason.BAD_VALUE, f"node {name!r} has no values, or a wild one", record.origin)
    return record


def encode(record: Observation | Output) -> bytes:
    if isinstance(record, Observation):
        fields: dict[str, object] = {"stream": record.stream, "t": record.t, "nodes": record.nodes}
        if record.edges is not None:
            fields["edges"] = [edge if edge[2] else edge[:2] for edge in record.edges]
        if record.run is not None:
            fields["run"] = record.run
        if record.features:
            fields["features"] = record.features
        return _encoder.encode(fields)
    if isinstance(record, Rejection):
        origin = record.origin
        fields = {"reason": record.reason, "detail": record.detail}
        fields |= {"topic": origin.topic, "partition": origin.partition, "offset": origin.offset}
        fields["value_base64"] = base64.b64encode(origin.value[:KEPT_BYTES]).decode()
        if len(origin.value) > KEPT_BYTES:
            fields["truncated"] = True
        return _encoder.encode(fields)
    return _encoder.encode(record)


def encode_within(output: Observation | Output, limit: int) -> Iterator[bytes]:
    """One record, or for a forecast of more than `limit` bytes, parts that each hold some of its nodes."""
    whole = encode(output)
    if len(whole) <= limit or not isinstance(output, Forecast):
        yield whole
        return
    room = limit - len(encode(msgspec.structs.replace(output, nodes={}, features=None))) - 64
    groups: list[list[str]] = []
    left, named = 0, output.features or {}
    for name, node in output.nodes.items():
        size = len(_encoder.encode({name: node})) + (len(_encoder.encode({name: named[name]})) if name in named else 0)
        if size > left:
            groups.append([])
            left = room
        groups[-1].append(name)
        left -= size
    for part, names in enumerate(groups):
        nodes = {name: output.nodes[name] for name in names}
        features = {name: named[name] for name in names if name in named} or None
        yield encode(msgspec.structs.replace(output, nodes=nodes, features=features, part=part, parts=len(groups)))
