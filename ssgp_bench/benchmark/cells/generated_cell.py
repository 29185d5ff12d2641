"""A cell whose data are generated from a known system."""

from ssgp_bench.datasets.generator import DatasetGenerator
from ssgp_bench.dynamics.state_space import StateSpace
lazy from ssgp_bench.benchmark import metrics
lazy from ssgp_bench.models.fitted_model import FittedModel


class GeneratedCell(DatasetGenerator):
    """A `Cell` that scores rollouts against noise-free test trajectories."""

    data = None
    notes = ()
    scoring_version = 1  # increment it when the value of a metric changes

    @property
    def space(self) -> StateSpace:
        return self.system.space

    def score_model(self, model: FittedModel, resampling: int) -> metrics.Scores:
        return metrics.score_model(model, self, resampling)
