"""Trajectories together with their origin, so that results and messages can use the user's own terms."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Self

import numpy as np

from ssgp_bench.datasets.files.parsing.layout import format_rows
from ssgp_bench.datasets.trajectories import Trajectories
from ssgp_bench.dynamics.state_space import number_names
from ssgp_bench.errors import InputError

_logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Recording:
    """The rows of one or more tables as `Trajectories`, with the source of each column and row."""

    name: str  # in messages
    short_name: str  # without directories, for the names of runs and cells
    data: Trajectories
    titles: dict[str, str]  # the title, as spelled, of each canonical column that is present: `t`, `q1`, `u`, ...
    rows: np.ndarray  # (n,): the number of each row of `data` in its table
    file_indices: np.ndarray  # (n,): the index of each row's table in `file_names`
    file_names: tuple[str, ...]
    paths: tuple[Path, ...] = ()  # the files that were read
    notes: list[str] = field(default_factory=list)  # the columns' roles, the unit of time, rows left out or re-timed
    routine_notes: frozenset[str] = frozenset()  # those of `notes` that report no guess and no change

    @property
    def state_titles(self) -> list[str]:
        """The title of each column of `data.states`; the canonical name if it is absent."""
        return self._get_titles(self.data.space.names)

    @property
    def measurement_titles(self) -> list[str]:
        """The title of each column of `data.measurements`."""
        has_accelerations = self.data.accelerations is not None
        return self.state_titles + self._get_titles(self.data.space.acceleration_names * has_accelerations)

    @property
    def input_titles(self) -> list[str]:
        """The title of each column of `data.inputs`."""
        return self._get_titles(number_names("u", self.data.input_count))

    @property
    def source_order(self) -> np.ndarray:
        """(n,): the permutation that returns the rows of `data` to the order of the tables."""
        return np.lexsort((self.rows, self.file_indices))

    def describe_rows(self, indices: Sequence[int] | np.ndarray) -> str:
        """Return the source of the rows `indices` of `data`, such as `a.csv, rows 3, 9; b.csv, row 4`."""
        rows, file_indices = self.rows[indices], self.file_indices[indices]
        return "; ".join(
            f"{self.file_names[index]}, {format_rows(np.sort(rows[file_indices == index]))}"
            for index in np.unique(file_indices)
        )

    def log_notes(self) -> None:
        """Log as warnings the notes that report a guess or a change."""
        for note in self.notes:
            if note not in self.routine_notes:
                _logger.warning(note)

    def prepare_for_training(self) -> Self:
        """Return the rows that hold a measurement or an input, after checking that every measured column varies."""
        data, titles = self.data, self.measurement_titles
        keep_mask = np.isfinite(data.measurements).any(axis=1)
        if data.inputs is not None:
            keep_mask = np.isin(data.trajectory_indices, data.trajectory_indices[keep_mask])
        data = data.keep_rows(keep_mask)
        present_titles = [title for title in titles if title in self.titles.values()]
        if not len(data):
            raise InputError(f"{self.name} is empty: no row has a value for {' or '.join(present_titles)}")
        if not len(data.drop_single_rows()):
            raise InputError(f"{self.name} has no trajectory with more than one row, so it shows no motion")
        for title, values in zip(titles, data.measurements.T, strict=True):
            observed_mask = np.isfinite(values)
            if not observed_mask.any():
                if title in present_titles:
                    raise InputError(f"{self.name}: column {title!r} is empty")
            elif not np.diff(values[observed_mask])[np.diff(data.trajectory_indices[observed_mask]) == 0].any():
                raise InputError(f"{self.name}: column {title!r} is constant in time, so it shows no motion")
        return replace(self, data=data, rows=self.rows[keep_mask], file_indices=self.file_indices[keep_mask])

    def _get_titles(self, names: list[str]) -> list[str]:
        return [self.titles.get(name, name) for name in names]
