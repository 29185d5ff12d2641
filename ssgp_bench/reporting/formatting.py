"""Text for numbers and comparisons, shared by the terminal, the figures and the tables."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

lazy from ssgp_bench.reporting.analysis.comparisons import Comparison
lazy from ssgp_bench.reporting.analysis.method_labels import Row
lazy from ssgp_bench.reporting.analysis.standings import Lead

type ColumnFormatters = Mapping[str, Callable[[Row], str]]  # by header

EMPTY = "–"
SIGNIFICANCE_MARK = "†"  # the asterisk marks published fits
METRIC_NAMES = {"mse": "MSE", "normalised_rmse": "NRMSE"}  # of the metrics that can rank a cell
_MAX_FIXED_EXPONENT = 3  # numbers beyond 10^±3 get an exponent


def format_count(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def format_list(items: Iterable[str]) -> str:
    """`a`, `a and b`, or `a, b and c`."""
    *leading, last = items
    return f"{', '.join(leading)} and {last}" if leading else last


def format_superscript(value: int) -> str:
    return str(value).translate(str.maketrans("-0123456789", "⁻⁰¹²³⁴⁵⁶⁷⁸⁹"))


def format_number(value: Any, digits: int = 3) -> str:
    """`value` to `digits` significant digits, with an exponent only if it is very small or large."""
    if value is None or math.isnan(value):
        return EMPTY
    if math.isinf(value):
        return "∞" if value > 0 else "-∞"
    if value == 0:
        return "0"
    mantissa, exponent = f"{value:.{digits - 1}e}".split("e")
    if abs(int(exponent)) <= _MAX_FIXED_EXPONENT:
        return f"{float(f'{mantissa}e{exponent}'):.{max(0, digits - 1 - int(exponent))}f}"
    return f"{mantissa}e{int(exponent)}"


def format_plus_minus(mean: float, error: float) -> str:
    """A mean and its standard error to the same decimal place: two digits of the error, at most three of the mean."""
    if not (math.isfinite(mean) and math.isfinite(error)) or max(abs(mean), error) == 0:
        return format_number(mean)
    exponent = math.floor(math.log10(max(abs(mean), error)))
    digits = min(3, exponent - math.floor(math.log10(error)) + 2) if error else 3
    power = 0 if abs(exponent) <= _MAX_FIXED_EXPONENT else exponent
    decimals = max(0, min(_MAX_FIXED_EXPONENT + 1, digits - 1 - exponent + power))
    mean, error = mean / 10**power, error / 10**power
    if error:  # a nonzero error must not round to zero
        error = max(error, 10**-decimals)
    text = f"{mean:.{decimals}f} ± {error:.{decimals}f}"
    return f"({text})e{power}" if power else text


def format_mean(row: Row, metric: str, scale: float = 1.0, separator: str = " ") -> str:
    """A summary row's mean ± standard error of `metric` times `scale`, and the number of fits that it excludes."""
    mean = row[f"{metric}_mean"]
    if math.isnan(mean):
        if row["diverged"] and not math.isnan(row[f"{metric}_median"]):
            return "diverged"
        return "failed" if metric == "error" and row["failed"] else EMPTY
    excluded = [f"({row[status]:.0f} {status})" for status in ("diverged", "failed") if row[status]]
    return separator.join([format_plus_minus(scale * mean, scale * row[f"{metric}_se"]), *excluded])


def format_ratio(comparison: Comparison | None, mark_significance: bool = True) -> str:
    """A paired ratio with its interval, its significance mark, and the number of pairs that it excludes."""
    if comparison is None:
        return EMPTY
    text = format_number(comparison.ratio, 2)
    text += SIGNIFICANCE_MARK if mark_significance and comparison.is_significant else ""
    if not math.isnan(comparison.ratio_low):
        text += f" [{format_number(comparison.ratio_low, 2)}, {format_number(comparison.ratio_high, 2)}]"
    return text + (f" ({comparison.unsuccessful_count} excluded)" if comparison.unsuccessful_count else "")


def format_rank(row: Row) -> str:
    return EMPTY if math.isnan(row["rank"]) else f"{row['rank']:.0f}"


