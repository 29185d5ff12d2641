"""Detection of a parameter that changes during a free oscillation, without a model.

Under constant parameters, the period and the decay of one degree of freedom are smooth functions of its amplitude.
Both are measured cycle by cycle, and such functions are compared with ones that also have a step or a drift in time.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

_MIN_CYCLES = 7
_MIN_SIDE_CYCLES = 2  # on each side of a step
_MAX_CYCLES = 150  # more are merged into groups, which bounds the cost of the regressions
_MIN_CYCLE_ROWS = 6
_MIN_AMPLITUDE_TO_NOISE = 3.0
_CYCLE_ERROR = 2e-3  # in radians; harmonics and the decay within a cycle bias its phase by about this much
_MAX_PERIOD_RATIO = 1.45  # between consecutive cycles; a missed crossing gives 2
# Scores are −2 log likelihood plus this penalty for each parameter.
_PARAMETER_PENALTY = 5.0
_DECISIVE_GAIN = 14.0  # over every function of the amplitude; about 1 in 10,000 by chance, for each step time
_AMBIGUOUS_GAIN = 4.0  # over the usual nonlinearities alone
# Smaller relative changes are within what real apparatus drifts by, or what an imperfect friction law causes.
_MIN_PERIOD_CHANGE = 0.004
_MIN_AMBIGUOUS_CHANGE = 0.008
_MIN_DECAY_CORRELATION = 0.95  # of time and log amplitude; only then can one be mistaken for the other
_MIN_DECAY_CHANGE = 0.3
_MAX_SCATTER_TO_CHANGE = 0.3  # of the scatter beyond the noise: beats and random forcing are not a change
# Under random forcing the scatter is heavy-tailed, so a change needs more evidence.
_MAX_NOISE_SCATTER = 0.7  # in standard errors of a cycle
_RANDOM_FORCING_PENALTY = 10.0
_SCATTER_RATIOS = np.r_[0, 10.0 ** np.arange(-1.5, 7, 0.5)]  # of the cycle-to-cycle variance to that of the noise
# Powers of the amplitude. The first three sets are the usual laws: linear, cubic and quintic springs for the period,
# and viscous, dry and quadratic friction for the decay.
_PERIOD_POWERS = [
    (0,),
    (0, 2),
    (0, 2, 4),
    (0, 1),
    (0, -1),
    (0, 1, 2),
    (0, 2, 8),
    (0, 2, 4, 6),
    (0, 1, 2, 4),
    (-1, 0, 1, 2, 4),
    (-1, 0, 1, 2, 3, 4, 8),
]
_DECAY_POWERS = [(0,), (-1, 0), (-1, 0, 1), (0, 1), (-1, 0, 1, 2), (-2, -1, 0, 1, 2, 4)]
_USUAL_LAW_COUNT = 3
_DRIFT_LAW_COUNT = 2  # beside more powers, a drift would only be one more smooth function of the amplitude
_MAX_DRIFT_AMPLITUDE_RATIO = 1.3  # over a larger monotonic decay, some nonlinearity imitates any drift


@dataclass(frozen=True)
class ParameterChange:
    """A change of the frequency or the decay rate that the amplitude does not account for."""

    quantity: str  # "frequency" or "decay rate"
    time: float | None  # of a step; None for a drift
    relative_change: float
    is_decisive: bool  # otherwise an unusual nonlinearity fits equally well


def find_parameter_change(times: np.ndarray, values: np.ndarray, noise: float) -> ParameterChange | None:
    """The best-supported change in one measured column (T,) of a free oscillation, given its noise level."""
    is_observed = np.isfinite(values)
    cycles = _measure_cycles(times[is_observed], values[is_observed], noise)
    if len(cycles) <= _MIN_CYCLES:
        return None
    stride = -(-len(cycles) // _MAX_CYCLES)
    peak_times, amplitudes, relative_errors = cycles[::stride].T
    periods = np.diff(peak_times) / stride
    series = {
        "frequency": _CycleSeries(
            peak_times, amplitudes, periods, relative_errors * periods.mean() / (2 * np.pi * stride)
        ),
        "decay rate": _CycleSeries(peak_times, amplitudes, -np.diff(np.log(amplitudes)), relative_errors),
    }
    changes = [
        series["frequency"].test_change("frequency", _PERIOD_POWERS, _MIN_PERIOD_CHANGE),
        series["decay rate"].test_change("decay rate", _DECAY_POWERS, _MIN_DECAY_CHANGE),
    ]
    return max(filter(None, changes), key=lambda change: change.is_decisive, default=None)


def _measure_cycles(times: np.ndarray, values: np.ndarray, noise: float) -> np.ndarray:
    """(K, 3): the peak time, amplitude and relative standard error of the longest run of regular cycles."""
    if len(times) < _MIN_CYCLES * _MIN_CYCLE_ROWS:
        return np.empty((0, 3))
    centred = values - np.median(values)
    if np.quantile(np.abs(np.diff(centred)), 0.999) > 0.8 * np.ptp(centred):  # a wrapped angle
        return np.empty((0, 3))
    # Hysteresis keeps noise from adding crossings.
    outside = np.flatnonzero(np.abs(centred) > max(_MIN_AMPLITUDE_TO_NOISE * noise, 0.03 * np.abs(centred).max()))
    rises = np.flatnonzero(np.diff(np.sign(centred[outside])) > 0)
    before, after = outside[rises], outside[rises + 1]
    crossings = times[before] - centred[before] * (times[after] - times[before]) / (centred[after] - centred[before])
    durations, row_counts = np.diff(crossings), np.diff(np.searchsorted(times, crossings))
    if len(durations) <= _MIN_CYCLES:
        return np.empty((0, 3))
    is_complete = row_counts >= np.maximum(_MIN_CYCLE_ROWS, np.minimum(np.median(row_counts) / 2, 20))
    is_regular = (np.abs(np.diff(np.log(durations))) < np.log(_MAX_PERIOD_RATIO)) & is_complete[1:] & is_complete[:-1]
    first, last = max(
        pairwise([0, *(np.flatnonzero(~is_regular) + 1), len(durations)]), key=lambda pair: pair[1] - pair[0]
    )
    if last - first <= _MIN_CYCLES:
        return np.empty((0, 3))
    cycles: list[tuple[float, float, float]] = []
    for start, stop in pairwise(crossings[first : last + 1]):
        rows = slice(*np.searchsorted(times, [start, stop]))
        phases = 2 * np.pi * (times[rows] - start) / (stop - start)
        harmonics = phases[:, None] * np.arange(1, 1 + np.clip(len(phases) // 4, 1, 3))
        design = np.column_stack([np.sin(harmonics), np.cos(harmonics), np.ones_like(phases)])
        weights = np.linalg.lstsq(design, centred[rows])[0]
        sine, cosine = weights[[0, harmonics.shape[1]]]
        amplitude = np.hypot(sine, cosine)
        # Near the threshold, noise decides which crossings are found. The residual also measures filtered noise.
        if amplitude < _MIN_AMPLITUDE_TO_NOISE * max(noise, 2 * np.std(centred[rows] - design @ weights)):
            if len(cycles) > _MIN_CYCLES:
                break
            cycles = []
            continue
        # The phase is referred to the centre of the cycle, where an error of its duration has no effect.
        centre = (start + stop) / 2 - np.arctan2(cosine, sine) * (stop - start) / (2 * np.pi)
        cycles.append((centre, amplitude, np.hypot(noise / amplitude * np.sqrt(2 / len(phases)), _CYCLE_ERROR)))
    return np.array(cycles).reshape(-1, 3)


@dataclass(frozen=True, eq=False)
class _CycleSeries:
    """Differences (K − 1,) of a quantity that was measured on each of K cycles."""

    times: np.ndarray  # (K,)
    amplitudes: np.ndarray  # (K,)
    differences: np.ndarray  # (K − 1,)
    errors: np.ndarray  # (K,): standard errors of the quantity

    def test_change(
        self, quantity: str, power_sets: list[tuple[int, ...]], min_change: float
    ) -> ParameterChange | None:
        count = len(self.differences)
        amplitudes = np.sqrt(self.amplitudes[1:] * self.amplitudes[:-1]) / self.amplitudes.max()
        # The difference that contains a step changes in proportion.
        step_indices = np.arange(_MIN_SIDE_CYCLES, count - _MIN_SIDE_CYCLES + 0.1, 0.25)
        steps = np.clip(np.arange(1, count + 1)[:, None] - step_indices, 0, 1)
        candidates = np.column_stack([np.linspace(0, 1, count), steps])
        penalties = _PARAMETER_PENALTY * np.r_[1, np.full(len(step_indices), 2)]

        constant_scores, best = np.full(len(power_sets), np.inf), (np.inf, 0, 0.0, 0.0)
        for whiten, log_determinant, scatter in self._list_noise_models():
            target, columns = whiten @ self.differences, whiten @ candidates
            for index, powers in enumerate(power_sets):
                if len(powers) > count - 3:
                    continue
                basis = np.linalg.qr(whiten @ amplitudes[:, None] ** np.array(powers))[0]
                residual, projected = (array - basis @ (basis.T @ array) for array in (target, columns))
                score = residual @ residual + log_determinant + _PARAMETER_PENALTY * len(powers)
                constant_scores[index] = min(constant_scores[index], score)
                if 2 * len(powers) > count:  # a change on top of such a law would interpolate the data
                    continue
                sizes = residual @ projected / (np.square(projected).sum(axis=0) + 1e-300)
                scores = score - sizes * (residual @ projected) + penalties
                if index >= _DRIFT_LAW_COUNT:
                    scores[0] = np.inf
                best = min(best, (scores.min(), int(scores.argmin()), sizes[scores.argmin()], scatter))

        score, candidate_index, size, scatter = best
        if scatter > _MAX_NOISE_SCATTER * np.median(self.errors):
            score += _RANDOM_FORCING_PENALTY
        initial_value = self.differences.mean() - size * candidates[:, candidate_index].mean()
        reference = max(abs(initial_value), abs(initial_value + size))
        is_large = abs(size) > min_change * reference and scatter < _MAX_SCATTER_TO_CHANGE * abs(size)
        if not is_large or constant_scores[:_USUAL_LAW_COUNT].min() - score < _AMBIGUOUS_GAIN:
            return None
        is_identifiable = candidate_index > 0 or amplitudes.max() < _MAX_DRIFT_AMPLITUDE_RATIO * amplitudes.min()
        is_decisive = bool(is_identifiable and constant_scores.min() - score > _DECISIVE_GAIN)
        is_decay = np.corrcoef(self.times, np.log(self.amplitudes))[0, 1] < -_MIN_DECAY_CORRELATION
        if not is_decisive and not (is_decay and abs(size) > _MIN_AMBIGUOUS_CHANGE * reference):
            return None
        # An unusual law that fits better is no evidence of a change, and neither is a tie for the many friction laws.
        if not is_decisive and (constant_scores.min() < score or quantity != "frequency"):
            return None
        time = np.interp(step_indices[candidate_index - 1], np.arange(count + 1), self.times)
        relative_change = (
            -size / (initial_value + size) if quantity == "frequency" else size / max(initial_value, abs(size) / 10)
        )
        return ParameterChange(quantity, float(time) if candidate_index else None, float(relative_change), is_decisive)

    def _list_noise_models(self) -> Iterator[tuple[np.ndarray, float, float]]:
        """The whitening matrix, log determinant and median scatter of the differences, for each level of scatter.

        Measurement errors enter two consecutive differences. Random forcing and misfit add independent scatter.
        """
        difference_matrix = np.diff(np.diag(self.errors), axis=0)
        std = np.sqrt(self.errors[1:] * self.errors[:-1])
        eigenvalues, eigenvectors = np.linalg.eigh(difference_matrix @ difference_matrix.T / np.outer(std, std))
        for ratio in _SCATTER_RATIOS:
            variances = eigenvalues + ratio
            whiten = eigenvectors.T / std / np.sqrt(variances)[:, None]
            yield whiten, np.log(variances).sum(), np.sqrt(ratio) * np.median(std)
