"""Paired comparisons. All methods get the same data in a resampling, so they are compared by ratios of errors."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from typing import Self

import numpy as np
lazy from scipy import stats

from ssgp_bench.reporting.analysis.fit_groups import FitGroup
from ssgp_bench.reporting.analysis.method_labels import Method, Row
from ssgp_bench.reporting.summary import UNSUCCESSFUL

SIGNIFICANCE_LEVEL = 0.05
# These seed a generated dataset. Cells that differ only in noise or in the system's parameters share random draws.
_RANDOM_STREAM_COLUMNS = ("protocol", "system", "friction", "trajectories", "freq", "seed")


@dataclass(frozen=True)
class Task:
    """A metric on the cells with one friction, as in a panel of the paper's Figure 3."""

    title: str
    metric: str  # "error" or "mse_task2"
    friction: float | None  # None matches every cell

    def select_cells(self, group: FitGroup) -> FitGroup:
        """The cells of `group` that were scored on this task."""
        matching = group.select_rows(lambda row: self.friction in (None, row["friction"]))
        if self.metric == "error":
            return matching
        scored_cells = {row["cell"] for row in matching.rows if not np.isnan(row[f"{self.metric}_median"])}
        return matching.select_rows(lambda row: row["cell"] in scored_cells)


def list_tasks(group: FitGroup, by_friction: bool = True) -> list[Task]:
    """The tasks that `group` was scored on, in the paper's order; for each friction, or for all frictions together."""
    frictions = group.get_values("friction")
    if None in frictions:
        return [Task("held-out observations", "error", None)]
    tasks = [Task("Task 1", "error", None), Task("Task 2", "mse_task2", None)]
    if by_friction:
        tasks = [
            Task(f"{task.title}, friction {friction:g}{suffix}", task.metric, friction)
            for friction in sorted(frictions)
            for task, suffix in zip(tasks, ("", " → 0"), strict=True)
        ]
    return [task for task in tasks if task.select_cells(group).rows]


@dataclass(frozen=True)
class Comparison:
    """The errors of the method `first` against those of `second`, on the datasets that both have."""

    first: Method
    second: Method
    pair_count: int
    win_count: int  # pairs in which `first` has the lower error
    loss_count: int
    unsuccessful_count: int  # pairs in which either fit diverged or failed; `ratio` excludes them
    ratio: float  # the geometric mean of first / second
    ratio_low: float  # its 95% confidence interval
    ratio_high: float
    first_is_better: bool  # the direction that the test is about
    p_value: float  # NaN with fewer than two independent pairs
    adjusted_p_value: float  # Benjamini–Hochberg, over the comparisons of one call

    @property
    def is_significant(self) -> bool:
        return self.adjusted_p_value < SIGNIFICANCE_LEVEL


