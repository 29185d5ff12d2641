"""Tables that rank methods: in one cell, over a system's cells, along a swept key, and in pairs."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import fields
from functools import partial
from itertools import combinations
from operator import methodcaller
from typing import Any

import numpy as np

from ssgp_bench.reporting.analysis import paper_results
from ssgp_bench.reporting.analysis.comparisons import Comparison, PairedErrors, Task, list_tasks
from ssgp_bench.reporting.analysis.fit_groups import FitGroup, group_rows
from ssgp_bench.reporting.analysis.method_labels import Method, Row
from ssgp_bench.reporting.analysis.ranking import compute_row_means, rank_on_shared_data
from ssgp_bench.reporting.analysis.report_data import ReportData
from ssgp_bench.reporting.analysis.standings import Lead, rank_methods, sort_by_rank
from ssgp_bench.reporting.analysis.sweeps import KeySweep
from ssgp_bench.reporting.analysis.varying_keys import format_key_value
from ssgp_bench.reporting.document import DataFrame, Table
from ssgp_bench.reporting.formatting import (
    EMPTY,
    METRIC_NAMES,
    SIGNIFICANCE_MARK,
    ColumnFormatters,
    describe_ranking,
    describe_standings,
    describe_unconverged_fits,
    format_count,
    format_mean,
    format_number,
    format_rank,
    format_ratio,
    get_standings_columns,
)
from ssgp_bench.reporting.group_titles import (
    CELL_TITLE_KEYS,
    format_name,
    format_origin,
    format_pooled_name,
    format_title,
    get_constant_values,
)
from ssgp_bench.reporting.tables.table_builder import build_data_frame, build_text_frame, get_training_groups

_TESTS = "paired t-test on log errors, or the sign test if a fit diverged or failed"
_RATIO_CAPTION = (
    "A ratio is the geometric mean over paired datasets, with its 95% t interval; it excludes pairs with a diverged or "
    f"failed fit. {SIGNIFICANCE_MARK} marks a significant difference ({_TESTS}), at a false discovery rate of 5% over "
    "the ratios of its column."
)
_COMPARISON_FIELDS = [field.name for field in fields(Comparison) if field.name not in ("first", "second")]


def build_cell_table(report: ReportData, cell: FitGroup, folded: bool = False) -> Table:
    """The methods of one cell by rank, with their ratios to the reference, or else to the best."""
    rows = sort_by_rank(cell.rows)
    reference = report.find_reference(cell)
    denominator = reference or rows[0]
    comparisons = PairedErrors.from_rows(rows).compare_with(denominator["method"])
    error_header = METRIC_NAMES[cell.first_row["error_metric"]]
    ratio_header = f"÷ {reference['label']}" if reference else "÷ best"
    means = {"Task 2 MSE": "mse_task2", "Friction": "friction_estimate", "Cum. energy error": "cumulative_energy_error"}
    if cell.first_row["system"] not in paper_results.SYSTEMS:  # chaos saturates the MSE
        means["Valid time"] = "valid_time"
    has_equal_counts = len(cell.get_values("fits")) == 1
    columns: ColumnFormatters = {
        "Rank": format_rank,
        "Model": report.format_label,
        error_header: partial(format_mean, metric="error"),
        "Median": lambda row: format_number(row["error_median"]),
        ratio_header: lambda row: format_ratio(comparisons.get(row["method"])),
        **{header: partial(format_mean, metric=metric) for header, metric in means.items()},
        "CPU s": lambda row: format_number(row["fit_seconds_mean"], 2),
        "Fits": lambda row: EMPTY if has_equal_counts else str(row["fits"]),
    }
    text = build_text_frame(rows, columns)
    bold_cells = {
        (index, header) for index, row in enumerate(rows) if row["rank"] == 1 for header in ("Model", "Median")
    }
    for header, metric in {error_header: "error", **means}.items():
        if metric in ("error", "mse_task2", "cumulative_energy_error"):
            bold_cells |= {(index, header) for index in _find_lowest_means(rows, metric)}
    sentences = [
        describe_ranking(rows),
        *(["Bold is best on shared data.", _RATIO_CAPTION] if comparisons else []),
        "Task 2 predicts the system without its friction." if "Task 2 MSE" in text else "",
        describe_unconverged_fits(rows, report.format_label),
    ]
    data = [
        {**row, "ratio_to": denominator["label"], **_get_comparison_values(comparisons.get(row["method"]))}
        for row in rows
    ]
    return Table(
        format_name("cell", cell, f"vs {reference['model']}" if reference else ""),
        format_title(cell) + format_origin(cell),
        " ".join(filter(None, sentences)),
        text,
        build_data_frame(data),
        folded,
        text_columns=1 + ("Rank" in text),
        identity=[cell.cells, reference and reference["method"][:2]],
        bold_cells=bold_cells if comparisons else (),
        row_groups=get_training_groups(rows),
    )


def build_standings_table(report: ReportData, system: FitGroup) -> Table:
    """The methods of one system by their ranks in its cells."""
    rows, error_metric = sort_by_rank(rank_methods(system)), system.first_row["error_metric"]
    columns = {header[0].upper() + header[1:]: one for header, one in get_standings_columns(error_metric).items()}
    constants = {"system": system.first_row["system"], **get_constant_values(system)}
    return Table(
        format_pooled_name("standings", system),
        f"{format_title(system)}: {format_count(len(system.cells), 'cell')}{format_origin(system)}",
        describe_standings(rows, error_metric),
        build_text_frame(rows, {"Model": report.format_label, **columns}),
        build_data_frame([{**constants, **row} for row in rows]),
        identity=system.cells,
        bold_cells=[(index, "Model") for index, row in enumerate(rows) if row["rank"] == 1],
        row_groups=get_training_groups(rows),
    )


def build_leaders_table(report: ReportData, leads: Mapping[FitGroup, Lead | None]) -> Table:
    """The best method on each system, and its lead over the runner-up."""
    text_rows, data_rows = [], []
    for system, lead in leads.items():
        name = format_title(system, ["protocol", "noise", "seed", *CELL_TITLE_KEYS])
        text_rows.append({"System": name})
        data_rows.append({"protocol": system.first_row["protocol"], "system": name})
        if lead:
            leader, runner_up = report.format_label(lead.leader), report.format_label(lead.runner_up)
            text_rows[-1] |= {
                "Best": leader + (" (tied)" if lead.leader["rank"] == lead.runner_up["rank"] else ""),
                "Runner-up": runner_up,
                "Runner-up ÷ best": format_ratio(lead.comparison),
                "Best lower in": f"{lead.comparison.loss_count} of {lead.comparison.pair_count}",
            }
            data_rows[-1] |= {"best": leader, "runner_up": runner_up, **_get_comparison_values(lead.comparison)}
    caption = (
        "A ratio is the geometric mean of the ratios of errors on the same data, with its 95% t interval. "
        f"{SIGNIFICANCE_MARK} marks a significant difference, adjusted over all comparisons with the best method."
    )
    return Table(
        "leaders",
        f"The best method on each system{format_origin(report.results)}",
        caption,
        _build_frame_from_texts(text_rows),
        build_data_frame(data_rows),
        text_columns=3 if any(leads.values()) else 1,
        identity=report.results.cells,
        row_groups=[f"Protocol {row['protocol']}" for row in data_rows],
    )


def build_sweep_table(report: ReportData, sweep: KeySweep, name: str, title: str, identity: Any) -> Table:
    """The numbers of `draw_sweep`: a block for each system and task, a row for each series, a column for each value."""
    labels = report.build_labels(sweep.group.rows, "series")
    headers = [f"{sweep.key.removeprefix('model.')}={format_key_value(value)}" for value in sweep.values]
    text_rows: list[dict[str, str]] = []
    row_groups, bold_cells = [], set()
    for system in sweep.group.split_systems():
        for task in list_tasks(system, by_friction=sweep.key != "friction"):
            rows = task.select_cells(system).rows
            series = {key: series_rows[0] for key, series_rows in group_rows(rows, lambda row: row["series"]).items()}
            row_indices = {key: len(text_rows) + index for index, key in enumerate(series)}
            text_rows += [{"Model": labels[key]} for key in series]
            categories = [f". {category}" for category in get_training_groups(list(series.values()))]
            row_groups += [
                f"{system.first_row['system']}: {task.title}{one}" for one in categories or [""] * len(series)
            ]
            for header, value in zip(headers, sweep.values, strict=True):
                column_rows = [row for row in rows if row["x"] in (value, None)]
                for row in column_rows:
                    text_rows[row_indices[row["series"]]][header] = format_mean(row, task.metric)
                best_rows = [column_rows[index] for index in _find_lowest_means(column_rows, task.metric)]
                bold_cells |= {(row_indices[row["series"]], header) for row in best_rows}
    caption = (
        f"Mean {METRIC_NAMES[sweep.group.first_row['error_metric']]} ± standard error over resamplings. "
        "Bold is the lowest mean on shared data, with a diverged or failed fit as a loss."
    )
    if any(row["x"] is None for row in sweep.group.rows):
        caption += " A model for which the key was not varied has its one result in every column."
    data = build_data_frame([{sweep.key: row["x"], **row} for row in sweep.group.rows], ["error", "mse", "mse_task2"])
    text = _build_frame_from_texts(text_rows, headers)
    return Table(name, title, caption, text, data, identity=identity, bold_cells=bold_cells, row_groups=row_groups)


def build_reference_table(
    report: ReportData, system: FitGroup, reference: Row, comparisons: Mapping[Task, Mapping[Method, Comparison]]
) -> Table:
    """Each method's ratio to `reference` over the cells that both have, with a column for each task."""
    labels = report.build_labels(system.rows)
    compared_methods = {reference["method"]}.union(*comparisons.values())
    rows = [
        rows[0]
        for method, rows in group_rows(system.rows, lambda row: row["method"]).items()
        if method in compared_methods
    ]
    text_rows = [{"Model": labels[row["method"]]} for row in rows]
    data_rows, bold_cells = [], set()
    for task, by_method in comparisons.items():
        ratios = {reference["method"]: 1.0}
        for row, text_row in zip(rows, text_rows, strict=True):
            if comparison := by_method.get(row["method"]):
                text_row[task.title] = format_ratio(comparison)
                data_rows.append({"task": task.title, "model": text_row["Model"], **_get_comparison_values(comparison)})
                if comparison.first_is_better and not math.isnan(comparison.ratio):
                    ratios[row["method"]] = comparison.ratio
            elif row["method"] == reference["method"]:
                text_row[task.title] = "1"
        best_method = min(ratios, key=ratios.__getitem__)
        bold_cells |= {(index, task.title) for index, row in enumerate(rows) if row["method"] == best_method}
    return Table(
        format_pooled_name("ratios", system, f"vs {reference['model']}"),
        f"Errors divided by those of {reference['label']}: {format_title(system)}{format_origin(system)}",
        f"Below 1 is better than {reference['label']}, and bold is best. {_RATIO_CAPTION}",
        _build_frame_from_texts(text_rows, [task.title for task in comparisons]),
        build_data_frame(data_rows),
        identity=[system.cells, reference["method"][:2]],
        bold_cells=bold_cells,
        row_groups=get_training_groups(rows),
    )


