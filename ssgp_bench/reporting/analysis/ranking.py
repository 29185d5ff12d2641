"""Ranks of methods that need not have been run on the same datasets."""

from collections.abc import Callable

import numpy as np

type RowStatistic = Callable[[np.ndarray], np.ndarray]


def compute_row_medians(values: np.ndarray) -> np.ndarray:
    """The median (M,) of each row of `values` (M, D), ignoring NaN. A median next to infinity is infinite."""
    counts = (~np.isnan(values)).sum(axis=1, keepdims=True)
    middle_indices = np.hstack([(counts - 1) // 2, counts // 2])
    return np.take_along_axis(np.sort(values, axis=1), middle_indices, axis=1).mean(axis=1)


def compute_row_means(values: np.ndarray) -> np.ndarray:
    """The mean (M,) of each row of `values` (M, D), ignoring NaN; NaN for a row without values."""
    with np.errstate(invalid="ignore", over="ignore"):
        return np.nansum(values, axis=1) / (~np.isnan(values)).sum(axis=1)


def rank_on_shared_data(losses: np.ndarray, statistic: RowStatistic = compute_row_medians) -> np.ndarray:
    """Rank methods by pairwise comparisons, each on the datasets that both methods have.

    Method a beats method b if `statistic` of its losses on their shared datasets is lower. A method's rank is one plus
    the number of methods that are beaten less often. Without missing values, that is the rank of `statistic`.

    Args:
        losses: Shape (methods, datasets); NaN where a method was not run, and infinity for an unsuccessful fit.
        statistic: Reduces each row, ignoring NaN.

    Returns:
        Shape (methods,). NaN for a method that shares no dataset with any of the other methods, and for
        all methods if no loss is finite.
    """
    if not np.isfinite(losses).any():
        return np.full(len(losses), np.nan)
    run_mask = ~np.isnan(losses)
    patterns, pattern_indices = np.unique(run_mask, axis=0, return_inverse=True)
    # Entry (a, b) is the statistic of method a on the datasets that it shares with method b.
    shared = np.column_stack([statistic(np.where(pattern, losses, np.nan)) for pattern in patterns])[:, pattern_indices]
    ranked_mask = (~np.isnan(shared)).sum(axis=1) > (run_mask.any(axis=1).sum() > 1)
    defeat_counts = (shared > shared.T).sum(axis=1)
    ranks = 1 + (defeat_counts[ranked_mask] < defeat_counts[:, None]).sum(axis=1)
    return np.where(ranked_mask, ranks, np.nan)
