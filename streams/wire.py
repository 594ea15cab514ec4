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

_Name = Annotated[str, Meta(min_length=1, max_length=records.MAX_NAME)]
_Label = _Name | int
_Value = Annotated[float, Meta(ge=-records.MAX_VALUE, le=records.MAX_VALUE)] | None


class _Edge(Struct, array_like=True, forbid_unknown_fields=True):
    source: _Label
    target: _Label
    kind: _Name | float | None = None


class _Message(Struct):
    stream: _Label
    t: int | float | str
    nodes: dict[_Name, Annotated[list[_Value], Meta(min_length=1)]]
    edges: list[_Edge] | None = None
    run: Annotated[str, Meta(max_length=records.MAX_NAME)] | int | None = None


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
        return Rejection(Reason.BAD_VALUE if "$.nodes[" in str(error) else Reason.BAD_FIELD, str(error), origin)
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        return Rejection(Reason.NOT_JSON, str(error), origin)
    except RecursionError:
        return Rejection(Reason.TOO_LARGE, "the JSON is nested too deeply", origin)
    try:
        t = clock.seconds(message.t)
    except (ValueError, OverflowError) as error:
        return Rejection(Reason.BAD_TIME, f"t is neither seconds nor ISO 8601: {str(error)[:200]}", origin)
    edges = None
    if message.edges is not None:
        edges = [(str(edge.source), str(edge.target), _kind(edge.kind)) for edge in message.edges]
    run = None if message.run is None else str(message.run)
    return Observation(str(message.stream), t, message.nodes, edges, run, origin)


def vet(record: Record) -> Record:
    """Hold an observation that was built in Python, not decoded, to the same bounds."""
    if isinstance(record, Observation) and not record.origin.topic:
        if not abs(record.t) < MAX_SECONDS:
            return Rejection(Reason.BAD_TIME, f"t is {record.t}", record.origin)
        for name, row in record.nodes.items():
            if not len(row) or any(value is not None and abs(value) > records.MAX_VALUE for value in row):
                return Rejection(Reason.BAD_VALUE, f"node {name!r} has no values, or a wild one", record.origin)
    return record


def _kind(kind: str | float | None) -> str:
    return f"{kind:.12g}" if isinstance(kind, float) else kind or ""


def encode(record: Observation | Output) -> bytes:
    if isinstance(record, Observation):
        fields: dict[str, object] = {"stream": record.stream, "t": record.t, "nodes": record.nodes}
        if record.edges is not None:
            fields["edges"] = [edge if edge[2] else edge[:2] for edge in record.edges]
        if record.run is not None:
            fields["run"] = record.run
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
    room = limit - len(encode(msgspec.structs.replace(output, nodes={}))) - 64
    groups: list[list[str]] = []
    left = 0
    for name, node in output.nodes.items():
        size = len(_encoder.encode({name: node}))
        if size > left:
            groups.append([])
            left = room
        groups[-1].append(name)
        left -= size
    for part, names in enumerate(groups):
        nodes = {name: output.nodes[name] for name in names}
        yield encode(msgspec.structs.replace(output, nodes=nodes, part=part, parts=len(groups)))
