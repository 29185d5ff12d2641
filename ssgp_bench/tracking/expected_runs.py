"""The runs that an output directory's records require: one for each fit, and one for each method in each cell."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from ssgp_bench.benchmark.store.records import METHOD_COLUMNS, Record
from ssgp_bench.benchmark.store.results import get_cell_id
from ssgp_bench.reporting.summary import build_fit_table, summarise
from ssgp_bench.storage.serialization import compute_digest
from ssgp_bench.tracking.run_names import build_run_labels, format_fit_run_name, format_summary_run_name

type RunIdentity = tuple[str | None, ...]


@dataclass(frozen=True)
class ExpectedRun:
    """A run that should exist. Its content is built only if the stored run is missing or stale."""

    cell_id: str
    cell_records: Sequence[Record]
    records: Sequence[Record]  # the fits that the run covers
    revision_id: str  # changes whenever the content does
    name: str
    summary: Mapping[str, Any] | None = None  # a row of `summarise`; None for the run of a fit

    @property
    def kind(self) -> str:
        return "fit" if self.summary is None else "summary"

    @property
    def identity(self) -> RunIdentity:
        return get_run_identity(self.kind, self.records[0].row)


def get_run_identity(kind: str | None, params: Mapping[str, Any]) -> RunIdentity:
    """Return what identifies a run within its cell across refits. `params` is a run's params or a record's row."""
    return kind, *(params.get(name) for name in (["key"] if kind == "fit" else METHOD_COLUMNS))


def list_expected_runs(records: Sequence[Record], varying_keys: Sequence[str]) -> list[ExpectedRun]:
    """Return the runs for `records`, cell by cell, with each cell's fits before its summaries."""
    if not records:
        return []
    labels = build_run_labels(records, varying_keys)
    fits = build_fit_table(records).assign(cell_id=[get_cell_id(record.row) for record in records])
    runs, cell_records, method_records = defaultdict(list), defaultdict(list), defaultdict(list)
    for record, cell_id, error in zip(records, fits["cell_id"], fits["error"], strict=True):
        cell_records[cell_id].append(record)
        method_records[cell_id, *(record.row[column] for column in METHOD_COLUMNS)].append(record)
        name = format_fit_run_name(record.row, error, labels[record.row["key"]])
        runs[cell_id].append(ExpectedRun(cell_id, cell_records[cell_id], [record], record.details["stamp"], name))

    # A summary holds the figures of its whole cell, so a change to any fit of the cell makes it stale.
    cell_revisions = {cell_id: compute_digest(sorted(run.revision_id for run in runs[cell_id])) for cell_id in runs}
    for summary in summarise(fits, ["cell_id"]).to_dict("records"):
        cell_id, method = summary["cell_id"], [summary[column] for column in METHOD_COLUMNS]
        members = method_records[cell_id, *method]
        name = format_summary_run_name(summary, labels[members[0].row["key"]])
        revision_id = compute_digest([cell_revisions[cell_id], method])
        runs[cell_id].append(ExpectedRun(cell_id, cell_records[cell_id], members, revision_id, name, summary))
    return [run for cell_runs in runs.values() for run in cell_runs]
