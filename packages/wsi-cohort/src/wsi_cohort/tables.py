"""Reading tables as people save them, and writing ones that are safe to open in a spreadsheet."""

import re
from collections.abc import Callable, Collection
from dataclasses import dataclass, replace
from functools import cache
from itertools import islice
from pathlib import Path

import pandas as pd

from wsi_cohort.identifiers import folded
from wsi_cohort.table_files import limit_cells, readings
from wsi_core import InputError, atomic_write

TABLE_SUFFIXES = (".csv", ".tsv", ".txt", ".xlsx")
_HEADER_WITHIN_ROWS = 50
_MISSING = {
    *("", "na", "n/a", "nan", "null", "#n/a", "-", "--", "'--"),
    *("unknown", "not reported", "not available"),
}
_GDC_GROUP = re.compile(r"(?i)(project|cases|demographic|diagnoses|treatments)\.")
_FORMULA = re.compile(r"^(?='*[=+\-@\t\r])")
_DOT_DECIMAL = r"[+-]?(?:(?:[1-9]\d{0,2}(?:,\d{3})+|\d+)(?:\.\d*)?|\.\d+)(?:[eE][+-]?\d+)?"
_COMMA_DECIMAL = r"[+-]?(?:[1-9]\d{0,2}(?:\.\d{3})+|\d+)(?:,\d+)?(?:[eE][+-]?\d+)?"


@cache
def column_key(name: str) -> str:
    """Equal for two spellings of one column."""
    return "_".join(folded(name).split())


def find_column(columns: Collection[str], name: str) -> str | None:
    """GDC's `diagnoses.age` also answers to `age`, if no other column does."""
    key = column_key(name)
    exact = [column for column in columns if column_key(column) == key]
    dotted = [
        column
        for column in columns
        if column_key(column).endswith(f".{key}") and _GDC_GROUP.match(column)
    ]
    return exact[0] if exact else dotted[0] if len(dotted) == 1 else None


@dataclass(frozen=True, eq=False)
class Table:
    path: Path
    cells: pd.DataFrame
    """Text, trimmed, indexed by the row number that a spreadsheet shows."""
    separator: str | None = None
    sheet: str | None = None
    other_sheets: tuple[str, ...] = ()
    """Those that have such a header too."""

    def has(self, name: str) -> bool:
        return find_column(list(self.cells.columns), name) is not None

    def name_of(self, name: str) -> str:
        """The column's name as the table spells it."""
        if found := find_column(list(self.cells.columns), name):
            return found
        raise InputError(self.path, f"it has no column {name!r}", self.list_columns())

    def list_columns(self) -> str:
        names = [repr(name) for name in self.cells.columns if name]
        return f"Its columns are {', '.join(names[:40])}{', and more' * (len(names) > 40)}."

    def subset(self, rows: pd.Series) -> "Table":
        return replace(self, cells=self.cells[rows])

    def text(self, name: str) -> pd.Series:
        """A column, whatever the letter case or spacing of its name."""
        key = column_key(self.name_of(name))
        column, *twins = (
            self.cells.iloc[:, i] for i, own in enumerate(self.cells) if column_key(own) == key
        )
        if not all(map(column.equals, twins)):
            raise InputError(self.path, f"two columns are called {name!r}", "Rename one of them.")
        return column

    def values(self, name: str) -> pd.Series:
        """As `text`, with NaN for each way of writing that a value is missing."""
        text = self.text(name)
        return text.mask(text.str.casefold().isin(_MISSING) | text.str.fullmatch(r"\[.*\]")).astype(
            object
        )

    def numbers(self, name: str) -> pd.Series:
        """A column of numbers with a decimal point or comma; NaN for any other cell."""
        text = self.text(name).str.normalize("NFKC").str.replace("−", "-")
        text = text.str.replace(r"(?<=\d)[\s'’](?=\d{3}(?!\d))", "", regex=True)  # noqa: RUF001
        dots = text.where(text.str.fullmatch(_DOT_DECIMAL), "nan").str.replace(",", "")
        commas = text.where(text.str.fullmatch(_COMMA_DECIMAL), "nan").str.replace(".", "")
        dots, commas = dots.astype(float), commas.str.replace(",", ".").astype(float)
        dots, commas = (numbers.where(numbers.abs() < float("inf")) for numbers in (dots, commas))
        either = dots.fillna(commas)
        if commas.count() == either.count() > dots.count():
            return commas
        doubtful = text[dots.notna() & commas.notna() & (dots != commas)]
        has_comma_culture = self.separator == ";" or doubtful.str.contains(",").any()
        if len(doubtful) and (
            dots.count() < either.count() or (commas.count() == dots.count() and has_comma_culture)
        ):
            cause = (
                f"{doubtful.iloc[0]!r} in row {doubtful.index[0]} of {name!r} can be read two ways"
            )
            raise InputError(self.path, cause, "Use a decimal point, and no thousands separator.")
        return either


def read_table(path: str | Path, is_header: Callable[[Collection[str]], bool]) -> Table:
    """Read CSV, TSV or xlsx from the first row whose column keys satisfy `is_header`.

    If none does, the widest of the first rows is taken, so that errors can list its columns.
    """
    path = Path(path)
    candidates = [
        (reading, index, row)
        for reading in readings(path)
        for index, row in enumerate(islice(reading.rows(), _HEADER_WITHIN_ROWS))
        if any(row)
    ]
    if not candidates:
        raise InputError(path, "this table is empty", "Give one with a header and rows.")
    headers = [found for found in candidates if is_header(set(map(column_key, found[2])))]
    sheets = list(dict.fromkeys(reading.sheet for reading, _, _ in headers))
    in_first_sheet = [found for found in headers if found[0].sheet == sheets[0]]
    (rows, separator, sheet), start, header = max(
        in_first_sheet or candidates, key=lambda found: sum(map(bool, found[2]))
    )
    body: dict[int, list[str]] = {}
    for number, row in enumerate(islice(rows(), start + 1, None), start + 2):
        if not any(row) or row == header:
            continue
        limit_cells(path, len(body) + 1, len(header))
        if separator and any(row[len(header) :]):
            cause = f"row {number} has more cells than the header"
            raise InputError(path, cause, f"Put quotes around cells that hold {separator!r}.")
        broken = (cell for cell in row if "\n" in cell) if "\n" in "".join(row) else ()
        if separator and any(cell.count(separator) >= len(header) - 1 for cell in broken):
            cause = f"a quotation mark in row {number} swallows the rows after it"
            raise InputError(path, cause, "Close or remove it.")
        body[number] = row[: len(header)] + [""] * (len(header) - len(row))
    cells = pd.DataFrame(list(body.values()), index=list(body), columns=header, dtype=object)
    return Table(path, cells, separator, sheet, tuple(filter(None, sheets[1:])))


def write_table(path: str | Path, table: pd.DataFrame) -> None:
    """Write CSV. Text that a spreadsheet would run gets an apostrophe, which reading removes."""

    def as_text(cell: object) -> object:
        return _FORMULA.sub("'", cell) if isinstance(cell, str) else cell

    safe = table.astype(object).apply(
        lambda column: pd.Series(map(as_text, column), column.index, object)
    )
    atomic_write(path, safe.rename(columns=as_text).to_csv(index=False, lineterminator="\n"))
