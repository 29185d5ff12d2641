"""Observed values of a prior's rows, grouped into blocks of the Gram matrix."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from ssgp_bench.operators.kernels import as_tensor

BLOCK_POINT_COUNT = 250  # blocks of the Gram matrix of this size stay in the processor's cache


@dataclass(frozen=True)
class ObservationGroup:
    """Rows of the prior that are all observed at the same points."""

    x: Tensor  # (n, D)
    rows: list[int]
    value_slice: slice  # into all observed values, which are ordered by row and then by point within a group


class Observations:
    """`y` (n, rows) at `x` (n, D), with NaN where a row is not observed.

    The first `output_count` rows are outputs, and the others are constraints. The noise variance at each point is
    divided by its entry of `weights` (n,), which is 1 by default.
    """

    def __init__(self, x: np.ndarray, y: np.ndarray, output_count: int, weights: np.ndarray | None = None) -> None:
        self.x, self.y, self.output_count = x, y, output_count
        self.weights = np.ones(len(x)) if weights is None else weights
        self.observed_mask = ~np.isnan(y)
        rows_by_mask: dict[bytes, list[int]] = {}
        for row in reversed(np.flatnonzero(self.observed_mask.any(0)).tolist()):  # constraints are factorised first
            rows_by_mask.setdefault(self.observed_mask[:, row].tobytes(), []).append(row)
        self.groups: list[ObservationGroup] = []
        point_indices: list[int] = []
        row_indices: list[int] = []
        for rows in rows_by_mask.values():
            points = np.flatnonzero(self.observed_mask[:, rows[0]])
            for block in np.array_split(points, math.ceil(len(points) / BLOCK_POINT_COUNT)):
                value_slice = slice(len(row_indices), len(row_indices) + len(rows) * len(block))
                self.groups.append(ObservationGroup(as_tensor(x[block]), rows, value_slice))
                point_indices += block.tolist() * len(rows)
                row_indices += np.repeat(rows, len(block)).tolist()
        self.value_count = len(row_indices)
        self.point_indices = np.array(point_indices, dtype=int)
        self.row_indices = torch.tensor(row_indices, dtype=torch.long)
        self.values = as_tensor(y[point_indices, row_indices])
        self.value_weights = as_tensor(self.weights[point_indices])

    def gather_values(self, function: Callable[[Tensor], Tensor]) -> Tensor:
        """The observed entries (values, ...) of a function (n, D) -> (n, rows, ...)."""
        parts = [function(group.x)[:, group.rows].transpose(0, 1).flatten(0, 1) for group in self.groups]
        return torch.cat(parts) if parts else as_tensor([])

    @cached_property
    def row_counts(self) -> Tensor:
        """The number of observed values of each row."""
        return as_tensor(self.observed_mask.sum(0))

    def compute_row_means(self, values: Tensor) -> Tensor:
        """The mean (rows,) of `values`, which has an entry for each observed value; 0 for an unobserved row."""
        return torch.zeros_like(self.row_counts).index_add(0, self.row_indices, values) / self.row_counts.clamp(min=1)

    def select_rows(self, row_mask: np.ndarray) -> Observations:
        """The observations of the rows in `row_mask` (rows,)."""
        return Observations(self.x, np.where(row_mask, self.y, np.nan), self.output_count, self.weights)

    def select_subset(self, value_count: int) -> Observations:
        """About `value_count` values, shared equally between the rows.

        A third are clustered around the median, so that the subset also resolves short length scales.
        """
        if self.value_count <= value_count:
            return self
        random_ranks = np.random.default_rng(0).permutation(len(self.x))
        extent = np.ptp(self.x, axis=0)
        distance = np.linalg.norm((self.x - np.median(self.x, 0)) / np.where(extent > 0, extent, 1), axis=1)
        order = np.argsort(np.minimum(random_ranks, 2 * distance.argsort().argsort()), kind="stable")
        counts = self.observed_mask.sum(0)
        quota = max(n for n in range(1, value_count + 1) if n == 1 or np.minimum(counts, n).sum() <= value_count)
        y = np.where(self.observed_mask[order].cumsum(0) <= quota, self.y[order], np.nan)
        return Observations(self.x[order], y, self.output_count, self.weights[order])
