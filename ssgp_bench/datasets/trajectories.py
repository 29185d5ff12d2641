"""The container that every model trains on."""

import hashlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import pairwise
from typing import Self

import numpy as np

from ssgp_bench.datasets import time_scales
from ssgp_bench.dynamics.state_space import StateSpace
from ssgp_bench.errors import InputError

# A time step is a gap if it exceeds either multiple of a quantile of its trajectory's steps. The first finds one
# dropped row of a regular clock and keeps most steps of an irregular one; the second applies where gaps are frequent.
_GAP_FACTOR_BY_QUANTILE = {0.75: 1.5, 0.5: 4.0}
_ROUNDING_TOLERANCE = 1e-9


class SelectionError(InputError, IndexError):
    """An invalid index into a set of trajectories."""


@dataclass(frozen=True, eq=False)
class Trajectories:
    """I trajectories of any lengths, concatenated into n rows. Iteration yields each one's `(times, states)`."""

    times: np.ndarray  # (n,), strictly increasing within a trajectory
    states: np.ndarray  # (n, D): positions, then momenta or velocities; NaN where not observed
    offsets: np.ndarray  # (I + 1,): trajectory i is rows offsets[i]:offsets[i + 1]
    labels: tuple[str, ...]
    inputs: np.ndarray | None = None  # (n, U): measured inputs, finite
    accelerations: np.ndarray | None = None  # (n, N): NaN where not observed
    constants: Mapping[str, np.ndarray] = field(default_factory=dict)  # (I,) each: known parameters of a trajectory
    declared_space: StateSpace | None = None  # None: see `space`

    @classmethod
    def join(
        cls,
        parts: Iterable[tuple[np.ndarray, np.ndarray]],
        labels: Sequence[str] | None = None,
        *,
        inputs: Iterable[np.ndarray] | None = None,
        accelerations: Iterable[np.ndarray] | None = None,
        constants: Mapping[str, np.ndarray] | None = None,
        declared_space: StateSpace | None = None,
    ) -> Self:
        """Concatenate one `(times (T,), states (T, D))` pair per trajectory.

        `inputs` and `accelerations` hold one array per trajectory, of shape (T, U) and (T, N).
        """
        times, states = zip(*parts, strict=True)
        return cls(
            np.concatenate(times, dtype=float),
            np.concatenate(states, dtype=float),
            np.cumsum([0, *map(len, times)]),
            tuple(labels if labels is not None else map(str, range(len(times)))),
            None if inputs is None else np.concatenate(list(inputs), dtype=float),
            None if accelerations is None else np.concatenate(list(accelerations), dtype=float),
            constants or {},
            declared_space,
        )

    def __len__(self) -> int:
        return len(self.labels)

    def __iter__(self) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        return ((self.times[start:stop], self.states[start:stop]) for start, stop in pairwise(self.offsets))

    def __repr__(self) -> str:
        return f"Trajectories({len(self)} trajectories, {len(self.times)} rows of {self.space.names})"

    @property
    def dimension(self) -> int:
        """D, the length of a state."""
        return self.states.shape[1]

    @cached_property
    def space(self) -> StateSpace:
        """The meaning of the columns of `states`. Undeclared, they hold momenta if any are observed."""
        return self.declared_space or StateSpace(self.dimension // 2, self._has_rates)

    @property
    def input_count(self) -> int:
        return 0 if self.inputs is None else self.inputs.shape[1]

    @cached_property
    def measurements(self) -> np.ndarray:
        """(n, C): the columns of `states`, then those of `accelerations`, if any."""
        return self.states if self.accelerations is None else np.hstack([self.states, self.accelerations])

    @cached_property
    def observed_columns(self) -> np.ndarray:
        """(C,): true for each column of `measurements` that has at least one value."""
        return ~np.isnan(self.measurements).all(axis=0)

    @property
    def has_positions(self) -> bool:
        """Whether any position is observed."""
        return bool(self.observed_columns[self.space.positions].any())

    @property
    def _has_rates(self) -> bool:
        return bool(self.observed_columns[self.dimension // 2 : self.dimension].any())

    @property
    def positions_only(self) -> bool:
        """Whether the observed part of the state consists of positions. False for accelerations alone."""
        return not self._has_rates and (self.has_positions or self.accelerations is None)

    @property
    def varying_constants(self) -> dict[str, np.ndarray]:
        """The entries of `constants` that differ between trajectories."""
        return {name: values for name, values in self.constants.items() if (values != values[:1]).any()}

    @cached_property
    def trajectory_indices(self) -> np.ndarray:
        """(n,): the index of each row's trajectory."""
        return np.repeat(np.arange(len(self)), np.diff(self.offsets))

    @cached_property
    def spacing(self) -> float:
        """The median time step."""
        return float(np.median(np.diff(self.times)[np.diff(self.trajectory_indices) == 0]))

    def take_rows(self, rows: np.ndarray, offsets: np.ndarray, trajectory_indices: np.ndarray) -> Self:
        """Index every per-row array with `rows`, and group the result into J trajectories.

        Args:
            rows: An index or mask into the n rows.
            offsets: (J + 1,), the boundaries of the new trajectories.
            trajectory_indices: (J,), the trajectory from which each new one inherits its label and constants.
        """
        return replace(
            self,
            times=self.times[rows],
            states=self.states[rows],
            offsets=offsets,
            labels=tuple(self.labels[index] for index in trajectory_indices),
            inputs=None if self.inputs is None else self.inputs[rows],
            accelerations=None if self.accelerations is None else self.accelerations[rows],
            constants={name: values[trajectory_indices] for name, values in self.constants.items()},
        )

    def keep_rows(self, mask: np.ndarray) -> Self:
        """Return the rows where `mask` (n,) is true. Empty trajectories are dropped."""
        row_counts = np.bincount(self.trajectory_indices[mask], minlength=len(self))
        return self.take_rows(mask, np.cumsum([0, *row_counts[row_counts > 0]]), np.flatnonzero(row_counts))

    def select(self, indices: Iterable[int] | int | slice) -> Self:
        """Return the trajectories at `indices`, with the semantics of a NumPy index.

        `indices` is an integer, a slice, a sequence of integers or a boolean mask (I,). Order and repeats are kept,
        and negative indices count from the end. An index out of range raises an `IndexError`.
        """
        index = list(indices) if isinstance(indices, Iterable) else indices
        try:
            selected = np.arange(len(self))[index].reshape(-1)
        except IndexError as error:
            raise SelectionError(f"cannot select from {len(self)} trajectories: {error}") from None
        row_counts = np.diff(self.offsets)[selected]
        offsets = np.cumsum([0, *row_counts])
        rows = np.arange(offsets[-1]) + np.repeat(self.offsets[selected] - offsets[:-1], row_counts)
        return self.take_rows(rows, offsets, selected)

    def split_before(self, start_mask: np.ndarray) -> Self:
        """Return the same rows, with a new trajectory starting wherever `start_mask` (n,) is true."""
        offsets = np.union1d(self.offsets, np.flatnonzero(start_mask))
        parents = self.trajectory_indices[offsets[:-1]]
        constants = {name: values[parents] for name, values in self.constants.items()}
        return replace(self, offsets=offsets, labels=tuple(self.labels[i] for i in parents), constants=constants)

    def split_segments(self, duration: float) -> Self:
        """Split each trajectory into the fewest segments of equal length in time that last at most `duration`."""
        start_times, indices = self.times[self.offsets[:-1]], self.trajectory_indices
        durations = self.times[self.offsets[1:] - 1] - start_times
        segment_counts = np.maximum(1, np.ceil(durations / duration - _ROUNDING_TOLERANCE))
        segment_rates = segment_counts / np.where(durations > 0, durations, 1)
        segment_indices = np.floor((self.times - start_times[indices]) * segment_rates[indices] + _ROUNDING_TOLERANCE)
        return self.split_before(np.diff(np.minimum(segment_indices, segment_counts[indices] - 1), prepend=0) != 0)

    def drop_single_rows(self) -> Self:
        """Return the trajectories with at least two rows; a single row does not constrain the dynamics."""
        return self.select(np.diff(self.offsets) > 1)

    def find_gaps(self) -> np.ndarray:
        """(n,): true for each row whose preceding time step is much longer than is typical of its trajectory."""
        rows = 1 + np.flatnonzero(np.diff(self.trajectory_indices) == 0)
        steps, indices = self.times[rows] - self.times[rows - 1], self.trajectory_indices[rows]
        sorted_steps = steps[np.lexsort((steps, indices))]
        first_step, last_rank = self.offsets[indices] - indices, np.diff(self.offsets)[indices] - 2
        gap_mask = np.zeros(len(self.times), bool)
        for quantile, factor in _GAP_FACTOR_BY_QUANTILE.items():
            gap_mask[rows] |= steps > factor * sorted_steps[first_step + (quantile * last_rank).astype(int)]
        return gap_mask

    def finite_differences(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the midpoints (m, D) and difference quotients (m, D) of consecutive rows with no gap between them.

        Assigning the quotient to the left endpoint instead would bias the friction estimate.
        """
        left = np.flatnonzero((np.diff(self.trajectory_indices) == 0) & ~self.find_gaps()[1:])
        before, after = self.states[left], self.states[left + 1]
        return (before + after) / 2, (after - before) / (self.times[left + 1] - self.times[left])[:, None]

    def interpolate_missing(self) -> np.ndarray:
        """Return finite states (n, D), as an initial guess.

        Missing values are interpolated linearly. A coordinate that is never observed is differentiated or integrated
        from an observed one of the same degree of freedom, with mean zero; failing that, it is zero.
        """
        values, dof_count = self.measurements.copy(), self.space.dof_count
        incomplete = np.unique(self.trajectory_indices[np.isnan(values).any(axis=1)])
        for start, stop in zip(self.offsets[incomplete], self.offsets[incomplete + 1], strict=True):
            times, block = self.times[start:stop], values[start:stop]
            for column in block.T:
                if (observed_mask := ~np.isnan(column)).any():
                    column[:] = np.interp(times, times[observed_mask], column[observed_mask])
            for dof in range(dof_count if len(times) > 1 else 0):
                self._fill_unobserved(times, block[:, dof::dof_count], self.observed_columns[dof::dof_count])
        states = values[:, : self.dimension]
        missing_mask = np.isnan(states)
        return np.where(missing_mask, np.nansum(states, axis=0) / np.maximum(1, (~missing_mask).sum(axis=0)), states)

    def _fill_unobserved(self, times: np.ndarray, derivatives: np.ndarray, observed_mask: np.ndarray) -> None:
        """Fill in place the unobserved ones of q and v in `derivatives`, whose columns are q, v and optionally v′."""
        if observed_mask[0]:
            if not observed_mask[1]:
                derivatives[:, 1] = np.gradient(derivatives[:, 0], times)
        elif observed_mask[1]:
            derivatives[:, 0] = _integrate_centred(times, derivatives[:, 1])
        elif observed_mask[-1]:
            # A second integration would turn the noise into a drift, so q comes from q″ = −ω²q.
            acceleration = derivatives[:, 2] - derivatives[:, 2].mean()
            derivatives[:, 0] = -acceleration / self._rate**2
            derivatives[:, 1] = _integrate_centred(times, acceleration)

    @cached_property
    def _rate(self) -> float:
        return time_scales.estimate_rate(self)

    def estimate_rate(self) -> float:
        """Return `time_scales.estimate_rate` of these data, which is computed once."""
        return self._rate

    def compute_digest(self) -> str:
        """Return a hash of the values, independent of the source file. Absent fields do not enter it."""
        arrays = {"inputs": self.inputs, "accelerations": self.accelerations}
        arrays |= {f"constant {name}": values for name, values in sorted(self.varying_constants.items())}
        digest = hashlib.sha256(self.times.tobytes())
        digest.update(np.nan_to_num(self.states, nan=np.inf).tobytes() + self.offsets.astype(np.int64).tobytes())
        for name, values in arrays.items():
            if values is not None:
                digest.update(name.encode() + np.nan_to_num(values, nan=np.inf).tobytes())
        if self._has_rates and not self.space.has_momenta:
            digest.update(b"velocities")
        return digest.hexdigest()[:16]


def _integrate_centred(times: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Return the cumulative trapezoidal integral (T,) of `values` (T,), minus its mean."""
    integral = np.r_[0, np.cumsum(np.diff(times) * (values[1:] + values[:-1]) / 2)]
    return integral - integral.mean()
