"""One file of a table: its columns' names, and the query that gives its cells."""

import glob
import gzip
import re
import shutil
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from io import TextIOWrapper
from itertools import islice
from pathlib import Path
from typing import Any

import clevercsv
from duckdb import DuckDBPyConnection

from msgode.streams.mapping import Input, listed
from msgode.streams.paths import PARQUET, is_gzipped, kind_of, open_bytes
from msgode.streams.records import MAX_CHANNELS, MAX_DEPTH, MAX_RECORD_BYTES, InputError
from msgode.streams.roles import TIME_FIELDS

# The header is among so many rows, and the dialect shows in so many characters.
TOP_ROWS, SAMPLE = 100, 1 << 15
MAX_COLUMNS = MAX_CHANNELS + 100
_NUMBER = re.compile(r"[-+]?[.,]?\d[\d.,]*+([eE][-+]?\d+)?|nan", re.IGNORECASE)
_NUMERIC_TYPES = re.compile("u?(tiny|small|big|huge)?int(eger)?|float|double|decimal")


@dataclass(frozen=True, slots=True)
class Sheet:
    names: list[str]
    """Empty for a column that has none."""
    cells: list[str]
    """An expression for each column."""
    numeric: list[bool]
    """Whether the file itself says that a column holds numbers."""
    source: str
    parameters: dict[str, Any]
    header: int = 0
    """The rows above the data."""
    first: Sequence[str] = ()
    """The first row of data, where it is text."""


def open_sheet(database: DuckDBPyConnection, path: Path, mapping: Input, scratch: Path) -> Sheet:
    if kind_of(path) != PARQUET:
        return _delimited(database, path, mapping)
    if is_gzipped(path):
        with gzip.open(path) as packed, (path := scratch / "unpacked.parquet").open("wb") as unpacked:
            shutil.copyfileobj(packed, unpacked)
    return _parquet(database, path)


def _delimited(database: DuckDBPyConnection, path: Path, mapping: Input) -> Sheet:
    with TextIOWrapper(open_bytes(path), mapping.encoding) as file:
        lines = list(islice(iter(lambda: file.readline(MAX_RECORD_BYTES), ""), TOP_ROWS))
    # DuckDB's own sniffer takes decimal commas for delimiters, once it has to allow for a title.
    dialect = clevercsv.Detector().detect("".join(lines)[:SAMPLE].replace("\0", ""), [",", ";", "\t", "|"])
    delimiter = mapping.delimiter or (dialect and dialect.delimiter) or ","
    # A spare column shows which rows are too long.
    width = _within_limit(max((line.count(delimiter) for line in lines), default=0) + 2)
    source = """read_csv($path, auto_detect = false, header = false, columns = $columns, delim = $delimiter,
        quote = '"', escape = '"', null_padding = true, strict_mode = false, parallel = false, encoding = $encoding,
        compression = $compression, hive_partitioning = false)"""
    parameters = {
        "path": glob.escape(str(path.resolve())),
        "columns": {f"c{at}": "varchar" for at in range(width)},
        "delimiter": delimiter,
        "encoding": mapping.encoding,
        "compression": "gzip" if is_gzipped(path) else "none",
    }
    top = database.execute(f"select * from {source} limit {TOP_ROWS}", parameters).fetchall()
    rows = [[(cell or "").lstrip("\ufeff").strip() for cell in row] for row in top]
    header, names = _header(rows, mapping)
    first = next((row for row in rows[header:] if any(row)), ())
    return Sheet(names, [f"c{at}" for at in range(width)], [False] * width, source, parameters, header, first)


def _header(rows: list[list[str]], mapping: Input) -> tuple[int, list[str]]:
    """Its row, from 1, and its names. It is the fullest row that names the time, or else the first that is no title."""
    filled = [sum(map(bool, row)) for row in rows]
    if not any(filled):
        return len(rows), []
    times = {name.casefold() for name in listed(mapping.time) or TIME_FIELDS}
    heads = [[row[0].lstrip("# "), *row[1:]] for row in rows]
    timed = [at for at, head in enumerate(heads) if not times.isdisjoint(map(str.casefold, head))]
    wide = [at for at, count in enumerate(filled) if 2 * count > max(filled)]
    wide = [at for at in wide if not rows[at][0].startswith("#")] or wide
    data = next((at for at in wide if _is_data(rows[at])), None)
    above = [at for at in range(len(rows)) if 2 * filled[at] > max(filled) and (data is None or at < data)]
    found = max([at for at in timed if at in above] or above or timed, key=filled.__getitem__, default=None)
    if found is not None and not mapping.columns:
        return found + 1, heads[found]
    width = max(at + 1 for row in rows[data or 0 :][:5] for at, cell in enumerate(row) if cell)
    names = list(mapping.columns) or [f"c{at + 1}" for at in range(width)]
    if mapping.nodes and not (mapping.columns or isinstance(mapping.nodes, dict)):
        suffixes = [mapping.split + feature for feature in mapping.features] or [""]
        names = [node + suffix for node in mapping.nodes for suffix in suffixes]
    if len(names) != width:
        raise InputError(f"it has {width} columns, and the mapping names {len(names)}: set input.columns")
    return data or 0 if found is None else found + 1, names + [""] * (len(rows[0]) - width)


def _is_data(row: list[str]) -> bool:
    """Columns numbered from 0, as pandas writes them, make a header too."""
    cells = [cell for cell in row if cell]
    numbered = cells[1:] and cells == [str(at) for at in range(len(cells))]
    return not numbered and 2 * sum(bool(_NUMBER.fullmatch(cell)) for cell in cells) >= len(cells)


def _parquet(database: DuckDBPyConnection, path: Path) -> Sheet:
    source, parameters = "read_parquet($path, hive_partitioning = false)", {"path": glob.escape(str(path.resolve()))}

    def leaves(name: str, cell: str, kind: Any, depth: int) -> Iterator[tuple[str, str, bool]]:
        if depth > MAX_DEPTH:
            raise InputError(f"a column may be nested at most {MAX_DEPTH} deep")
        if kind.id == "struct":
            for at, (key, inner) in enumerate(kind.children, 1):
                yield from leaves(f"{name}.{key}", f"struct_extract_at({cell}, {at})", inner, depth + 1)
        elif kind.id == "list":
            [(length,)] = database.execute(f"select max(len({cell})) from {source}", parameters).fetchall()
            for at in range(_within_limit(length or 0)):
                yield from leaves(f"{name}.{at}", f"({cell})[{at + 1}]", kind.children[0][1], depth + 1)
        elif not name.startswith("__index_level_") or kind.id.startswith("timestamp"):
            # pandas stores an index that has no name like this.
            yield "time" if name.startswith("__index_level_") else name, cell, bool(_NUMERIC_TYPES.fullmatch(kind.id))

    described = database.execute(f"select * from {source} limit 0", parameters).description
    source += f" as file({', '.join(f'c{at}' for at in range(len(described)))})"
    found = (leaf for at, (name, kind, *_) in enumerate(described) for leaf in leaves(name, f"c{at}", kind, 0))
    columns = list(islice(found, MAX_COLUMNS + 1))
    _within_limit(len(columns))
    names, cells, numeric = ([column[part] for column in columns] for part in range(3))
    return Sheet(names, cells, numeric, source, parameters)  # type: ignore[arg-type]


def _within_limit(columns: int) -> int:
    if columns > MAX_COLUMNS:
        raise InputError(f"a table may have at most {MAX_COLUMNS} columns")
    return columns
