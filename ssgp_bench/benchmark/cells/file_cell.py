"""A cell whose data are a user's recordings."""

from functools import cached_property
from typing import Any

import numpy as np

from ssgp_bench.benchmark import metrics
from ssgp_bench.datasets.files.reader import Columns, read_recording
from ssgp_bench.datasets.files.recording import Recording
from ssgp_bench.datasets.holdout import HORIZON, select_test_segments, split_holdout
from ssgp_bench.datasets.time_scales import estimate_period
from ssgp_bench.datasets.trajectories import Trajectories
from ssgp_bench.errors import InputError
from ssgp_bench.models.data_layout import DataLayout
from ssgp_bench.storage.serialization import compute_digest
lazy from ssgp_bench.models.fitted_model import FittedModel
lazy from ssgp_bench.workflows.forecasts import count_all_warmup_rows

HOLDOUT_VERSION = 1  # increment it when the split changes, so that stored fits are recomputed


class FileCell:
    """A `Cell` that scores forecasts of held-out observations.

    The files are read once, so an edit during a run cannot mix two versions of them.

    Args:
        source: The training data: a file, directory, glob or list.
        columns: The reader's settings, for `source` and `test_source`.
        seed: Selects the folds, and seeds the models.
        dissipative: Whether models may fit friction.
        test_source: The test data. If None, each resampling holds out a fifth of `source`.
    """

    system = None
    scoring_version = 2  # increment it when the value of a metric changes

    def __init__(
        self,
        source: Any,
        columns: Columns | None = None,
        seed: int = 0,
        dissipative: bool = True,
        test_source: Any = None,
    ) -> None:
        recording = read_recording(source, columns).prepare_for_training()
        self.name, self.seed, self.dissipative = recording.short_name, seed, dissipative
        self.data, self.space, self.notes = recording.data, recording.data.space, _list_notes(recording)
        self.period = estimate_period(self.data)
        self._test_data: Trajectories | None = None
        if test_source is None:
            self.get_test_data(0)  # raises for too few rows, before any fit is planned
        else:
            test_recording = read_recording(test_source, columns, known=recording.titles).prepare_for_training()
            self._test_data = self._select_scored_trajectories(test_recording.data)
            self.name += f" tested on {test_recording.short_name}"
            self.notes += _list_notes(test_recording)

    @cached_property
    def digest(self) -> str:
        test_digests = [] if self._test_data is None else [self._test_data.compute_digest()]
        return compute_digest([self.data.compute_digest(), self.name, self.seed, HOLDOUT_VERSION, *test_digests])

    @cached_property
    def columns(self) -> dict[str, Any]:
        return {
            "protocol": "holdout",
            "system": self.name,
            "friction": None,
            "noise": None,
            "trajectories": len(self.data),
            "freq": float(f"{1 / self.data.spacing:.3g}"),
            "seed": self.seed,
            "data_hash": self.digest,
        }

    def import_dependencies(self, resampling: int) -> None:
        """The data are in memory already."""

    def get_dataset(self, resampling: int) -> tuple[Trajectories, None]:
        return split_holdout(self.data, self.seed, resampling)[0] if self._test_data is None else self.data, None

    def get_test_data(self, resampling: int) -> Trajectories:
        """The trajectories to forecast: whole test files, or segments of what `get_dataset(resampling)` leaves out."""
        if self._test_data is not None:
            return self._test_data
        return select_test_segments(split_holdout(self.data, self.seed, resampling)[1], HORIZON * self.period)

    def score_model(self, model: FittedModel, resampling: int) -> metrics.Scores:
        scores = metrics.score_forecasts(model, self.get_test_data(resampling), self.data, self.period)
        scores.metrics |= metrics.get_friction_estimates(model) if self.dissipative else {}
        return scores

    def _select_scored_trajectories(self, test_data: Trajectories) -> Trajectories:
        DataLayout.from_data(self.data).check_compatibility(test_data, "test_data")
        if not metrics.find_scored_columns(test_data, self.data).size:
            raise InputError("test_data has none of the measured columns of data")
        scored_mask = count_all_warmup_rows(test_data, self.period) < np.diff(test_data.offsets)
        if not scored_mask.any():
            raise InputError("test_data has too few rows to estimate an initial state and score a forecast")
        return test_data.select(scored_mask)


def _list_notes(recording: Recording) -> list[str]:
    return [note for note in recording.notes if note not in recording.routine_notes]
