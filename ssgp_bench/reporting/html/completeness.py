"""The section on what a report lacks: failed, skipped and pending fits, and the rest of the paper's grid."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from functools import partial
from itertools import product
from typing import Any

lazy import pandas as pd

from ssgp_bench.benchmark.store.records import CELL_COLUMNS, COLUMNS, FINISHED, METHOD_COLUMNS, RETRIED, SKIPPED
from ssgp_bench.reporting.analysis import paper_results
from ssgp_bench.reporting.analysis.fit_groups import FitGroup, group_rows
from ssgp_bench.reporting.analysis.method_labels import Row, get_display_name
from ssgp_bench.reporting.analysis.report_data import ReportData
from ssgp_bench.reporting.document import Section, Table
from ssgp_bench.reporting.formatting import ColumnFormatters, describe_skipped_models, format_count, format_list
from ssgp_bench.reporting.group_titles import format_origin, format_title, format_values
from ssgp_bench.reporting.tables.table_builder import build_data_frame, build_text_frame

_STATUSES = (*FINISHED, *RETRIED, SKIPPED, "missing")
_MAX_LISTED_CELLS = 4


def build_completeness_section(report: ReportData, planned: Sequence[Row], unreadable: Sequence[str]) -> Section:
    """`planned` has a row for each fit that a command requested; `unreadable` has the errors of excluded records."""
    missing = {row["key"]: {**row, "status": "missing"} for row in planned if row["key"] not in report.records}
    missing_rows = FitGroup.from_fits(pd.DataFrame(list(missing.values()), columns=COLUMNS)).rows if missing else []
    group = FitGroup([*report.all_results.rows, *missing_rows])

    notes = [f"Left out: {reason}." for reason in unreadable]
    if missing:
        notes.append(
            f"Requested but not yet run: {format_count(len(missing), 'fit')}. `ssgp-bench status` has the commands."
        )
    if failed_count := sum(row["failed"] for row in report.results.rows):
        notes.append(
            f"Failed or timed out, with no result: {format_count(failed_count, 'fit')}. The same command retries them."
        )
    for system in report.all_results.split_systems():
        gaps = [] if report.is_selection else _describe_grid_gaps(system)
        if gaps := [*gaps, *describe_skipped_models(system.rows), *_describe_unequal_counts(system)]:
            notes.append(f"{format_title(system)}: {'; '.join(gaps)}.")

    section = Section(
        "missing", "Failed, skipped and missing fits", "" if notes else "Nothing is missing.", notes=notes
    )
    section.items += [_build_status_table(report, protocol) for protocol in group.split_by(["protocol"])[::-1]]
    if any(fit["status"] not in ("ok", "missing") for fit in group.fit_rows):
        section.items.append(_build_message_table(report))
    return section


def _describe_grid_gaps(system: FitGroup) -> list[str]:
    if system.first_row["system"] not in paper_results.SYSTEMS:
        return []
    grid = list(product(*paper_results.GRID.values()))
    present_cells = {tuple(row[name] for name in paper_results.GRID) for row in system.rows}
    absent_cells = [dict(zip(paper_results.GRID, cell, strict=True)) for cell in grid if cell not in present_cells]
    gaps = []
    if absent_cells:
        names = f" ({'; '.join(map(format_values, absent_cells))})" if len(absent_cells) <= _MAX_LISTED_CELLS else ""
        gaps.append(f"no fits in {len(absent_cells)} of the paper's {len(grid)} cells{names}")
    if models := [get_display_name(model) for model in paper_results.MODELS if model not in system.get_values("model")]:
        gaps.append(f"no fits of {', '.join(models)}")
    return gaps


def _describe_unequal_counts(system: FitGroup) -> list[str]:
    """The methods with fewer fits than the most complete method of each cell."""

    def count_fits(rows: Sequence[Row]) -> list[int]:
        return [len(row["fit_rows"]) for row in rows]

    full_count = sum(max(count_fits(cell.rows)) for cell in system.split_cells())
    labels_by_count = defaultdict(list)
    for rows in group_rows(system.rows, lambda row: row["method"]).values():
        if (count := sum(count_fits(rows))) < full_count:
            labels_by_count[count].append(rows[0]["label"])
    gaps = [f"only {count} of {full_count} fits of {format_list(labels)}" for count, labels in labels_by_count.items()]
    return gaps + (["one resampling gives no standard errors"] if max(count_fits(system.rows)) == 1 else [])


def _build_status_table(report: ReportData, group: FitGroup) -> Table:
    """The counts of one protocol, summed over all its cells."""
    protocol, labels = group.first_row["protocol"], report.build_labels(group.rows)
    rows: list[dict[str, Any]] = []
    for method, method_rows in group_rows(group.rows, lambda row: row["method"]).items():
        counts = Counter(fit["status"] for fit in FitGroup(method_rows).fit_rows)
        identity = {"protocol": protocol, **dict(zip(METHOD_COLUMNS, method, strict=True)), "label": labels[method]}
        rows.append(identity | {status: counts[status] for status in _STATUSES})

    def format_status_count(row: Row, status: str) -> str:
        return str(row[status])

    columns = {
        status.replace("_", " ").capitalize(): partial(format_status_count, status=status) for status in _STATUSES
    }
    caption = (
        "A fit that did not converge is scored as usual. One that diverged blew up in training or on a test "
        "trajectory. Those that timed out or failed have no result; like diverged fits, they lose in ranks and "
        "tests. A model is skipped where it states that it does not apply."
    )
    is_all_ok = all(fit["status"] == "ok" for fit in group.fit_rows)
    title = f"Fits by status, protocol {protocol}" + (f": all {len(group.fit_rows):,} are ok" if is_all_ok else "")
    text = build_text_frame(rows, {"Model": lambda row: row["label"], **columns})
    return Table(f"status {protocol}", title + format_origin(group), caption, text, build_data_frame(rows), is_all_ok)


def _build_message_table(report: ReportData) -> Table:
    names = [*CELL_COLUMNS, *METHOD_COLUMNS, "resampling", "status", "message", "key"]
    rows: list[Row] = []
    headings = []
    for cell in report.all_results.split_cells():
        fits = [(row, fit) for row in cell.rows for fit in row["fit_rows"] if fit["status"] != "ok"]
        rows += [{name: fit[name] for name in names} | {"label": row["label"]} for row, fit in fits]
        headings += [format_title(cell)] * len(fits)
    columns: ColumnFormatters = {
        "Model": lambda row: row["label"],
        "Resampling": lambda row: str(row["resampling"]),
        "Status": lambda row: row["status"],
        "Message": lambda row: row["message"] if isinstance(row["message"], str) else "",
    }
    title, caption = f"Each fit that is not ok ({len(rows):,})", "With the message of its record."
    text = build_text_frame(rows, columns)
    return Table("fits not ok", title, caption, text, build_data_frame(rows), True, len(columns), row_groups=headings)
