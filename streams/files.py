"""Recordings on disk, as records."""

import codecs
from collections.abc import Iterator
from itertools import chain, islice
from pathlib import Path

from msgode.streams import wire
from msgode.streams.mapping import Input
from msgode.streams.records import MAX_RECORD_BYTES, InputError, Origin, Record

JSON_LINES = (".jsonl", ".ndjson", ".json")
TABLES = (".csv", ".tsv", ".txt")


def read(path: Path, mapping: Input) -> Iterator[Record]:
    """Raises InputError at once for a file that is missing, of an unknown kind, or an unreadable table."""
    if not path.is_file():
        raise InputError(f"{path} is not a file")
    if path.suffix.lower() in JSON_LINES:
        return _read_lines(path, mapping)
    if path.suffix.lower() in TABLES:
        from msgode.streams.tables import read_table

        records = read_table(path, mapping)
        return chain(list(islice(records, 1)), records)
    raise InputError(f"{path} must end in one of {', '.join(JSON_LINES + TABLES)}")


def spare(recording: Path, *outputs: Path) -> None:
    """Refuse to write over the file that is being read."""
    if any(output.exists() and output.samefile(recording) for output in outputs):
        raise InputError(f"the output would overwrite the recording {recording}")


def _read_lines(path: Path, mapping: Input) -> Iterator[Record]:
    clock, name, number = mapping.clock, path.name, 0
    with path.open("rb") as file:
        while line := file.readline(MAX_RECORD_BYTES + 8):
            number += 1
            rest = line
            while rest and not rest.endswith(b"\n"):
                rest = file.readline(MAX_RECORD_BYTES)
            if not line.isspace():
                yield wire.decode(Origin(name, 0, number, line.removeprefix(codecs.BOM_UTF8).rstrip(b"\r\n")), clock)
