"""Published results: a small, mergeable export of an output directory, from which the report can be drawn.

results.csv       one row per fit: the usual columns, and `run`
provenance.json   each run's command, commit, versions and hardware; each method's settings and traits;
                  each dataset's state names and duration
curves/*.npz      see `published_curves`
"""

import csv
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

lazy import pandas as pd

from ssgp_bench.benchmark.store.published_curves import get_curves_path, write_curves
from ssgp_bench.benchmark.store.records import (
    CELL_COLUMN_DEFAULTS,
    CELL_COLUMNS,
    COLUMNS,
    METRIC_COLUMNS,
    SETTLED,
    Record,
)
from ssgp_bench.benchmark.store.results import NUMERIC_TYPES, build_frame, format_csv, normalise_values
from ssgp_bench.configuration.registry import ROOT
from ssgp_bench.errors import InputError
from ssgp_bench.storage.ownership import OwnedFiles
from ssgp_bench.storage.serialization import DamagedFileError, Format, atomic_write, compute_digest
lazy from ssgp_bench.datasets.files.table import escape_spreadsheet_text

DIRECTORY = ROOT / "data" / "results"
FORMAT = Format("published results", 1)  # of the provenance file; its version covers the table too
RUN_DETAILS = ("command", "commit", "versions", "hardware")
METHOD_DETAILS = ("settings", "traits")
_DATASET_DETAILS = ("state_names", "duration")
_PROVENANCE_KEYS = {"runs": RUN_DETAILS, "methods": ("model", *METHOD_DETAILS), "datasets": _DATASET_DETAILS}


@dataclass(frozen=True)
class ExportCounts:
    """The numbers of fits that an export affected.

    Attributes:
        added: Fits that were not published before.
        replaced: Published fits that another result replaced.
        superseded: Fits that were not exported, since a later version of the same model and variant was.
        total: All fits that are now published.
    """

    added: int
    replaced: int
    superseded: int
    total: int


def load_published(directory: str | Path = DIRECTORY) -> pd.DataFrame:
    """Return the fits of an export, with the columns of `load_results`: by default those that ship with the package."""
    return build_frame(record.row for record in read_records(Path(directory).expanduser()))


def read_records(directory: Path) -> list[Record]:
    """Return the fits of an export as records without curves, each with `details["published"]` set."""
    if not (directory / "results.csv").is_file():
        raise InputError(f"there are no published results in {directory}")
    if not (directory / "provenance.json").is_file():
        raise InputError(f"{directory} has a results.csv but no provenance.json, so it is not an export")
    provenance = FORMAT.read_json(directory / "provenance.json")
    absent_values = dict.fromkeys(METRIC_COLUMNS) | CELL_COLUMN_DEFAULTS  # of columns added since the export
    try:
        header, *lines = _read_table(directory / "results.csv")
        records = []
        for line in lines:
            values = absent_values | {name: _parse_value(name, text) for name, text in zip(header, line, strict=True)}
            details = {
                **provenance["runs"].get(values["run"], {}),
                **provenance["methods"].get(values["settings_hash"], {}),
                **provenance.get("datasets", {}).get(values["data_hash"], {}),
                "published": True,
            }
            records.append(Record({name: values[name] for name in COLUMNS}, details))
    except (ValueError, TypeError, KeyError, AttributeError, csv.Error) as error:
        raise DamagedFileError(f"results.csv or provenance.json in {directory} is damaged: {error!r}") from None
    return records


def merge_with_published(own: Sequence[Record], published: Iterable[Record]) -> list[Record]:
    """Return a user's fits, then the published fits that they do not duplicate."""

    def identify_fit(record: Record) -> tuple[Any, ...]:
        return normalise_values(record.row, [*CELL_COLUMNS, "model", "settings_hash", "resampling"])

    own_fits = set(map(identify_fit, own))
    return [*own, *(record for record in published if identify_fit(record) not in own_fits)]


