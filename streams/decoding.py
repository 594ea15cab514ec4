"""From a topic's or a file's bytes to records, in the format that its mapping names."""

from collections.abc import Callable
from functools import partial
from importlib.util import find_spec

from msgspec.structs import replace

from msgode.streams import wire
from msgode.streams.formats.flat import Flat
from msgode.streams.formats.influx import Influx
from msgode.streams.formats.reader import Reader
from msgode.streams.formats.senml import Senml
from msgode.streams.formats.telegraf import Telegraf
from msgode.streams.mapping import Mapping
from msgode.streams.metronome import Metronome
from msgode.streams.records import MAX_RECORD_BYTES, InputError, Observation, Origin, Reason, Record, Rejection

Decode = Callable[[Origin], list[Record]]
"""Gives at least one record, whatever the bytes. It raises only InputError, and only if a schema registry fails."""


def decoder(mapping: Mapping, home: str | None = None) -> Decode:
    """`home` is the stream of records that name none."""
    decode, metronome = unstamped(mapping, home), metronome_of(mapping)
    return (lambda origin: [*map(metronome.stamp, decode(origin))]) if metronome else decode


def metronome_of(mapping: Mapping) -> Metronome | None:
    narrow = bool(mapping.node or mapping.feature) or mapping.format not in ("json", "avro")
    return Metronome(mapping.rate, narrow=narrow) if mapping.rate and mapping.format != "native" else None


def unstamped(mapping: Mapping, home: str | None = None) -> Decode:
    """Its records still need the mapping's metronome, if that has one."""
    if mapping.format == "native":
        return _native(mapping)
    read = _reading(mapping, home)

    def decode(origin: Origin) -> list[Record]:
        if len(origin.value) > MAX_RECORD_BYTES:
            return [Rejection(Reason.TOO_LARGE, f"a record may have at most {MAX_RECORD_BYTES} bytes", origin)]
        return read(origin) or [Rejection(Reason.BAD_FIELD, "the record holds no reading", origin)]

    return decode


def _native(mapping: Mapping) -> Decode:
    clock, links = mapping.clock, mapping.links

    def decode(origin: Origin) -> list[Record]:
        record = wire.decode(origin, clock)
        if links is not None and isinstance(record, Observation) and record.edges is None:
            record = replace(record, edges=links)
        return [record]

    return decode


def _reading(mapping: Mapping, home: str | None) -> Decode:
    parser: Flat | Senml
    match mapping.format:
        case "telegraf":
            return Telegraf(mapping, home).decode
        case "influx":
            return Influx(mapping, home).decode
        case "senml":
            parser = Senml(whole_names=bool(mapping.stream_name) or mapping.stream not in (None, "$base"))
        case "avro":
            if not (find_spec("confluent_kafka") and find_spec("fastavro")):
                raise InputError("format avro needs the extra: in msgode's folder, pip install '.[avro]'")
            from msgode.streams.formats.avro import Registry

            parser = Flat(mapping.records, Registry(mapping.registry).load)
        case _:
            parser = Flat(mapping.records)
    return partial(Reader(mapping, parser, home).read, parser.rows)
