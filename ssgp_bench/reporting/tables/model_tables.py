"""Tables of the models' other properties: their traits, friction estimates and calibration."""

import math
from collections.abc import Sequence
from functools import partial

lazy import pandas as pd

from ssgp_bench.benchmark.store.records import METHOD_COLUMNS
from ssgp_bench.reporting.analysis import paper_results
from ssgp_bench.reporting.analysis.fit_groups import SETUP_COLUMNS, FitGroup, group_rows
from ssgp_bench.reporting.analysis.method_labels import Row, get_display_name, get_method
from ssgp_bench.reporting.analysis.report_data import ReportData
from ssgp_bench.reporting.document import Table
from ssgp_bench.reporting.formatting import EMPTY, ColumnFormatters, format_mean, format_number
from ssgp_bench.reporting.group_titles import (
    CELL_TITLE_KEYS,
    format_origin,
    format_pooled_name,
    format_title,
    get_constant_values,
)
from ssgp_bench.reporting.summary import SCORED, summarise
from ssgp_bench.reporting.tables.table_builder import build_data_frame, build_text_frame, get_training_groups

_FRICTION_SCALE = 1e3  # as in the paper's Table 2


def build_traits_table(report: ReportData) -> Table:
    """The paper's Table 1."""
    models = group_rows(report.results.rows, lambda row: row["model"])
    rows = [
        {"model": model, **{name: report.traits[model].get(name, False) for name in paper_results.TRAITS}}
        | {name: model_rows[0][name] for name in ("bound", "training")}
        for model, model_rows in models.items()
        if model in report.traits
    ]

    def format_trait(row: Row, name: str) -> str:
        return "✓" if row[name] else ""

    columns: ColumnFormatters = {
        "Model": lambda row: get_display_name(row["model"]) + (" (bound)" if row["bound"] else ""),
        "In the config": lambda row: row["model"],
        **{header: partial(format_trait, name=name) for name, header in paper_results.TRAITS.items()},
    }
    caption = "The paper's Table 1, from the traits that each model declares. It is the same under every protocol."
    text, data = build_text_frame(rows, columns), build_data_frame(rows)
    title = "What each model builds in"
    return Table("table1 models", title, caption, text, data, text_columns=2, row_groups=get_training_groups(rows))


def build_friction_table(report: ReportData, suite: FitGroup) -> Table | None:
    """The paper's Table 2: the dissipative cells of each setup pooled, beside the paper's values."""
    dissipative = suite.select_rows(lambda row: row["friction"])
    if all(math.isnan(row["friction_sq_error_median"]) for row in dissipative.rows):
        return None
    rows = []
    for heading, setup, pooled_rows in _pool_setups(report, dissipative, [*SETUP_COLUMNS, "friction"]):
        friction, system, protocol = (setup.first_row[name] for name in ("friction", "system", "protocol"))
        is_comparable = friction == paper_results.FRICTION and protocol in paper_results.PROTOCOLS
        paper_values = dict(paper_results.FRICTION_MSE.get(system, {})) if is_comparable else {}
        # A model's first row, which is its default variant if it has one, takes the paper's value.
        setup_rows = [{**row, "paper": paper_values.pop(row["model"], None)} for row in pooled_rows]
        setup_rows = [row for row in setup_rows if row["paper"] or not math.isnan(row["friction_sq_error_median"])]
        setup_rows += [
            {"model": model, "label": get_display_name(model), "paper": value}
            for model, value in paper_values.items()
            if not report.is_selection
        ]
        setup_rows.append({"label": "always guess zero", "friction_sq_error_mean": friction**2})
        setup_rows.sort(key=lambda row: row.get("bound", False))
        rows += [{"setup": heading, "system": system, "friction": friction, **row} for row in setup_rows]

    def format_error(row: Row) -> str:
        if "fits" in row:
            return "failed" if row["failed"] == row["fits"] else format_mean(row, "friction_sq_error", _FRICTION_SCALE)
        return "not run" if "model" in row else format_number(_FRICTION_SCALE * row["friction_sq_error_mean"])

    columns: ColumnFormatters = {
        "Model": lambda row: row["label"],
        "Ours × 10³": format_error,
        "Median × 10³": lambda row: format_number(_FRICTION_SCALE * row.get("friction_sq_error_median", math.nan)),
        "Paper × 10³": lambda row: f"{_FRICTION_SCALE * row['paper']:.3f}" if row.get("paper") else EMPTY,
        "Estimate": lambda row: format_mean(row, "friction_estimate") if "fits" in row else EMPTY,
        "Cells": lambda row: str(row.get("cells", EMPTY)),
        "Fits": lambda row: str(row.get("fits", EMPTY)),
    }
    caption = "Mean ± standard error over the fits of the cells with friction."
    if any(row.get("paper") for row in rows):
        caption += " The paper's values (its Table 2) are over 15 cells of each system."
    if any(row.get("diverged") for row in rows):
        caption += " Means exclude diverged fits; medians count them as infinite."
    metrics = ["friction_sq_error", "friction_estimate"]
    return _build_pooled_table(
        "table2 friction", "Squared error of the friction", caption, dissipative, rows, columns, metrics
    )


