"""The order of methods over the cells of one system, and the size of the leader's lead."""

from collections import Counter
from dataclasses import dataclass

import numpy as np

from ssgp_bench.reporting.analysis.comparisons import Comparison, PairedErrors
from ssgp_bench.reporting.analysis.fit_groups import FitGroup, group_rows
from ssgp_bench.reporting.analysis.method_labels import Row
from ssgp_bench.reporting.analysis.ranking import compute_row_means, rank_on_shared_data

_COPIED_COLUMNS = ("model", "variant", "settings_hash", "method", "version", "label", "training", "bound")
_SUMMED_COLUMNS = ("fits", "diverged", "failed", "not_converged", "published")


def rank_methods(group: FitGroup) -> list[Row]:
    """One row for each method that was fitted in `group`, in the order of `rank`.

    Only contested cells count, which are those with at least two ranked methods, unless there are none. Two methods
    are compared by their mean ranks over the cells that both have. `error` and `mse_task2` are geometric means of the
    cells' medians, since errors span decades across cells.
    """
    ranked_counts = Counter(row["cell"] for row in group.rows if not np.isnan(row["rank"]))
    contested_cells = [cell for cell, count in ranked_counts.items() if count > 1]
    cell_indices = {cell: index for index, cell in enumerate(contested_cells or group.cells)}
    methods = group_rows((row for row in group.rows if row["fits"]), lambda row: row["method"])
    cell_ranks = np.full((len(methods), len(cell_indices)), np.nan)
    standings = []
    for method_ranks, rows in zip(cell_ranks, methods.values(), strict=True):
        counted_rows = [row for row in rows if row["cell"] in cell_indices]
        if contested_cells:
            method_ranks[[cell_indices[row["cell"]] for row in counted_rows]] = [row["rank"] for row in counted_rows]
        medians = np.array([[row[f"{name}_median"] for row in counted_rows] for name in ("error", "mse_task2")])
        with np.errstate(divide="ignore"):
            error, task2_error = np.exp(compute_row_means(np.log(medians)))
        standings.append(
            {name: rows[0][name] for name in _COPIED_COLUMNS}
            | {"cells": len(counted_rows), "wins": int((method_ranks == 1).sum())}
            | {"error": error, "mse_task2": task2_error}
            | {name: sum(row[name] for row in rows) for name in _SUMMED_COLUMNS}
        )
    ranks, mean_ranks = rank_on_shared_data(cell_ranks, compute_row_means), compute_row_means(cell_ranks)
    for row, rank, mean_rank in zip(standings, ranks, mean_ranks, strict=True):
        row |= {"rank": rank, "mean_rank": mean_rank}
    return sorted(standings, key=lambda row: (row["bound"], *np.nan_to_num([row["rank"], row["error"]], nan=np.inf)))


def sort_by_rank(rows: list[Row]) -> list[Row]:
    """Rows by `rank` within each training category, the category of the best method first and bounds last."""
    ordered = sorted(rows, key=lambda row: (row["bound"], np.isnan(row["rank"]), np.nan_to_num(row["rank"])))
    return [row for category in group_rows(ordered, lambda row: row["training"]).values() for row in category]


@dataclass(frozen=True)
class Lead:
    """The best method of a group against the best one that shares data with it. The rows are from `rank_methods`."""

    leader: Row
    runner_up: Row
    comparison: Comparison  # runner-up against leader, adjusted over all comparisons with the leader
    is_from_one_recording: bool  # then the resamplings are not independent


def find_lead(group: FitGroup) -> Lead | None:
    """The lead in `group`, or None if no two methods were ranked on the same data."""
    ranked_rows = [row for row in rank_methods(group) if not np.isnan(row["rank"])]
    if not ranked_rows:
        return None
    leader, *others = ranked_rows
    comparisons = PairedErrors.from_rows(group.rows).compare_with(leader["method"])
    runner_up = next((row for row in others if row["method"] in comparisons), None)
    if runner_up is None:
        return None
    return Lead(leader, runner_up, comparisons[runner_up["method"]], group.first_row["protocol"] == "holdout")
