"""One loader per kind of source. Each returns a `RawTable`."""

import os
from collections import Counter
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
lazy import charset_normalizer
lazy import pandas as pd
lazy from python_calamine import CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum
lazy from scipy.io import loadmat

from ssgp_bench.datasets.arguments import convert_array, convert_path
from ssgp_bench.datasets.files.parsing.cell_values import TEXT, format_typed_cell
from ssgp_bench.datasets.files.parsing.delimited_text import infer_delimiter, split_rows
from ssgp_bench.datasets.files.parsing.layout import HEADER_SEARCH_ROWS, RawTable, TitlePredicate, extract_table
from ssgp_bench.datasets.files.parsing.tracker import load_tracker
from ssgp_bench.errors import InputError

MAX_ROWS = 1_000_000
MAX_BYTES = 200_000_000

TEXT_SUFFIXES = (".csv", ".tsv", ".txt", ".dat")
WORKBOOK_SUFFIXES = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
SUFFIXES = (*TEXT_SUFFIXES, *WORKBOOK_SUFFIXES, ".mat", ".npz", ".trk")

# In the order of preference. Latin-1 decodes any bytes, so a title in another encoding leaves the numbers readable.
_ENCODINGS = ["utf_8", "utf_16", "cp1252", "latin_1"]


def _check_byte_count(byte_count: float, name: str) -> None:
    if byte_count > MAX_BYTES:
        raise InputError(f"{name} is larger than {MAX_BYTES // 10**6} MB, which is the limit; downsample it")


def check_row_count(row_count: int, name: str) -> None:
    """Raise `InputError` unless 0 < `row_count` ≤ `MAX_ROWS`."""
    if not row_count:
        raise InputError(f"{name} is empty: it has no rows of numbers")
    if row_count > MAX_ROWS:
        raise InputError(f"{name} has more than {MAX_ROWS:,} rows, which is the limit; downsample it or split it")


def load_file(
    source: str | os.PathLike[str], is_expected: TitlePredicate, is_label: TitlePredicate, sheet: str | int | None
) -> RawTable:
    """Load a file by its suffix; an unknown suffix means delimited text. See `extract_table` for the predicates."""
    path, name = convert_path(source), str(source)
    suffix = path.suffix.lower()
    try:
        _check_byte_count(path.stat().st_size, name)
        if suffix in WORKBOOK_SUFFIXES:
            return _load_workbook(path, name, is_expected, is_label, sheet)
        if suffix == ".mat":
            return load_variables(loadmat(path, simplify_cells=True))
        if suffix == ".npz":
            with np.load(path, allow_pickle=False) as archive:
                _check_byte_count(sum(entry.file_size for entry in archive.zip.infolist()), name)
                return load_variables(archive)
        if suffix == ".trk":
            return load_tracker(path)
        with path.open("rb") as file:
            content = file.read(MAX_BYTES + 1)  # a pipe has no size
    except InputError:
        raise
    except NotImplementedError:
        raise InputError(f"cannot read {name}: it is a MATLAB 7.3 file; save it with the option -v7") from None
    except Exception as error:  # each library has its own errors for a damaged file
        reason = getattr(error, "strerror", None) or f"it is not a valid {suffix} file ({error})"
        raise InputError(f"cannot read {name}: {reason}") from None
    return _load_text(content, name, is_expected, is_label)


def load_frame(frame: pd.DataFrame) -> RawTable:
    """Return the columns of `frame`, its named index levels and a time index. Rows are numbered from 0."""
    if frame.index.dtype.kind in "mM" and frame.index.name is None:
        frame = frame.rename_axis("time")
    if levels := [level for level in frame.index.names if level is not None and level not in frame.columns]:
        frame = frame.reset_index(levels)
    columns = []
    for title, series in frame.items():
        if series.dtype.kind in "iu" and not series.hasnans:
            columns.append(series.to_numpy(series.dtype.type))  # as floats, long labels would collide
        elif series.dtype.kind in "iuf":
            columns.append(convert_array(series, f"column {title!r}"))
        elif series.dtype.kind in "mM":
            columns.append(np.asarray(series.values))
        else:
            columns.append(np.array(list(map(format_typed_cell, series.tolist())), TEXT))
    return RawTable([str(title).strip() for title in frame.columns], columns, np.arange(len(frame)))