def build_calibration_table(report: ReportData, suite: FitGroup) -> Table | None:
    """The coverage of the 95% bands and of the friction's 95% interval, over the cells of each setup."""
    calibrated_methods = {row["method"] for row in suite.rows if not math.isnan(row["coverage_mean"])}
    if not calibrated_methods:
        return None
    calibrated = suite.select_rows(lambda row: row["method"] in calibrated_methods)
    rows = []
    for heading, _, pooled_rows in _pool_setups(report, calibrated, SETUP_COLUMNS):
        for row in pooled_rows:
            coverages = [value for fit in row["fit_rows"] if not math.isnan(value := _get_friction_coverage(fit))]
            rows.append(
                {"setup": heading, **row, "friction_intervals": len(coverages), "friction_covered": sum(coverages)}
            )
    columns: ColumnFormatters = {
        "Model": lambda row: row["label"],
        "Coverage, %": partial(format_mean, metric="coverage", scale=100),
        "Median NLPD": lambda row: format_number(row["nlpd_median"]),
        "Friction in its interval": lambda row: (
            f"{round(row['friction_covered'], 1):g} of {row['friction_intervals']}"
            if row["friction_intervals"]
            else EMPTY
        ),
        "Fits": lambda row: str(row["fits"]),
    }
    caption = (
        "Over the fits of all cells. Coverage is the fraction of true test states inside the 95% band (mean ± standard "
        "error). NLPD is the negative log predictive density; lower is better. With several friction coefficients, a "
        "fit counts as the fraction of them that lie in their intervals."
    )
    return _build_pooled_table("calibration", "Calibration", caption, calibrated, rows, columns, ["coverage", "nlpd"])


def _build_pooled_table(
    kind: str,
    heading: str,
    caption: str,
    group: FitGroup,
    rows: Sequence[Row],
    columns: ColumnFormatters,
    metrics: Sequence[str],
) -> Table:
    """A table of `rows` from `_pool_setups`, whose CSV file has the statistics of `metrics`."""
    name, title = format_pooled_name(kind, group), f"{heading}: {format_title(group)}{format_origin(group)}"
    text, data = build_text_frame(rows, columns), build_data_frame(rows, metrics)
    return Table(name, title, caption, text, data, identity=group.cells, row_groups=_get_row_groups(rows))


def _pool_setups(report: ReportData, group: FitGroup, columns: Sequence[str]) -> list[tuple[str, FitGroup, list[Row]]]:
    """For each combination of `columns`: its heading, its rows, and each method's summary over all its cells."""
    setups = [setup for system in group.split_systems() for setup in system.split_by(columns)]
    fits = pd.DataFrame([{**fit, "setup_index": index} for index, setup in enumerate(setups) for fit in setup.fit_rows])
    pooled = summarise(fits, ["setup_index"]).drop(columns="rank").to_dict("records")
    pooled_by_key = {(row.pop("setup_index"), get_method(row)): row for row in pooled}
    omitted_keys = [*get_constant_values(group), *(key for key in CELL_TITLE_KEYS if key not in columns)]
    results = []
    for index, setup in enumerate(setups):
        labels, pooled_rows = report.build_labels(setup.rows), []
        for method, rows in group_rows(setup.rows, lambda row: row["method"]).items():
            pooled_rows.append(
                {name: rows[0][name] for name in (*columns, *METHOD_COLUMNS, "training")}
                | pooled_by_key[index, method]
                | {"label": labels[method], "cells": len(rows), "fit_rows": FitGroup(rows).fit_rows}
            )
        results.append((format_title(setup, omitted_keys), setup, pooled_rows))
    return results


def _get_row_groups(rows: Sequence[Row]) -> list[str]:
    """Each row's setup, and its training category if there are several."""
    if not get_training_groups([row for row in rows if "training" in row]):
        return [row["setup"] for row in rows]
    return [f"{row['setup']}. {row.get('training', 'For comparison')}" for row in rows]


def _get_friction_coverage(fit: Row) -> float:
    """The fraction of a fit's friction intervals that contain the truth. Older records have one averaged interval."""
    if fit["status"] not in SCORED or fit["friction"] is None or math.isnan(fit["friction_low"]):
        return math.nan
    if math.isnan(fit["friction_coverage"]):
        return float(fit["friction_low"] <= fit["friction"] <= fit["friction_high"])
    return fit["friction_coverage"]
