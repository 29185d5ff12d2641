"""The interface between a cell and the code that plans and runs its fits."""

from collections.abc import Sequence
from typing import Any, Protocol

lazy from ssgp_bench.benchmark.metrics import Scores
lazy from ssgp_bench.datasets.trajectories import Trajectories
lazy from ssgp_bench.dynamics.state_space import StateSpace
lazy from ssgp_bench.models.fitted_model import FittedModel
lazy from ssgp_bench.systems.system import System


class Cell(Protocol):
    """A source of training data with a way to score a model. It is pickled to the workers."""

    @property
    def system(self) -> System | None:
        """The true system, or None if it is unknown."""

    @property
    def data(self) -> Trajectories | None:
        """The recorded data, or None if they are generated on demand."""

    @property
    def notes(self) -> Sequence[str]:
        """What the user should know about how the data were read."""

    @property
    def scoring_version(self) -> int:
        """The version of `score_model`. A record with another version is scored again, from its stored model."""

    @property
    def space(self) -> StateSpace:
        """The coordinates of its data."""

    @property
    def columns(self) -> dict[str, Any]:
        """The values of `records.CELL_COLUMNS`."""

    @property
    def digest(self) -> str:
        """A hash of all that determines the data, which is part of each record's key."""

    @property
    def dissipative(self) -> bool:
        """Whether models may fit friction."""

    def import_dependencies(self, resampling: int) -> None:
        """Import what the other methods need, before a fit's time limit starts."""

    def get_dataset(self, resampling: int) -> tuple[Trajectories, Trajectories | None]:
        """The training data, and the validation data unless models split them off themselves."""

    def score_model(self, model: FittedModel, resampling: int) -> Scores:
        """The scores, on data that it has not seen, of a model that was fitted to `get_dataset(resampling)`."""
