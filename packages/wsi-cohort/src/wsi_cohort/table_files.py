"""The rows of a CSV, TSV or xlsx file, within limits that keep the memory bounded."""

import csv
import io
import re
import sys
import zipfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager
from functools import cache, partial
from pathlib import Path
from typing import NamedTuple

import pandas as pd
from bs4 import UnicodeDammit

from wsi_core import InputError
from wsi_core.errors import check_limit, refusing

MAX_TABLE_MB = 256
MAX_ROWS, MAX_COLUMNS, MAX_CELLS = 1_000_000, 100_000, 30_000_000
_ENCODINGS = ["utf-8", "windows-1252"]
"""In this order, for a file with no byte-order mark."""
_ESCAPED_FORMULA = re.compile(r"^'(?='*[=+\-@\t\r])")
# A cell that closes itself holds only a style, and is not loaded.
_FILLED_CELL = re.compile(
    rb"""<(?:\w+:)?c\s[^<>]*?\br=["']([A-Za-z]{1,9})(\d{1,9})["'][^<>]*(?<!/)>"""
)


class Reading(NamedTuple):
    """One sheet, or the text split at one separator."""

    rows: Callable[[], Iterator[list[str]]]
    separator: str | None = None
    sheet: str | None = None


def readings(path: Path) -> list[Reading]:
    if not path.is_file():
        raise InputError(path, "there is no such file", "Check the path.")
    with _as_table(path):
        _limit_bytes(path, path.stat().st_size)
        return _sheets(path) if path.suffix.lower() == ".xlsx" else _splittings(path)


def limit_cells(path: Path, rows: int, columns: int) -> None:
    if rows > MAX_ROWS or columns > MAX_COLUMNS or rows * columns > MAX_CELLS:
        cause = (
            f"it is over the limit of {MAX_ROWS:,} rows, {MAX_COLUMNS:,} columns or "
            f"{MAX_CELLS:,} cells"
        )
        raise InputError(path, cause, "Keep only the rows and columns that you need.")


def _limit_bytes(path: Path, size: int) -> None:
    check_limit(path, size / 2**20, MAX_TABLE_MB, "MB", "Keep only the columns that you need.")


def _splittings(path: Path) -> list[Reading]:
    text = UnicodeDammit(path.read_bytes(), user_encodings=_ENCODINGS).unicode_markup or ""
    marks = [mark for mark in ",;\t|" if mark in text] or [","]
    limit_cells(path, max(map(text.count, "\r\n")) - 1, 0)
    lines = io.StringIO(text, newline="").readlines()
    if max(map(text.count, marks)) > MAX_COLUMNS:
        widths = [max(map(line.count, marks)) for line in lines]
        limit_cells(path, sum(widths) // max(widths), max(widths))

    def rows(mark: str) -> Iterator[list[str]]:
        with _as_table(path):
            yield from map(_clean, csv.reader(lines, delimiter=mark, skipinitialspace=True))

    return [Reading(partial(rows, mark), mark) for mark in marks]


def _sheets(path: Path) -> list[Reading]:
    with zipfile.ZipFile(path) as archive:
        _limit_bytes(path, sum(member.file_size for member in archive.infolist()))
        # The reader fills the whole rectangle up to a sheet's farthest cell.
        for name in archive.namelist():
            rows = columns = 0
            for letters, number in map(re.Match.groups, _FILLED_CELL.finditer(archive.read(name))):
                rows, columns = max(rows, int(number)), max(columns, _column_number(letters))
            limit_cells(path, rows, columns)
    sheets = pd.read_excel(path, None, header=None, dtype=str, na_filter=False, engine="calamine")
    return [
        Reading(partial(map, _clean, sheet.to_numpy()), sheet=name)
        for name, sheet in sheets.items()
    ]


@cache
def _column_number(letters: bytes) -> int:
    return sum(26**place * (letter & 31) for place, letter in enumerate(reversed(letters)))


def _clean(row: Iterable[str]) -> list[str]:
    """Most cells of a clinical table repeat another, so each text is kept once."""
    return [
        sys.intern(_ESCAPED_FORMULA.sub("", cell) if cell[:1] == "'" else cell)
        for cell in map(str.strip, row)
    ]


def _as_table(path: Path) -> AbstractContextManager[None]:
    return refusing(path, "it cannot be read as a table", "Save it again as CSV or xlsx.")
