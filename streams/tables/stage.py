"""Copies a table's files into the DuckDB table `rows`, which spills to disk, to be surveyed there.

`stamp` is a row's time as written. `numbers` holds its other cells,
with null for any that is not a plain number. Only a row that has such a cell keeps its `texts`.
"""

import re

from duckdb import DuckDBPyConnection

from msgode.streams.mapping import Input, listed
from msgode.streams.records import InputError, UnfitError
from msgode.streams.roles import TIME_FIELDS, assign, matcher
from msgode.streams.tables.sheet import Sheet

MEMORY_MB = 256
# DuckDB works on 2,048 rows at a time, however wide they are.
_COLUMN_MB = 0.4
_CLOCK = re.compile(r"\d\d?:\d\d")


class Stage:
    def __init__(self, database: DuckDBPyConnection, mapping: Input) -> None:
        self.headers: dict[tuple[str, ...], int] = {}
        """The names of the cells in `numbers`, for each `header`."""
        self.time = ""
        """The time column's name."""
        self._database, self._mapping, self._widest = database, mapping, 0
        database.execute("""create table rows (file int, row bigint, header int, stream varchar, run varchar,
            node varchar, feature varchar, stamp varchar, ragged bool, numbers double[], texts varchar[])""")

    def add(self, number: int, name: str, sheet: Sheet) -> None:
        mapping, names = self._mapping, sheet.names
        try:
            roles = assign([*names, "$file"], mapping, ("stream",), TIME_FIELDS)
        except UnfitError as error:
            advice = ", or input.columns if the table has no header" * (not sheet.header and bool(sheet.first))
            raise InputError(f"{error}{advice}") from None
        for pattern in () if number or mapping.node else listed(mapping.ignore):
            if "*" not in pattern and not any(map(matcher((pattern,)), names)):
                raise InputError(f"it has no column {pattern!r}, which input.ignore names")
        time, rest = roles.time, roles.rest
        dates = [at for at in rest if names[at].casefold() == "date"]
        if time and not mapping.time and sheet.first and _CLOCK.match(sheet.first[time[0]]):
            time, rest = dates[:1] + time, [at for at in rest if at not in dates[:1]]
        self.time = " ".join([*names, "$file"][at] for at in time)
        header = self.headers.setdefault(tuple(names[at] for at in rest), len(self.headers))
        self._widest = max(self._widest, len(names))
        self._database.execute(f"set memory_limit = '{MEMORY_MB + _COLUMN_MB * self._widest:.0f}MB'")

        def joined(places: list[int], between: str) -> str:
            parts = (f"nullif(trim({[*sheet.cells, '$name'][at]}::varchar), '')" for at in places)
            return f"nullif(concat_ws('{between}', {', '.join(parts)}), '')" if places else "null::varchar"

        labels = ", ".join(
            f"{joined(getattr(roles, role), '/')} as {role}" for role in ("stream", "run", "node", "feature")
        )
        kind = "double" if all(sheet.numeric[at] for at in rest) else "varchar"
        cells = f"[{', '.join(f'{sheet.cells[at]}::{kind}' for at in rest)}]::{kind}[]"
        named = max(at for at, own in enumerate(names) if own) + 1
        ragged = " or ".join(["false", *(f"trim({cell}) != ''" for cell in sheet.cells[named:] if sheet.first)])
        if sheet.first:
            # A quote that is never closed takes the rows after it into one cell.
            text = f"concat({', '.join(sheet.cells)})"
            ragged = rf"""case when regexp_matches({text}, '\n\d') and len(string_split({text}, $delimiter)) >= {named}
                then error('a quote is not closed in row ' || row_number() over ()) else {ragged} end"""
        # With a decimal comma, 1.234 is not the plain number that it seems to be.
        odd = "true" if mapping.decimal == "," and kind == "varchar" else "list_count(numbers) < list_count(cells)"
        self._database.execute(
            f"""insert into rows
            select {number}, row, {header}, stream, run, node, feature, stamp, ragged,
                try_cast(cells as double[]) as numbers, case when {odd} then cells::varchar[] end
            from (select row_number() over () as row, {labels}, {joined(time, " ")} as stamp,
                {ragged} as ragged, {cells} as cells, $name from {sheet.source})
            where row > {sheet.header} and (stamp is not null or list_count(numbers) > 0
                or trim(array_to_string(cells, '')) != '')""",
            sheet.parameters | {"name": name},
        )
