"""Which files make up a recording, and of what kind they are."""

import gzip
from pathlib import Path
from typing import IO, cast

from msgode.streams.records import InputError
from msgode.streams.roster import by_name

JSON_LINES = (".jsonl", ".ndjson", ".json")
LINES = (*JSON_LINES, ".lp")
PARQUET = ".parquet"
TABLES = (".csv", ".tsv", ".txt", PARQUET)


def is_gzipped(path: Path) -> bool:
    return path.suffix.lower() == ".gz"


def kind_of(path: Path) -> str:
    return _unpacked(path).suffix.lower()


def stem_of(path: Path) -> str:
    return path.resolve().name if path.is_dir() else _unpacked(path).stem


def open_bytes(path: Path) -> IO[bytes]:
    return cast(IO[bytes], gzip.open(path) if is_gzipped(path) else path.open("rb"))


def files_of(path: Path) -> dict[str, Path]:
    """By their names within it, in order. A folder's hidden files, and those of other kinds, are left out."""
    kinds = f"one of {', '.join(LINES + TABLES)}, with or without .gz"
    if path.is_dir():
        found = {str(file.relative_to(path)): file for file in path.rglob("*") if kind_of(file) in LINES + TABLES}
        names = [name for name in found if found[name].is_file() and not any(p[0] in "._" for p in Path(name).parts)]
        if not names:
            raise InputError(f"the folder {path} has no file that ends in {kinds}")
        return {name: found[name] for name in by_name(names)}
    if not path.is_file():
        raise InputError(f"{path} is not a file or a folder")
    if kind_of(path) not in LINES + TABLES:
        raise InputError(f"{path} must end in {kinds}")
    return {path.name: path}


def spare(recording: Path, *outputs: Path) -> None:
    """Refuse to write over the recording that is being read, or into it."""
    for output in outputs:
        if output.exists() and output.samefile(recording):
            raise InputError(f"the output would overwrite the recording {recording}")
        if output.resolve().is_relative_to(recording.resolve()) and recording.is_dir():
            raise InputError(f"the output would become part of the recording {recording}: write it elsewhere")


def _unpacked(path: Path) -> Path:
    return path.with_suffix("") if is_gzipped(path) else path
