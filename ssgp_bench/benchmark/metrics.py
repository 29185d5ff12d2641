"""Scoring a fitted model: by rollouts from known states, or by forecasts of held-out observations."""

from dataclasses import dataclass, field

import numpy as np

from ssgp_bench.errors import Diverged
lazy from ssgp_bench.datasets.generator import DatasetGenerator, TestSet
lazy from ssgp_bench.datasets.time_scales import estimate_period
lazy from ssgp_bench.datasets.trajectories import Trajectories
lazy from ssgp_bench.models.fitted_model import FittedModel
lazy from ssgp_bench.workflows.forecasts import compute_mean_squares, count_all_warmup_rows, forecast_trajectories

POSTERIOR_DRAW_COUNT = 100
VALID_ERROR = 0.3  # a prediction is valid until its error passes this many standard deviations of the test states
_CURVE_INTERVAL_COUNT = 60  # of the stored error curves, and of the times at which posterior rollouts are scored
_EXAMPLE_INTERVAL_COUNT = 300  # of the example rollouts that are stored for figures
_EXAMPLE_TRAJECTORY_COUNT = 3
_MAX_EXAMPLE_ROWS = 500  # of an example forecast
_MIN_VARIANCE = 1e-300  # keeps the density of identical draws finite


@dataclass
class Scores:
    """Values of `records.METRIC_COLUMNS`, and the arrays that figures draw."""

    metrics: dict[str, float] = field(default_factory=dict)
    curves: dict[str, np.ndarray] = field(default_factory=dict)
    diverged: str = ""  # the reason, if a scored rollout diverged
    note: str = ""  # explains a metric that is infinite


def get_ranking_metric(protocol: str) -> str:
    """The column that ranks the models of a cell with this `protocol`."""
    return "normalised_rmse" if protocol in ("holdout", "hamiltonian_gp") else "mse"


def compute_squared_errors(predicted: np.ndarray, true: np.ndarray) -> np.ndarray:
    """(T,): the squared Euclidean error of states (B, T, D), averaged over trajectories."""
    return np.square(predicted - true).sum(axis=-1).mean(axis=0)


def compute_valid_time(predicted: np.ndarray, true: np.ndarray, times: np.ndarray) -> float:
    """The first time at which the error passes `VALID_ERROR`, averaged over trajectories (B, T, D)."""
    errors = np.sqrt(np.square((predicted - true) / true.std(axis=(0, 1)).clip(1e-12)).mean(axis=-1))
    invalid_mask = errors > VALID_ERROR
    return float(np.where(invalid_mask.any(axis=1), times[invalid_mask.argmax(axis=1)], times[-1]).mean())


def compute_band(samples: np.ndarray) -> np.ndarray:
    """(2, ...): the 95% band of samples (n, ...). A further sample falls inside with that probability at any n."""
    with np.errstate(invalid="ignore"):  # of infinite samples
        return np.quantile(samples, [0.025, 0.975], axis=0, method="weibull")


def compute_calibration(samples: np.ndarray, true: np.ndarray) -> tuple[float, float]:
    """The share of `true` inside the band of `samples`, and its mean negative log density under Gaussian marginals.

    Where a sample is not finite, the density counts as zero.
    """
    low, high = compute_band(samples)
    with np.errstate(over="ignore", invalid="ignore"):
        variance = samples.var(axis=0, ddof=1).clip(_MIN_VARIANCE)
        nlpd = (np.log(2 * np.pi * variance) + (true - samples.mean(axis=0)) ** 2 / variance).mean() / 2
    return float(((low <= true) & (true <= high)).mean()), np.inf if np.isnan(nlpd) else float(nlpd)


def get_friction_estimates(model: FittedModel) -> dict[str, float]:
    """The viscous friction and the ends of its interval, averaged over coordinates, where the model has them."""
    estimates = {} if model.friction is None else {"friction_estimate": float(model.friction.mean())}
    if model.friction_interval is not None:
        estimates["friction_low"], estimates["friction_high"] = model.friction_interval.mean(axis=1).tolist()
    return estimates


def compute_friction_errors(model: FittedModel, true_friction: float) -> dict[str, float]:
    """The mean squared error of the friction, and the share of coordinates whose own interval holds the truth."""
    errors = {}
    if model.friction is not None:
        errors["friction_sq_error"] = float(np.square(model.friction - true_friction).mean())
    if model.friction_interval is not None:
        low, high = model.friction_interval
        errors["friction_coverage"] = float(((low <= true_friction) & (true_friction <= high)).mean())
    return errors


