"""The region of the state space that the training data cover."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
lazy from scipy.spatial import KDTree

_MAX_POINTS = 2000
_INITIAL_CELL_SIZE = 0.02  # of the grid that thins the states, in standard deviations
_MIN_DISTANCE_LIMIT = 0.35  # in standard deviations of the data
_GAP_FACTOR = 1.5  # the distance limit of sparse data, relative to the 99th percentile of their neighbour distances


@dataclass(frozen=True, eq=False)
class Region:
    """The neighbourhood of a subsample of the training states."""

    points: np.ndarray  # (m, D); (m, N) if the velocities are unknown, and then any velocity is covered

    @classmethod
    def from_states(cls, states: np.ndarray) -> Region:
        """Keep one state for each occupied grid cell, so that a long rest does not displace a short transient."""
        states = states[np.isfinite(states).all(axis=1)]
        cell_size = _INITIAL_CELL_SIZE * _compute_std(states)
        while len(kept := np.unique(np.floor(states / cell_size), axis=0, return_index=True)[1]) > _MAX_POINTS:
            states, cell_size = states[np.sort(kept)], cell_size * 1.5
        return cls(states[kept].astype(np.float32))

    def is_outside(self, x: np.ndarray) -> np.ndarray:
        """Whether each state (B, D) is much further from the training states than they are from each other."""
        tree, std, max_distance = self._index
        return np.isinf(tree.query(x[:, : len(std)] / std, distance_upper_bound=max_distance)[0])

    @cached_property
    def _index(self) -> tuple[KDTree, np.ndarray, float]:
        std = _compute_std(self.points)
        tree = KDTree(self.points / std)
        neighbour_distances = tree.query(tree.data, k=2)[0][:, 1]
        return tree, std, max(_MIN_DISTANCE_LIMIT, _GAP_FACTOR * np.quantile(neighbour_distances, 0.99))


def _compute_std(states: np.ndarray) -> np.ndarray:
    std = states.std(axis=0)
    return np.where(std > 0, std, 1)
