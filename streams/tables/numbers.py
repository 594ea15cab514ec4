"""Which columns of the staged rows hold numbers, and how those are written."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from duckdb import DuckDBPyConnection

from msgode.streams.records import InputError
from msgode.streams.roles import BLANKS

_FILLED = f"lower(trim(cell)) not in {BLANKS}"
_SPACES = r"\s\p{Z}''\x{2019}"


@dataclass(slots=True)
class Column:
    filled: int = 0
    numbers: int = 0
    commas: int = 0
    """Numbers with a comma."""
    grouped: int = 0
    """Those of them in which it could mark thousands."""
    digits: int = 0
    """Cells that look like a number in some spelling."""
    example: str = ""


def number(cell: str, decimal: str | None) -> str:
    """An expression for the text `cell` as a number. Grouping is understood only where the decimal mark is given."""
    cell = f"replace({cell}, chr(8722), '-')"
    if decimal:
        cell = f"regexp_replace({cell}, '[{'.' if decimal == ',' else ','}{_SPACES}](\\d\\d\\d)', '\\1', 'g')"
    return f"try_cast({cell if decimal == '.' else f'''replace({cell}, ',', '.')'''} as double)"


def values(decimal: str | None) -> str:
    """An expression for a row's numbers. Other text becomes infinity, which is then refused like any wild value."""
    plain = "null" if decimal == "," else "try_cast(cell as double)"
    cell = f"coalesce({plain}, case when {_FILLED} then coalesce({number('cell', decimal)}, 'inf') end)"
    return f"case when texts is null then numbers else list_transform(texts, lambda cell: {cell}) end"


def survey(database: DuckDBPyConnection, keys: Sequence[Sequence[str]], decimal: str | None) -> dict[str, Column]:
    """Each column over all files, by the `keys` that each header gives its cells."""
    columns: dict[str, Column] = defaultdict(Column)
    plain = database.execute("""select header, place, count(*) from (
        select header, unnest(numbers) as own, unnest(range(len(numbers))) as place from rows
        ) where not isnan(own) group by all""")
    for header, place, count in plain.fetchall():
        column = columns[keys[header][place]]
        column.filled, column.numbers = column.filled + count, column.numbers + count
        column.digits += count
    others = database.execute(rf"""select header, place, count(*), count(own), count(own) filter (cell like '%,%'),
        count(*) filter (regexp_full_match(cell, '\s*-?[1-9]\d?\d?,\d\d\d\s*')),
        count(*) filter (regexp_full_match(cell, '[^\pL\d]*\d+([{_SPACES},.]\d\d\d)*([.,]\d+)?[^\pL\d]*')), max(cell)
        from (select *, {number("cell", decimal)} as own from (
            select header, unnest(numbers) as plain, unnest(texts) as cell, unnest(range(len(texts))) as place
            from rows where texts is not null
        ) where plain is null and {_FILLED}) group by all""")
    for header, place, *counts, example in others.fetchall():
        column = columns[keys[header][place]]
        for name, count in zip(("filled", "numbers", "commas", "grouped", "digits"), counts, strict=True):
            setattr(column, name, getattr(column, name) + count)
        column.example = example
    return columns


def numeric(columns: Iterable[tuple[str, Column]], decimal: str | None) -> set[str]:
    """The names of those in which most filled cells are numbers. Raises InputError where that is unclear."""
    columns = list(columns)
    found = {name for name, column in columns if 2 * column.numbers > column.filled}
    settled = decimal or any(column.commas > column.grouped for name, column in columns if name in found)
    for name, column in columns:
        if column.grouped and name in found and not settled:
            raise InputError(f"in column {name!r} a comma may mark decimals or thousands: set input.decimal to , or .")
        if 2 * column.digits > column.filled and name not in found:
            raise InputError(
                f"column {name!r} has values like {column.example[:40]!r}, which are not plain numbers: set "
                "input.decimal if they are grouped, save them without units, or list the column in input.ignore"
            )
    return found
