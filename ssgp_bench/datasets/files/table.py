"""The one reader of users' tables, for recordings and for the observations of a constrained GP."""

import logging
import os
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np
lazy import pandas as pd

from ssgp_bench.datasets.arguments import convert_array
from ssgp_bench.datasets.files.clocks import unwrap_rollovers
from ssgp_bench.datasets.files.parsing import cell_values
from ssgp_bench.datasets.files.parsing.cell_values import NUMBER_PATTERNS, TEXT, CellValueError, quote_cell
from ssgp_bench.datasets.files.parsing.formats import MAX_ROWS as MAX_ROWS
from ssgp_bench.datasets.files.parsing.formats import check_row_count, load_file, load_frame
from ssgp_bench.datasets.files.parsing.layout import RawTable, TitlePredicate, format_rows
from ssgp_bench.datasets.files.parsing.titles import normalise_name, split_any_unit, split_unit
from ssgp_bench.errors import InputError

type TableSource = str | os.PathLike[str] | pd.DataFrame
type ColumnKey = str | int  # a name in `InputTable.indices`, or an index into the header

_logger = logging.getLogger(__name__)
_MAX_MAGNITUDE = 1e100  # squares must stay finite
_MIN_NUMBER_FRACTION = 0.25  # of a numeric column's cells; all its negative numbers may be misspelled
_MAX_LISTED_TITLES = 12


class InputTable:
    """A user's table, whose columns are converted on request. Errors name the source, the row and the column."""

    def __init__(self, name: str, raw: RawTable, decimal_mark: str | None = None) -> None:
        check_row_count(len(raw.rows), name)
        self.name, self.header, self.rows, self.has_header = name, raw.header, raw.rows, raw.has_header
        self.columns = raw.columns
        self.notes = raw.notes  # what was left out or reinterpreted, without the table's name
        self.indices: dict[str, int] = {}  # the column of each name that the caller reads
        self._raw, self._declared_mark = raw, decimal_mark
        self._is_typed, self._logs_notes = not raw.delimiter, False
        self._numbers: dict[int, tuple[np.ndarray, np.ndarray]] = {}

    def __len__(self) -> int:
        return len(self.rows)

    def __contains__(self, name: str) -> bool:
        return name in self.indices

    @property
    def unused_titles(self) -> list[str]:
        """The titles of the columns that are not in `indices`."""
        return [title for index, title in enumerate(self.header) if title and index not in self.indices.values()]

    def add_note(self, note: str) -> None:
        self.notes.append(note)
        if self._logs_notes:
            _logger.warning("%s: %s", self.name, note)

    def log_notes(self) -> None:
        """Log the notes so far, and each later one as it is added."""
        notes, self.notes, self._logs_notes = self.notes, [], True
        for note in notes:
            self.add_note(note)

    def find_column(self, name: str, reserved_names: Sequence[str] = ()) -> int | None:
        """Return the index of the column titled `name`: exactly, else with a unit, else in any letter case.

        A column whose title, without its unit, is one of `reserved_names` matches that name only.
        """
        names = [split_unit(title)[0] for title in self.header]
        for matches in (
            [title == name for title in self.header],
            [each == name for each in names],
            [each not in reserved_names and normalise_name(each) == normalise_name(name) for each in names],
        ):
            if len(indices := np.flatnonzero(matches)) > 1:
                raise InputError(f"{self.name}: columns {indices[0] + 1} and {indices[1] + 1} are both named {name!r}")
            if len(indices):
                return int(indices[0])
        return None

    def get_unit(self, index: int) -> str:
        """Return the unit that the column's title, the row of units or its cells state, or ''."""
        suffix = cell_values.find_unit_suffix(self._samples[index][0]) if self._samples[index] else ""
        return split_any_unit(self.header[index])[1] or self._raw.units.get(index, "") or suffix.strip()

    def is_numeric(self, index: int) -> bool:
        """Whether the column holds numbers, though some of its cells may be invalid."""
        return self._numeric_mask[index]

    def is_temporal(self, index: int) -> bool:
        """Whether most filled cells of the column are dates, clock times or durations."""
        sample = self._samples[index]
        is_text_time = not self.is_numeric(index) and 2 * sum(map(cell_values.is_value, sample)) > len(sample)
        return is_text_time or self.columns[index].dtype.kind in "mM"

    def make_missing_column_error(self, name: str, advice: str = "") -> InputError:
        content = f"it has {format_titles(self.header)}" if self.has_header else "it has no header"
        return InputError(f"{self.name} has no column {name!r} ({content}){advice}")

    def make_cell_error(self, row_index: int | np.integer, column: ColumnKey, problem: str) -> InputError:
        title = self.header[self._resolve(column)]
        return InputError(f"{self.name}, row {self.rows[row_index]}, column {title!r}: {problem}")

    def parse_valid_numbers(self, index: int) -> np.ndarray:
        """Return the column's numbers (n,), with NaN for every cell that is not one."""
        return self._convert(index)[0]

    def parse_numbers(self, column: ColumnKey, *, complete: bool = False) -> np.ndarray:
        """Return the column's numbers (n,). Missing cells are NaN, or an error if the column must be `complete`."""
        index = self._resolve(column)
        cells, (values, invalid_mask) = self.columns[index], self._convert(index)
        for row in np.flatnonzero(invalid_mask):
            has_other_mark = any(pattern.fullmatch(cells[row]) for pattern in NUMBER_PATTERNS.values())
            problem = "has another decimal mark than the other cells" if has_other_mark else "is not a number"
            raise self.make_cell_error(row, index, f"{quote_cell(cells[row])} {problem}")
        for row in np.flatnonzero(np.abs(values) > _MAX_MAGNITUDE):
            raise self.make_cell_error(row, index, f"{quote_cell(str(cells[row]))} is too large")
        return self._check_complete(values, index) if complete else values

    def parse_times(
        self,
        column: ColumnKey,
        *,
        complete: bool = False,
        trajectory_indices: np.ndarray | None = None,
        date_order: str | None = None,
    ) -> np.ndarray:
        """Like `parse_numbers`, but dates become Unix times, and clock times seconds that continue past midnight."""
        index = self._resolve(column)
        if self.columns[index].dtype != TEXT or not self.is_temporal(index):
            return self.parse_numbers(index, complete=complete)
        trajectory_indices = np.zeros(len(self), int) if trajectory_indices is None else trajectory_indices
        try:
            times, periods = cell_values.parse_time_cells(self.columns[index], trajectory_indices, date_order)
        except CellValueError as error:
            raise self.make_cell_error(error.index, index, str(error)) from None
        for period in periods:
            times, rollovers = unwrap_rollovers(times, trajectory_indices, period)
            if len(rollovers):
                self.add_note(
                    f"the clock {self.header[index]!r} rolls over at {format_rows(self.rows[rollovers])}; "
                    f"added {period // 3600} h"
                )
        return self._check_complete(times, index) if complete else times

    def _resolve(self, column: ColumnKey) -> int:
        if isinstance(column, str) and column not in self:
            raise self.make_missing_column_error(column)
        return self.indices[column] if isinstance(column, str) else column

    def _check_complete(self, values: np.ndarray, index: int) -> np.ndarray:
        for row in np.flatnonzero(np.isnan(values)):
            raise self.make_cell_error(row, index, "a number is needed here")
        return values

    def _convert(self, index: int) -> tuple[np.ndarray, np.ndarray]:
        if index not in self._numbers:
            if (cells := self.columns[index]).dtype == TEXT:
                self._numbers[index] = cell_values.parse_number_cells(cells, self._decimal_mark, self._is_typed)
            else:
                self._numbers[index] = convert_array(cells, self.header[index]), np.zeros(len(cells), bool)
        return self._numbers[index]

    @cached_property
    def _samples(self) -> list[list[str]]:
        return [cell_values.sample_cells(cells) if cells.dtype == TEXT else [] for cells in self.columns]

    @cached_property
    def _numeric_mask(self) -> list[bool]:
        return [
            sum(map(cell_values.is_number, sample)) > _MIN_NUMBER_FRACTION * len(sample) or cells.dtype.kind in "iuf"
            for cells, sample in zip(self.columns, self._samples, strict=True)
        ]

    @cached_property
    def _decimal_mark(self) -> str:
        """The one decimal mark of the table, which all its numeric columns determine together."""
        indices = [index for index, sample in enumerate(self._samples) if sample and self.is_numeric(index)]
        columns = [self.columns[index] for index in indices]
        if mark := self._declared_mark or cell_values.infer_decimal_mark(columns, self._is_typed):
            return mark
        for index in indices:
            for row in np.flatnonzero(np.strings.find(self.columns[index], ",") >= 0):
                if self._raw.delimiter == ";":
                    return ","
                problem = f"the comma in {quote_cell(self.columns[index][row])} may mark decimals or thousands"
                advice = "write numbers like 1234.5, or for a recording set columns.decimal=comma or point"
                raise self.make_cell_error(row, index, f"{problem}; {advice}")
        if self._raw.delimiter == ";" and any("." in cell for index in indices for cell in self._samples[index]):
            self.add_note("took the point in numbers such as 1.234 as the decimal mark (see columns.decimal)")
        return "."


