"""Maximum-likelihood updates of a `NoiseModel`.

Each variance is multiplied by the ratio of its squared smoother scores to their expectation, as in MacKay's update.
The ratio is 1 exactly where the likelihood's derivative is 0.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ssgp_bench.training.shooting.multiple_shooting import Iterate
from ssgp_bench.training.shooting.noise_model import sum_process_scores

MIN_RELATIVE_NOISE = 3e-5  # of a sensor's standard deviation: below it, rounding in the filter would dominate
_MIN_WHITE_FRACTION = 1e-3  # of the mean variance of relative noise
_MAX_RATIO = 30.0  # per update, so that the path can follow


@dataclass(frozen=True, eq=False)
class VarianceScores:
    """The smoother's scores at one iterate, with their expectations."""

    iterate: Iterate

    @property
    def _expected(self) -> tuple[np.ndarray, np.ndarray]:
        return self.iterate.score_variances

    @cached_property
    def deletion_residuals(self) -> np.ndarray:
        """Each observation's standardised error when it is predicted from all the others."""
        return self.iterate.smoothing.observation_scores / np.sqrt(self._expected[0])

    @cached_property
    def outlier_residuals(self) -> np.ndarray:
        """What `deletion_residuals` would be for each marked outlier if it had its ordinary variance."""
        ordinary_variances = self.iterate.with_noise(outliers=None).observation_variances
        prediction_variances = np.maximum(1 / self._expected[0] - self.iterate.observation_variances, 0)
        errors = self.iterate.smoothing.observation_scores / self._expected[0]
        return errors / np.sqrt(prediction_variances + ordinary_variances)

    def sum_observation_scores(self, groups: np.ndarray, count: int, weights: np.ndarray | float = 1.0) -> np.ndarray:
        """(2, count): the weighted sum of the squared observation scores in each group, and its expectation."""
        if self.iterate.noise.outliers is not None:
            weights = weights * ~self.iterate.noise.outliers
        values = self.iterate.smoothing.observation_scores**2, self._expected[0]
        return np.array([np.bincount(groups, each * weights, count) for each in values])

    def sum_process_scores(self) -> np.ndarray:
        """(2, D): the sum of the squared scores of each coordinate's process noise, and its expectation."""
        iterate, sums = self.iterate, np.zeros((2, len(self.iterate.noise.process)))
        scores, steps = iterate.smoothing.state_scores, iterate.problem.grid.steps
        sum_process_scores(iterate.gains.transitions, steps, scores, self._expected[1], sums)
        return sums

    def update_variances(self) -> Iterate:
        """The iterate after one update of every variance that is not zero."""
        iterate, problem, noise = self.iterate, self.iterate.problem, self.iterate.noise
        scores, covariances = iterate.smoothing.state_scores, self._expected[1]
        sensors, sensor_count, dimension = problem.cells[1], len(problem.sensors), len(noise.process)
        groups = sensors if noise.white.ndim == 1 else problem.cell_trajectories * sensor_count + sensors
        sums = self.sum_observation_scores(groups, noise.white.size)
        information = self.sum_observation_scores(groups, noise.white.size, self._expected[0])[1]
        # A variance near 0 would take many multiplications to recover. Half a Fisher scoring step does it at once.
        increase = np.divide(sums[0] - sums[1], 2 * information, out=np.zeros(len(information)), where=information > 0)
        white = noise.white.ravel()
        white = np.where(increase > white, white + increase, white * _get_ratio(sums)).reshape(noise.white.shape)
        floors = np.maximum(problem.min_variances, MIN_RELATIVE_NOISE**2 * problem.reading_variances)
        changes = {"white": np.maximum(white, floors)}
        if noise.process.any():
            changes["process"] = noise.process * _get_ratio(self.sum_process_scores())
        if noise.relative is not None:
            squares = problem.select_cells(iterate.linearisation.readings) ** 2
            changes["relative"] = noise.relative * _get_ratio(
                self.sum_observation_scores(sensors, sensor_count, squares)
            )
            # A reading that crosses zero must not get unbounded weight.
            floors = _MIN_WHITE_FRACTION * noise.relative * problem.reading_variances
            changes["white"] = np.maximum(changes["white"], floors)
        effects, starts = {}, problem.grid.trajectory_starts
        for d, index in enumerate(iterate.linearisation.effect_indices, dimension):
            sums = np.array([np.square(scores[starts, d]).sum(), covariances[starts, d, d].sum()])
            effects[index] = noise.effects[index] * float(_get_ratio(sums))
        return iterate.with_noise(effects=effects, **changes)


def optimise_variances(iterate: Iterate, max_updates: int, tolerance: float = 0.3) -> Iterate:
    """Update the variances at a fixed linearisation, until an update gains less than `tolerance` in log likelihood."""
    for _ in range(max_updates):
        updated = VarianceScores(iterate).update_variances()
        gain = updated.log_likelihood - iterate.log_likelihood
        if gain > 0:
            iterate = updated
        if not gain > tolerance:
            break
    return iterate


def _get_ratio(sums: np.ndarray) -> np.ndarray:
    ratio = np.divide(sums[0], sums[1], out=np.ones_like(sums[0]), where=sums[1] > 0)
    return np.clip(ratio, 1 / _MAX_RATIO, _MAX_RATIO)