def load_variables(variables: Mapping[str, Any]) -> RawTable:
    """Return named arrays as columns: a matrix `q` gives `q1, q2, ...`, and a scalar gives a constant column."""
    arrays = dict(_flatten_variables(variables))
    lengths = Counter(max(array.shape) for array in arrays.values() if array.size > 1)
    row_count = max(lengths, key=lambda length: length * lengths[length], default=0)
    table, skipped = RawTable([], [], 1 + np.arange(row_count)), []
    for name, array in arrays.items():
        if array.size > 1 and (array.ndim > 2 or row_count not in array.shape):
            skipped.append(f"{name!r} {array.shape}")
        elif array.ndim == 2:
            matrix = array.T if len(array) == row_count else array
            table.header += [f"{name}{index + 1}" for index in range(len(matrix))]
            table.columns += list(matrix)
        else:
            table.header.append(name)
            table.columns.append(np.broadcast_to(array, row_count))
    if skipped:
        table.notes.append(f"left out the variables {', '.join(skipped)}, which are not columns of {row_count:,} rows")
    return table


def _flatten_variables(variables: Mapping[str, Any]) -> Iterator[tuple[str, np.ndarray]]:
    """Yield the real, time and text arrays. A struct's fields are prefixed with its name unless it is alone."""
    names = [name for name in variables if not name.startswith("__")]
    for name in names:
        value = variables[name]
        if isinstance(value, Mapping):
            prefix = f"{name}." if len(names) > 1 else ""
            yield from ((prefix + field, array) for field, array in _flatten_variables(value))
        elif not isinstance(value, list) and (array := np.asarray(value).squeeze()).size:
            if array.dtype.kind in "iufmM":
                yield name, array
            elif array.size > 1 and all(isinstance(item, str | bytes) for item in array.flat):
                yield name, np.strings.strip(array.astype(TEXT))


def _load_text(content: bytes, name: str, is_expected: TitlePredicate, is_label: TitlePredicate) -> RawTable:
    _check_byte_count(len(content), name)
    decodings = charset_normalizer.from_bytes(content, cp_isolation=_ENCODINGS, threshold=np.inf)
    text = str(min(decodings, key=lambda decoding: _ENCODINGS.index(decoding.encoding), default=""))
    if "\0" in text:
        raise InputError(
            f"{name} is not a text file; the other formats are {', '.join(SUFFIXES[len(TEXT_SUFFIXES) :])}"
        )
    text = text.replace("\r\n", "\n").replace("\r", "\n").rstrip()
    if text.count("\n") > 2 * MAX_ROWS + HEADER_SEARCH_ROWS:  # too long even if every other line is empty
        check_row_count(MAX_ROWS + 1, name)
    lines = text.split("\n")
    delimiter = infer_delimiter(lines)
    return extract_table(split_rows(lines, delimiter, name), name, delimiter, is_expected, is_label)


def _load_workbook(
    path: Path, name: str, is_expected: TitlePredicate, is_label: TitlePredicate, sheet: str | int | None
) -> RawTable:
    """Load the sheet with the name or number `sheet`, or else the first visible one with most expected titles."""
    with CalamineWorkbook.from_path(path) as workbook:
        if sheet is None:
            sheet_names = [
                entry.name
                for entry in workbook.sheets_metadata
                if entry.typ == SheetTypeEnum.WorkSheet and entry.visible == SheetVisibleEnum.Visible
            ]
        else:
            by_number = {str(number): title for number, title in enumerate(workbook.sheet_names, 1)}
            sheet_names = [str(sheet) if str(sheet) in workbook.sheet_names else by_number.get(str(sheet), "")]
            if not sheet_names[0]:
                raise InputError(f"{name} has no sheet {sheet!r} (it has {', '.join(map(repr, workbook.sheet_names))})")
        tables = {}
        for sheet_name in sheet_names:
            worksheet = workbook.get_sheet_by_name(sheet_name, load_merged_cells=False)
            if worksheet.height > 2 * MAX_ROWS + HEADER_SEARCH_ROWS:
                check_row_count(worksheet.height, name)
            rows = (list(map(format_typed_cell, row)) for row in worksheet.to_python(skip_empty_area=False))
            if len((table := extract_table(rows, name, "", is_expected, is_label)).rows):
                tables[sheet_name] = table
    if not tables:
        return RawTable([], [], np.empty(0, int))
    best = max(tables, key=lambda sheet_name: min(2, sum(map(is_expected, tables[sheet_name].header))))
    if others := [repr(sheet_name) for sheet_name in tables if sheet_name != best]:
        tables[best].notes.append(f"read the sheet {best!r}, and not {', '.join(others)} (see columns.sheet)")
    return tables[best]
