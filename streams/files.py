"""Recordings on disk, as records."""

import codecs
import zlib
from collections.abc import Iterator
from gzip import BadGzipFile
from itertools import chain, islice
from pathlib import Path

from msgspec.structs import replace

from msgode.streams.decoding import Decode, decoder
from msgode.streams.mapping import Input
from msgode.streams.paths import LINES, files_of, kind_of, open_bytes, stem_of
from msgode.streams.records import MAX_RECORD_BYTES, InputError, Origin, Reason, Record, Rejection


def read(path: Path, mapping: Input) -> Iterator[Record]:
    """A file, or a folder of them. Raises InputError at once if it is missing, of an unknown kind, or unreadable."""
    files, kinds = files_of(path), LINES + (".txt",) * (mapping.format == "influx")
    lines = [name for name, file in files.items() if kind_of(file) in kinds]
    if not lines:
        from msgode.streams.tables.reader import read_table

        records = read_table(path, files, mapping, stem_of(path))
    elif table := next((name for name in files if kind_of(files[name]) not in kinds), None):
        raise InputError(f"the folder {path} has both messages, in {lines[0]}, and a table, {table}")
    else:
        # Kafka's tools write an Avro topic out as JSON.
        decode = decoder(replace(mapping, format="json") if mapping.format == "avro" else mapping, stem_of(path))
        records = chain.from_iterable(_read_lines(name, file, decode) for name, file in files.items())
    return chain(list(islice(records, 1)), records)


def _read_lines(name: str, path: Path, decode: Decode) -> Iterator[Record]:
    number = 0
    with open_bytes(path) as file:
        try:
            while line := file.readline(MAX_RECORD_BYTES + 8):
                number += 1
                rest = line
                while rest and not rest.endswith(b"\n"):
                    rest = file.readline(MAX_RECORD_BYTES)
                line = line.removeprefix(codecs.BOM_UTF8).rstrip(b"\r\n")
                if number == 1 and line.strip() == b"[":
                    raise InputError(f"{path} is one JSON list; write a message on each line, as `jq -c '.[]'` does")
                if line and not line.isspace() and not line.startswith(b"#"):
                    yield from decode(Origin(name, 0, number, line))
        except (EOFError, BadGzipFile, zlib.error) as error:
            yield Rejection(Reason.UNREADABLE, f"the rest of the file is damaged: {error}", Origin(name, 0, number + 1))