def find_scored_columns(test_data: Trajectories, reference: Trajectories) -> np.ndarray:
    """The indices of the measurement columns that both have values in.

    Accelerations count only if no state column does, since most models do not predict them.
    """
    indices = np.intersect1d(np.flatnonzero(test_data.observed_columns), np.flatnonzero(reference.observed_columns))
    return state_indices if (state_indices := indices[indices < reference.dimension]).size else indices


def score_forecasts(model: FittedModel, test_data: Trajectories, reference: Trajectories, period: float) -> Scores:
    """Forecast each trajectory of `test_data` from the state that fits its first rows, at most one `period` of them.

    `mse` sums the measured columns in their own units. `normalised_rmse` averages them in units of their standard
    deviations in `reference`.
    """
    try:
        forecasts = forecast_trajectories(model, test_data, count_all_warmup_rows(test_data, period))
    except Diverged as error:
        return Scores(diverged=f"a held-out forecast diverged: {error}")
    columns = find_scored_columns(test_data, reference)
    mean_squares = compute_mean_squares([forecast.errors[:, columns] for forecast in forecasts])
    normalised_rmse = np.sqrt(np.nanmean(mean_squares / np.nanvar(reference.measurements[:, columns], axis=0)))
    longest = max(forecasts, key=lambda forecast: len(forecast.times))
    rows = slice(None, None, -(-len(longest.times) // _MAX_EXAMPLE_ROWS))
    curves = {
        "showcase_time": longest.times[rows] - longest.times[0],
        "truth": longest.observed[None, rows, : test_data.dimension],
        "prediction": longest.predicted[None, rows, : test_data.dimension],
    }
    return Scores({"mse": float(np.nansum(mean_squares)), "normalised_rmse": float(normalised_rmse)}, curves)


def score_model(model: FittedModel, generator: DatasetGenerator, resampling: int = 0) -> Scores:
    """Score a model that was fitted to `generator.get_dataset(resampling)`. docs/benchmark.md defines the metrics."""
    system, test_set = generator.system, generator.get_test_set()
    if not system.observed_mask[system.space.positions].all():
        # The data do not determine the model's coordinates for a hidden position, so no true state can start it.
        rows = _get_stride(test_set, _EXAMPLE_INTERVAL_COUNT)
        inputs = None if test_set.inputs is None else test_set.inputs[:, rows]
        test_data = generator.build_trajectories(test_set.times[rows], test_set.states[:, rows], inputs)
        return score_forecasts(model, test_data, test_data, estimate_period(test_data))

    scorer = _RolloutScorer(model, test_set)
    # Velocities determine the friction only up to the scale of an unknown mass matrix.
    if generator.has_only_viscous_friction and not system.has_mass_matrix:
        scorer.scores.metrics |= get_friction_estimates(model) | compute_friction_errors(model, generator.friction)
    # A bound is not ranked, and sampling its formula costs more than fitting it.
    scores_posterior = model.traits.uncertainty and not model.traits.bound
    try:
        predicted = scorer.score_mean_rollouts(generator)
        if test_set.frictionless is not None:
            scorer.score_task2(predicted, test_set.frictionless)
        if scores_posterior:
            scorer.score_posterior()
        if draw_count := generator.data_protocol.rmse_draw_count:
            scorer.score_normalised_rmse(predicted, draw_count, generator.get_dataset(resampling)[0])
    except Diverged as error:
        scorer.scores.diverged = str(error)
        if scores_posterior:
            scorer.scores.metrics.setdefault("nlpd", np.inf)
    return scorer.scores


def _get_stride(test_set: TestSet, interval_count: int) -> slice:
    """The slice of the test times that leaves about `interval_count` intervals."""
    return slice(None, None, max(1, (len(test_set.times) - 1) // interval_count))


def _describe_diverged_draws(samples: np.ndarray) -> str:
    """How many of the draws (n, B, T, D) overflow or are NaN; empty if none."""
    with np.errstate(over="ignore"):
        diverged_count = np.count_nonzero(~np.isfinite(np.square(samples).sum(axis=(1, 2, 3))))
    return f"{diverged_count} of {len(samples)} posterior draws diverged" if diverged_count else ""


class _RolloutScorer:
    """Collects the scores of rollouts from the true initial states. Each method may raise `Diverged`."""

    def __init__(self, model: FittedModel, test_set: TestSet) -> None:
        self.model, self.test_set, self.scores = model, test_set, Scores()
        self.curve_rows = _get_stride(test_set, _CURVE_INTERVAL_COUNT)
        self.examples = slice(_EXAMPLE_TRAJECTORY_COUNT), _get_stride(test_set, _EXAMPLE_INTERVAL_COUNT)

    def score_mean_rollouts(self, generator: DatasetGenerator) -> np.ndarray:
        """Task 1. Returns the predicted states (B, T, D)."""
        times, true = self.test_set.times, self.test_set.states
        predicted = self.model.predict(true[:, 0], times, u=self._select_inputs())
        errors = compute_squared_errors(predicted, true)
        energies = [generator.system.compute_energy(states)[..., None] for states in (predicted, true)]
        # The true energy can be undefined at a predicted state.
        energy_errors = np.nan_to_num(compute_squared_errors(*energies), nan=np.inf, posinf=np.inf)
        self.scores.metrics |= {"mse": float(errors.mean()), "valid_time": compute_valid_time(predicted, true, times)}
        for name, values in ("cumulative_trajectory_error", errors), ("cumulative_energy_error", energy_errors):
            self.scores.metrics[name] = float(values.sum())
            self.scores.curves[name] = values.cumsum()[self.curve_rows]
        self.scores.curves |= {
            "time": times[self.curve_rows],
            "showcase_time": times[self.examples[1]],
            "truth": true[self.examples],
            "prediction": predicted[self.examples],
        }
        return predicted

    def score_task2(self, predicted: np.ndarray, true: np.ndarray) -> None:
        """The model without its friction against the frictionless system."""
        if self.model.traits.dissipation:
            states, inputs = predicted[self.examples], self._select_inputs(*self.examples)
            conservative = self.model.field(states, friction=0, u=inputs)
            self.scores.curves["conservative_part"] = conservative
            self.scores.curves["dissipative_part"] = self.model.field(states, u=inputs) - conservative
            predicted = self.model.predict(true[:, 0], self.test_set.times, friction=0, u=self._select_inputs())
        self.scores.metrics["mse_task2"] = float(compute_squared_errors(predicted, true).mean())
        self.scores.curves |= {"truth_task2": true[self.examples], "prediction_task2": predicted[self.examples]}

    def score_posterior(self) -> None:
        samples = self.sample_rollouts(POSTERIOR_DRAW_COUNT, rows=self.curve_rows)
        # The initial state is given, so it is left out.
        coverage, nlpd = compute_calibration(samples[:, :, 1:], self.test_set.states[:, self.curve_rows][:, 1:])
        self.scores.metrics |= {"coverage": coverage, "nlpd": nlpd}
        if note := _describe_diverged_draws(samples):
            self.scores.note = f"nlpd is infinite: {note}"
        band = compute_band(self.sample_rollouts(POSTERIOR_DRAW_COUNT, *self.examples))
        self.scores.curves["band_low"], self.scores.curves["band_high"] = band

    def score_normalised_rmse(self, predicted: np.ndarray, draw_count: int, training_data: Trajectories) -> None:
        """The RMSE of the mean of `draw_count` draws, or without a posterior of `predicted`, in training units."""
        if self.model.traits.uncertainty:
            samples = self.sample_rollouts(draw_count)
            if reason := _describe_diverged_draws(samples):
                raise Diverged(reason)
            predicted = samples.mean(axis=0)
        errors = (predicted - self.test_set.states) / training_data.states.std(axis=0)  # NaN where unobserved
        self.scores.metrics["normalised_rmse"] = float(np.sqrt(np.nanmean(errors**2)))

    def sample_rollouts(self, count: int, trajectories: slice = slice(None), rows: slice = slice(None)) -> np.ndarray:
        """Posterior rollouts (count, B, T, D) of some test trajectories, at some test times."""
        # A model interpolates the input between the times that it is given, so those must be dense.
        solver_rows, kept_rows = (rows, slice(None)) if self.test_set.inputs is None else (slice(None), rows)
        initial_states, times = self.test_set.states[trajectories, 0], self.test_set.times[solver_rows]
        return self.model.sample(initial_states, times, count, u=self._select_inputs(trajectories))[:, :, kept_rows]

    def _select_inputs(self, *index: slice) -> np.ndarray | None:
        return None if self.test_set.inputs is None else self.test_set.inputs[index]