@dataclass(frozen=True, eq=False)
class PairedErrors:
    """The errors of the ranked methods, aligned by dataset (one resampling of one cell)."""

    methods: list[Method]
    values: np.ndarray  # (methods, datasets): NaN if not run, infinite if the fit diverged or failed
    replicate_offsets: np.ndarray  # the first index of each run of datasets that share their random draws

    @classmethod
    def from_rows(cls, rows: Sequence[Row], metric: str = "error") -> Self:
        """Align `metric` of the fits of some `FitGroup` rows."""
        methods: dict[Method, int] = {}
        replicates: dict[tuple[object, ...], dict[object, dict[int, float]]] = {}
        for row in rows:
            if row["bound"] or not row["fits"]:
                continue
            method_index = methods.setdefault(row["method"], len(methods))
            stream = tuple(row[name] for name in _RANDOM_STREAM_COLUMNS)
            for fit in row["fit_rows"]:
                dataset = replicates.setdefault((*stream, fit["resampling"]), {}).setdefault(row["cell"], {})
                dataset[method_index] = np.inf if fit["status"] in UNSUCCESSFUL else fit[metric]
        datasets = [dataset for replicate in replicates.values() for dataset in replicate.values()]
        values = np.full((len(methods), len(datasets)), np.nan)
        for dataset_index, dataset in enumerate(datasets):
            values[list(dataset), dataset_index] = list(dataset.values())
        return cls(list(methods), values, np.cumsum([0, *map(len, replicates.values())])[:-1])

    def compare_with(self, reference: Method) -> dict[Method, Comparison]:
        """Each other method against `reference`, with p-values adjusted over these comparisons alone."""
        if reference not in self.methods:
            return {}
        pairs = [(method, reference) for method in self.methods if method != reference]
        return {comparison.first: comparison for comparison in self.compare_pairs(pairs)}

    def compare_pairs(self, pairs: Sequence[tuple[Method, Method]]) -> list[Comparison]:
        """Compare those of `pairs` that share a dataset.

        The test is Student's paired t-test on log errors. If a fit diverged or failed it is the sign test, in which
        that fit loses its pair. Datasets that share random draws are not independent, so they count as one observation.
        """
        indices = {method: index for index, method in enumerate(self.methods)}
        run_mask = ~np.isnan(self.values)
        pairs = [pair for pair in pairs if (run_mask[indices[pair[0]]] & run_mask[indices[pair[1]]]).any()]
        if not pairs:
            return []
        first, second = (self.values[[indices[method] for method in side]] for side in zip(*pairs, strict=True))
        paired_mask = ~(np.isnan(first) | np.isnan(second))
        finite_mask = np.isfinite(first) & np.isfinite(second)
        outcomes = (first < second).astype(int) - (first > second)
        tiny = np.finfo(float).tiny  # an error of exactly zero has no logarithm
        with np.errstate(invalid="ignore"):
            log_ratios = np.where(finite_mask, np.log(first + tiny) - np.log(second + tiny), 0)
            means, lows, highs, p_values = _run_t_tests(self._sum(log_ratios) / self._sum(finite_mask))

        first_is_better = means < 0
        unsuccessful_counts = (paired_mask & ~finite_mask).sum(axis=1)
        replicate_outcomes, replicate_counts = self._sum(outcomes), (self._sum(paired_mask) > 0).sum(axis=1)
        for index in np.flatnonzero(unsuccessful_counts):
            wins, losses = int((replicate_outcomes[index] > 0).sum()), int((replicate_outcomes[index] < 0).sum())
            first_is_better[index] = wins > losses
            p_values[index] = _run_sign_test(wins, losses) if replicate_counts[index] > 1 else np.nan

        adjusted_p_values = p_values.copy()
        if (tested_mask := ~np.isnan(p_values)).any():
            adjusted_p_values[tested_mask] = stats.false_discovery_control(p_values[tested_mask])
        counts = [paired_mask.sum(axis=1), (outcomes > 0).sum(axis=1), (outcomes < 0).sum(axis=1), unsuccessful_counts]
        with np.errstate(over="ignore"):
            columns = [*counts, *np.exp([means, lows, highs]), first_is_better, p_values, adjusted_p_values]
        rows = zip(*(column.tolist() for column in columns), strict=True)
        return [Comparison(*pair, *row) for pair, row in zip(pairs, rows, strict=True)]

    def _sum(self, values: np.ndarray) -> np.ndarray:
        """Sum `values` (pairs, datasets) within each replicate."""
        return np.add.reduceat(values, self.replicate_offsets, axis=1, dtype=float)


def _run_t_tests(samples: np.ndarray) -> np.ndarray:
    """The mean, its 95% interval and the p-value of mean 0, shape (4, P), for each row of `samples` (P, N) with NaN."""
    counts, samples = (~np.isnan(samples)).sum(axis=1), np.sort(samples, axis=1)
    results = np.full((4, len(samples)), np.nan)
    results[0] = samples[:, 0]
    for count in np.unique(counts[counts > 1]):  # SciPy's nan_policy="omit" would loop over the rows
        batch = samples[counts == count, :count]
        with warnings.catch_warnings(action="ignore", category=RuntimeWarning):  # a constant row has no variance
            test = stats.ttest_1samp(batch, 0.0, axis=1)
            interval = test.confidence_interval(1 - SIGNIFICANCE_LEVEL)
        means = batch.mean(axis=1)
        results[:, counts == count] = means, *np.where(np.isnan(interval), means, interval), test.pvalue
        results[3, (counts == count) & np.isnan(results[3])] = 1.0  # identical errors
    return results


@cache
def _run_sign_test(win_count: int, loss_count: int) -> float:
    return stats.binomtest(win_count, win_count + loss_count).pvalue if win_count + loss_count else 1.0