def export_results(records: Sequence[Record], output_directory: Path, directory: Path) -> ExportCounts:
    """Merge the `records` of `output_directory` into the export in `directory`.

    In each cell, a model and variant has one published version: exporting other settings replaces the earlier fits.
    """
    if directory.resolve() == output_directory.resolve():
        raise InputError("export must name another directory than output_dir, whose results.csv it would replace")
    # Exports are copied and merged under version control, so their content establishes ownership, not a checksum.
    with OwnedFiles(directory, "export", recognise=_survives_merging) as files:
        previous = read_records(directory) if (directory / "results.csv").exists() else []
        for name in "results.csv", "provenance.json":
            if conflict := files.find_conflict(name):
                raise InputError(f"{conflict}, and exporting would replace it; move it, or export to another directory")
        merged, superseded_count = _merge_records(previous, records)
        _write_export(directory, merged, output_directory)
    rows_before, rows_after = ({one.row["key"]: _format_row(one) for one in group} for group in (previous, merged))
    replaced_count = sum(rows_after.get(key) != row for key, row in rows_before.items())
    return ExportCounts(len(rows_after.keys() - rows_before.keys()), replaced_count, superseded_count, len(merged))


def _survives_merging(path: Path) -> bool:
    """Return whether a file of an export holds only what `read_records` reads, so that rewriting it loses nothing."""
    if path.name == "results.csv":
        header = _read_table(path)[0]
        return set(header) <= {*COLUMNS, "run"} and len(set(header)) == len(header)
    try:
        sections = FORMAT.read_json(path).items()
        return all(set(entry) <= set(_PROVENANCE_KEYS[name]) for name, items in sections for entry in items.values())
    except DamagedFileError, KeyError, AttributeError, TypeError:
        return False


def _merge_records(published: Sequence[Record], records: Sequence[Record]) -> tuple[list[Record], int]:
    """Return the sorted records to publish, and the number of `records` that a later version supersedes."""
    chronological = sorted(records, key=lambda record: record.details.get("finished", 0))
    # In increasing precedence: a later record wins, but a failure never wins over a result.
    candidates = sorted([*published, *chronological], key=lambda record: record.row["status"] in SETTLED)
    current_hashes = {_identify_series(record): record.row["settings_hash"] for record in candidates}

    def is_current(record: Record) -> bool:
        return current_hashes[_identify_series(record)] == record.row["settings_hash"]

    merged = {record.row["key"]: record for record in candidates if is_current(record)}
    return sorted(merged.values(), key=_get_sort_key), sum(not is_current(record) for record in records)


def _write_export(directory: Path, records: Sequence[Record], output_directory: Path) -> None:
    records_by_cell = defaultdict(list)
    provenance: dict[str, dict[str, Any]] = {"runs": {}, "methods": {}}
    for record in records:
        records_by_cell[get_curves_path(directory, record.row)].append(record)
        provenance["runs"][_compute_run_id(record)] = _select_details(record, RUN_DETAILS)
        method = provenance["methods"].setdefault(record.row["settings_hash"], {"model": record.row["model"]})
        method |= _select_details(record, METHOD_DETAILS)
        if dataset := _select_details(record, _DATASET_DETAILS):
            provenance.setdefault("datasets", {})[record.row["data_hash"]] = dataset
    for cell_records in records_by_cell.values():
        if not all(record.details.get("published") for record in cell_records):
            write_curves(directory, cell_records, output_directory)
    with atomic_write(directory / "provenance.json") as file:
        file.write(FORMAT.encode_json(provenance, sort_keys=True))
    # The table is last: until it is replaced, an interrupted export has published nothing and can be repeated.
    with atomic_write(directory / "results.csv") as file:
        file.write(format_csv([[*COLUMNS, "run"], *map(_format_row, records)]).encode())


def _identify_series(record: Record) -> tuple[Any, ...]:
    return normalise_values(record.row, [*CELL_COLUMNS, "model", "variant"])


def _get_sort_key(record: Record) -> list[tuple[bool, Any]]:
    return [(value is None, value) for value in (*_identify_series(record), record.row["resampling"])]


def _select_details(record: Record, names: Iterable[str]) -> dict[str, Any]:
    return {name: record.details[name] for name in names if name in record.details}


def _compute_run_id(record: Record) -> str:
    return compute_digest(_select_details(record, RUN_DETAILS))[:8]


def _format_row(record: Record) -> list[Any]:
    return [*normalise_values(record.row, COLUMNS), _compute_run_id(record)]


def _read_table(path: Path) -> list[list[str]]:
    with path.open(encoding="utf-8-sig", newline="") as file:
        return [line for line in csv.reader(file) if line]


def _parse_value(name: str, text: str) -> Any:
    if name in NUMERIC_TYPES:
        return NUMERIC_TYPES[name](text) if text else None
    return text[1:] if text.startswith("'") and escape_spreadsheet_text(text[1:]) == text else text