def describe_ranking(rows: Sequence[Row]) -> str:
    """Sentences on what the numbers and the order of one cell's summary rows mean."""
    counts = sorted({row["fits"] for row in rows})
    span = f"{counts[0]} to {counts[-1]}" if len(counts) > 1 else str(counts[0])
    text = "One resampling" if counts == [1] else f"Mean ± standard error over {span} resamplings"
    text += f", ranked by median {METRIC_NAMES[rows[0]['error_metric']]}"
    text += " on the resamplings that two methods share." if len(counts) > 1 else "."
    if rows[0]["error_metric"] == "normalised_rmse":
        text += " NRMSE is the root mean squared error in units of each coordinate's standard deviation."
    if any(row["diverged"] for row in rows):
        text += " Means exclude diverged fits; medians and ranks count them as infinite."
    if any(row["failed"] for row in rows):
        text += " A failed fit counts as a loss in the ranks."
    return text


def describe_unconverged_fits(rows: Sequence[Row], get_label: Callable[[Row], str]) -> str:
    """A sentence on the fits whose optimiser stopped early, or "" if there are none."""
    counts = [
        f"{get_label(row)} in {format_count(row['not_converged'], 'fit')}" for row in rows if row["not_converged"]
    ]
    return f"Scored but not converged: {', '.join(counts)}." if counts else ""


def describe_lead(lead: Lead, get_label: Callable[[Row], str], cell_count: int) -> str:
    """Sentences on which method is best in `cell_count` cells, by how much, and whether that is significant."""
    leader, runner_up, comparison = get_label(lead.leader), get_label(lead.runner_up), lead.comparison
    if lead.leader["rank"] == lead.runner_up["rank"]:
        text = f"{leader} ties with {runner_up} for first place"
    else:
        text = f"{leader} is best"
    if cell_count > 1:
        text += f" (first in {lead.leader['wins']} of its {format_count(lead.leader['cells'], 'contested cell')})"
    text += f". It beats the runner-up, {runner_up}, on {comparison.loss_count} of "
    text += format_count(comparison.pair_count, "shared dataset")
    if not math.isnan(comparison.ratio):
        text += f"; the runner-up's error is {format_number(comparison.ratio, 2)} times the leader's"
    if not math.isnan(comparison.ratio_low):
        text += f" (95% interval {format_number(comparison.ratio_low, 2)} to {format_number(comparison.ratio_high, 2)})"
    if math.isnan(comparison.p_value):
        return f"{text}. One resampling cannot show whether the lead is significant."
    verdict = "The lead is not significant"
    if comparison.is_significant:
        verdict = "The lead is significant"
        if comparison.first_is_better:
            verdict = "The paired test significantly favours the runner-up"
    text += f". {verdict} (adjusted p = {format_number(comparison.adjusted_p_value, 2)})"
    if comparison.is_significant and lead.is_from_one_recording:
        text += ", but the resamplings share one recording, so p is optimistic"
    return f"{text}."


def get_standings_columns(error_metric: str) -> ColumnFormatters:
    """The columns for the rows of `rank_methods`."""
    return {
        "cells": lambda row: str(row["cells"]),
        "best in": lambda row: EMPTY if math.isnan(row["rank"]) else str(row["wins"]),
        "mean rank": lambda row: EMPTY if math.isnan(row["mean_rank"]) else f"{row['mean_rank']:.1f}",
        METRIC_NAMES[error_metric]: lambda row: format_number(row["error"], 2),
        "Task 2": lambda row: format_number(row["mse_task2"], 2),
        "diverged": lambda row: str(row["diverged"]),
        "failed": lambda row: str(row["failed"]),
    }


def describe_standings(rows: Sequence[Row], error_metric: str) -> str:
    """Sentences on what the rows of `rank_methods` mean."""
    text = (
        f"Each cell is ranked by median {METRIC_NAMES[error_metric]}, in which a diverged or failed fit is infinite. "
        "Errors are geometric means of the medians. A cell with one method counts only if no cell has two."
    )
    if len({row["cells"] for row in rows}) > 1:
        text += " The order compares two methods on the cells that both have; errors over different cells do not."
    return text


def format_columns(rows: Sequence[Row], columns: ColumnFormatters) -> dict[str, list[str]]:
    """The text of each column, without the columns that are empty in every row."""
    texts = {header: [format_cell(row) for row in rows] for header, format_cell in columns.items()}
    return {header: column for header, column in texts.items() if set(column) != {EMPTY}}


def describe_skipped_models(rows: Sequence[Row], name_column: str = "label") -> list[str]:
    """A clause for each reason for which models among some `FitGroup` rows were skipped."""
    names_by_reason: dict[str, dict[str, None]] = {}
    for row in rows:
        if row["skipped"] and not row["fits"]:
            names_by_reason.setdefault(row["fit_rows"][0]["message"], {})[row[name_column]] = None
    return [
        f"skipped {format_list(names)}: {'each' if len(names) > 1 else 'it'} {reason}"
        for reason, names in names_by_reason.items()
    ]