def read_table(source: TableSource, names: Sequence[str]) -> InputTable:
    """Read a file or DataFrame, and locate those of the columns `names` that it has. Notes are logged."""
    keys = set(map(normalise_name, names))
    table = open_table(source, lambda title: normalise_name(title) in keys)
    table.indices = {name: index for name in names if (index := table.find_column(name, names)) is not None}
    table.log_notes()
    return table


def open_table(
    source: TableSource,
    is_expected: TitlePredicate,
    is_label: TitlePredicate = lambda title: False,
    options: Mapping[str, Any] = frozendict(),
    frame_name: str = "the DataFrame",
) -> InputTable:
    """Load `source` with no column located yet. `options` may hold `sheet` and `decimal`; see `extract_table`."""
    decimal_mark = {"point": ".", "comma": ","}.get(options.get("decimal", ""))
    if isinstance(source, str | os.PathLike):
        return InputTable(str(source), load_file(source, is_expected, is_label, options.get("sheet")), decimal_mark)
    check_row_count(len(source), frame_name)
    return InputTable(frame_name, load_frame(source), decimal_mark)


def format_titles(titles: Sequence[str]) -> str:
    """Return the first few `titles`, quoted, for a message."""
    return ", ".join(map(quote_cell, titles[:_MAX_LISTED_TITLES])) + ", …" * (len(titles) > _MAX_LISTED_TITLES)


def escape_spreadsheet_text(cell: str) -> str:
    """Return `cell` with a leading apostrophe if a spreadsheet would evaluate it as a formula."""
    return f"'{cell}" if cell.startswith(tuple("=+-@\t\r")) and not NUMBER_PATTERNS["."].fullmatch(cell) else cell
