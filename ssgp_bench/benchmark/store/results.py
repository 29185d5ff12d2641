"""The table of all fits in an output directory, which is a view of its records."""

import csv
import io
import warnings
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

lazy import pandas as pd

from ssgp_bench.benchmark.store.manifests import read_manifests
from ssgp_bench.benchmark.store.records import (
    CELL_COLUMNS,
    COLUMNS,
    METHOD_COLUMNS,
    METRIC_COLUMNS,
    RETRIED,
    Record,
    omit_default_columns,
)
from ssgp_bench.errors import InputError
from ssgp_bench.storage.ownership import OwnedFiles
from ssgp_bench.storage.serialization import NewerFormatError, compute_digest
lazy from ssgp_bench.datasets.files.table import escape_spreadsheet_text

_FLOAT_TYPES: dict[str, type] = dict.fromkeys(["friction", "noise", "freq", *METRIC_COLUMNS], float)
NUMERIC_TYPES = _FLOAT_TYPES | dict.fromkeys(["trajectories", "seed", "resampling"], int)
_MAX_HEADER_LENGTH = 10_000  # characters; a user's file of the same name may have no line breaks


class RecordIndex:
    """The headers of a directory's records. Each `read` opens only the files that changed since the previous one.

    Attributes:
        unreadable: By key, the reason why a record could not be read.
        newer_keys: The keys in `unreadable` whose records a later release wrote.
        results_path: Where `write_results` wrote the table: `results.csv`, unless that had to be preserved.
        notes: The warnings of the last `write_results`, for the user.
    """

    def __init__(self, output_directory: Path) -> None:
        self.output_dir = output_directory
        self.unreadable: dict[str, str] = {}
        self.newer_keys: set[str] = set()
        self.results_path = output_directory / "results.csv"
        self.notes: list[str] = []
        self._cache: dict[Path, tuple[tuple[int, int], Record]] = {}

    def read(self) -> list[Record]:
        """Return all readable records, in the order of the table."""
        cache, unreadable, newer_keys = {}, {}, set()
        for path in (self.output_dir / "records").glob("[!.]*.npz"):
            try:
                stat = path.stat()
                signature, cached = (stat.st_ino, stat.st_mtime_ns), self._cache.get(path)
                cache[path] = cached if cached and cached[0] == signature else (signature, Record.read(path))
            except (InputError, FileNotFoundError) as error:
                unreadable[path.stem] = str(error)
                if isinstance(error, NewerFormatError):
                    newer_keys.add(path.stem)
        self._cache, self.unreadable, self.newer_keys = cache, unreadable, newer_keys
        # A copy under another name, as file managers and sync tools create, is not another fit.
        records = [record for path, (_, record) in cache.items() if record.row["key"] == path.stem]
        return sorted(records, key=_get_sort_key)


def load_results(output_dir: str | Path = "outputs") -> pd.DataFrame:
    """Return one row for each fit in an output directory, with the columns of `results.csv`."""
    directory = Path(output_dir).expanduser()
    if not directory.is_dir():
        raise InputError(f"there is no output directory {directory}")
    index = RecordIndex(directory)
    records = index.read()
    for reason in index.unreadable.values():
        warnings.warn(f"left out: {reason}", stacklevel=2)
    return build_frame(record.row for record in records)


def get_cell_id(row: Mapping[str, Any]) -> str:
    """Return a short hash that the fits of one cell share."""
    return compute_digest(list(omit_default_columns({name: row.get(name) for name in CELL_COLUMNS}).values()))


def normalise_values(row: Mapping[str, Any], names: Iterable[str]) -> tuple[Any, ...]:
    """Return the named values of a row, equal whether it comes from a record, a CSV file or a DataFrame."""
    values = ((name, row.get(name)) for name in names)
    return tuple(None if _is_missing(value) else NUMERIC_TYPES.get(name, str)(value) for name, value in values)


def build_frame(rows: Iterable[dict[str, Any]]) -> pd.DataFrame:
    """Return record rows as a DataFrame with `COLUMNS`. An absent metric is NaN."""
    return pd.DataFrame(list(rows), columns=COLUMNS).astype(_FLOAT_TYPES)


def write_results(index: RecordIndex) -> list[Record]:
    """Rebuild `results.csv`, update `index.results_path` and `index.notes`, and return the records listed."""
    # The records are read under the lock, or a concurrent sweep could replace a newer table with an older one.
    with OwnedFiles(index.output_dir, "output", recognise=lambda path: _is_view_of_records(path, index)) as files:
        records = index.read()
        for partial_path in index.output_dir.glob(".results*.csv.????????.partial"):  # of a killed process
            partial_path.unlink()
        if index.newer_keys:  # this release would write a table without their rows
            index.notes = [f"{index.results_path} is not rebuilt, because a later release wrote some of the records"]
        else:
            table = format_csv([COLUMNS, *(map(record.row.get, COLUMNS) for record in records)])
            index.results_path, index.notes = files.write("results.csv", table.encode()), files.notes
    return records


def format_csv(rows: Iterable[Iterable[Any]]) -> str:
    """Return rows as CSV, with NaN and None empty, and no text that a spreadsheet would evaluate as a formula."""

    def format_value(value: Any) -> Any:
        return escape_spreadsheet_text(value) if isinstance(value, str) else None if _is_missing(value) else value

    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(map(format_value, row) for row in rows)
    return text.getvalue()


def _is_view_of_records(path: Path, index: RecordIndex) -> bool:
    """Return whether the CSV file at `path` has only our columns, and only rows that the directory accounts for.

    A row must equal that of its record, unless the fit has been retried, or its record deleted or damaged, since.
    """
    with path.open(encoding="utf-8", errors="replace", newline="") as file:
        header = file.readline(_MAX_HEADER_LENGTH).rstrip("\r\n").split(",")
        if header[-1] != "key" or "status" not in header or header != [name for name in COLUMNS if name in header]:
            return False
        records = index.read()
        expected_rows = csv.reader(io.StringIO(format_csv(map(record.row.get, header) for record in records)))
        try:
            other_rows = set(map(tuple, csv.reader(file))) - set(map(tuple, expected_rows))
        except csv.Error:
            return False
    stored_keys = {record.row["key"] for record in records}
    planned_keys = {row["key"] for manifest in read_manifests(index.output_dir) for row in manifest.rows}
    lost_keys = (planned_keys - stored_keys if stored_keys else set()) | index.unreadable.keys()
    return all(
        len(row) == len(header)
        and (row[-1] in lost_keys or (row[-1] in stored_keys and row[header.index("status")] in RETRIED))
        for row in other_rows
    )


def _get_sort_key(record: Record) -> list[tuple[bool, Any]]:
    values = (record.row.get(name) for name in (*CELL_COLUMNS, *METHOD_COLUMNS, "resampling"))
    return [(True, 0) if _is_missing(value) else (False, value) for value in values]


def _is_missing(value: Any) -> bool:
    return value is None or value != value