def build_pairs_table(report: ReportData, system: FitGroup, task: Task) -> Table | None:
    """Every two methods of one system that share a dataset of `task`; None if no two do."""
    cells = task.select_cells(system)
    errors, labels = PairedErrors.from_rows(cells.rows, task.metric), report.build_labels(cells.rows)
    comparisons = errors.compare_pairs(list(combinations(errors.methods, 2)))
    if not comparisons:
        return None
    constants = {"system": system.first_row["system"], **get_constant_values(cells), "task": task.title}
    text_rows, data_rows = [], []
    for comparison in comparisons:
        first, second = labels[comparison.first], labels[comparison.second]
        verdict = "n/a" if math.isnan(comparison.p_value) else "n.s."
        text_rows.append(
            {
                "A": first,
                "B": second,
                "A ÷ B [95%]": format_ratio(comparison, mark_significance=False),
                "A lower in": f"{comparison.win_count} of {comparison.pair_count}",
                "Adjusted p": format_number(comparison.adjusted_p_value, 2),
                "Better": ("A" if comparison.first_is_better else "B") if comparison.is_significant else verdict,
            }
        )
        data_rows.append({**constants, "first": first, "second": second, **_get_comparison_values(comparison)})
    return Table(
        format_pooled_name("pairs task 1" if task.metric == "error" else "pairs task 2", cells),
        f"All pairs: {format_title(cells, ['friction'])}; {task.title}{format_origin(cells)}",
        f"The geometric mean of the ratio of errors on the same data. The test is the {_TESTS}; p is adjusted over "
        "this table for a false discovery rate of 5%. n.s.: not significant; n/a: too few pairs.",
        _build_frame_from_texts(text_rows),
        build_data_frame(data_rows),
        folded=True,
        text_columns=2,
        identity=cells.cells,
    )


def _find_lowest_means(rows: Sequence[Row], metric: str) -> list[int]:
    """The indices of the rows with the lowest mean of `metric` on shared data, if all their fits are scored."""
    errors = PairedErrors.from_rows(rows, metric)
    if len(errors.methods) < 2:
        return []
    best_methods = [
        errors.methods[i] for i in np.flatnonzero(rank_on_shared_data(errors.values, compute_row_means) == 1)
    ]
    return [
        index for index, row in enumerate(rows) if row["method"] in best_methods and not row["diverged"] + row["failed"]
    ]


def _build_frame_from_texts(rows: Sequence[Row], value_headers: Sequence[str] = ()) -> DataFrame:
    """The text of a table from each row's text by header. `value_headers` orders the columns after the first."""
    headers = ["Model", *value_headers] if value_headers else max(rows, key=len)
    return build_text_frame(rows, {header: methodcaller("get", header, EMPTY) for header in headers})


def _get_comparison_values(comparison: Comparison | None) -> dict[str, Any]:
    return {name: getattr(comparison, name, None) for name in (*_COMPARISON_FIELDS, "is_significant")}
