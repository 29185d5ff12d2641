"""Parameters that differ between runs, in a trained model. These entries of its `arrays` hold them:

- `effect_indices` (E,): their indices in θ
- `run_effects` and `run_effect_stds` (I, E): the deviation from the mean in each training run, and its uncertainty
- `effect_stds` (E,): the spread between runs
- `current_effects` (2, E): the deviation and its uncertainty, once the model is adapted to one run
"""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, Protocol

import numpy as np

from ssgp_bench.datasets.trajectories import Trajectories
from ssgp_bench.dynamics.observation import Sensor
from ssgp_bench.dynamics.parametric_field import FieldPoints, ParametricField
from ssgp_bench.training.shooting.multiple_shooting import Iterate, PathLinearisation, ShootingProblem
from ssgp_bench.training.shooting.noise_model import NoiseModel
from ssgp_bench.training.shooting.time_grid import TimeGrid

_ANNEALING = (1e-1, 1e-2, 1e-3, 1e-4, 1e-6, 0.0, 0.0)  # process noise, in variances of the state per time scale
_MIN_CORRELATION = 0.8  # between a known parameter and an effect, for the one to predict the other


class AdaptableModel(Protocol):
    arrays: dict[str, np.ndarray]

    @property
    def description(self) -> dict[str, Any]: ...
    @property
    def dynamics(self) -> ParametricField: ...
    @property
    def sensors(self) -> list[Sensor]: ...
    def guess_states(self, data: Trajectories) -> np.ndarray: ...
    def make_points(self, x: np.ndarray, u: np.ndarray | None, parameters: np.ndarray) -> FieldPoints: ...


def get_parameters(arrays: Mapping[str, np.ndarray]) -> np.ndarray:
    """A copy of θ for the current run, or for the mean run."""
    parameters = arrays["parameters"].copy()
    if "current_effects" in arrays:
        parameters[arrays["effect_indices"]] += arrays["current_effects"][0]
    return parameters


def get_covariance_factor(arrays: Mapping[str, np.ndarray]) -> np.ndarray:
    """The factor for the current run, or for an unknown one, whose states refer to the mean origin."""
    factor, indices = arrays["covariance_factor"].copy(), arrays["effect_indices"]
    stds = arrays["effect_stds"] * ~np.isin(indices, arrays["origin_indices"])
    if "current_effects" in arrays:
        factor[:, indices], stds = 0, arrays["current_effects"][1]
    return np.vstack([factor, stds[:, None] * np.eye(factor.shape[1])[indices]])


def extract_effects(iterate: Iterate) -> tuple[np.ndarray, np.ndarray]:
    """Each trajectory's effects (I, E), and their posterior standard deviations."""
    starts, effects = iterate.problem.grid.trajectory_starts, iterate.linearisation.effects
    if effects is None:
        return np.zeros((len(starts), 0)), np.zeros((len(starts), 0))
    variances = iterate.gains.covariances[np.r_[starts[1:], len(iterate.path)] - 1].diagonal(axis1=1, axis2=2)
    return effects, np.sqrt(variances[:, iterate.path.shape[1] :][:, : effects.shape[1]].clip(0))


def interpolate_effects(
    arrays: Mapping[str, np.ndarray], description: Mapping[str, Any], constants: Mapping[str, float]
) -> dict[str, np.ndarray]:
    """The effects at the known parameters `constants`, from the training runs; empty if those do not predict them."""
    known = {name: values for name, values in description.get("constants", {}).items() if name in constants}
    current, is_predicted = np.array([0 * arrays["effect_stds"], arrays["effect_stds"]]), False
    for index, effects in enumerate(arrays["run_effects"].T if known else ()):
        correlations = {name: abs(np.corrcoef(values, effects)[0, 1]) for name, values in known.items()}
        if correlations[name := max(correlations, key=correlations.__getitem__)] > _MIN_CORRELATION:
            levels, groups = np.unique(known[name], return_inverse=True)
            means = np.bincount(groups, effects) / np.bincount(groups)
            nearest = np.argsort(abs(levels - constants[name]))
            # The change from a line through the two nearest levels to a parabola through three estimates the error.
            line, curve = (
                np.polyval(np.polyfit(levels[rows] - constants[name], means[rows], len(rows) - 1), 0)
                for rows in (nearest[:2], nearest[:3])
            )
            spread = np.hypot(np.std(effects - means[groups]), arrays["run_effect_stds"][:, index].mean())
            current[:, index], is_predicted = (curve, np.hypot(spread, curve - line)), True
    return {"current_effects": current} if is_predicted else {}


def estimate_effects(model: AdaptableModel, data: Trajectories) -> dict[str, np.ndarray]:
    """The effects of the one run in `data`: those of a training run with its label, or else estimated from its rows."""
    arrays, labels = model.arrays, model.description["labels"]
    if data.labels[0] in labels:
        run = labels.index(data.labels[0])
        return {"current_effects": np.array([arrays["run_effects"][run], arrays["run_effect_stds"][run]])}
    indices, columns = arrays["effect_indices"].tolist(), [sensor.column for sensor in model.sensors]
    mean, stds = arrays.get("current_effects", [0 * arrays["effect_stds"], arrays["effect_stds"]])
    parameters, variances = get_parameters(arrays), arrays["state_scales"] ** 2
    points = model.make_points(model.guess_states(data), data.inputs, parameters[None])
    options = {"inputs_are_held": bool(arrays["inputs_are_held"])}
    grid = TimeGrid.from_trajectories(replace(data, inputs=points.inputs), float(arrays["max_step"]), **options)
    problem = ShootingProblem(model.dynamics, model.sensors, grid, data.measurements[:, columns], 9 * variances)
    path, process = grid.interpolate_states(points.states), np.pad(arrays["process_noise"], (len(variances) // 2, 0))
    noise = NoiseModel(arrays["noise"][columns] ** 2, process, effects=dict(zip(indices, stds**2, strict=True)))
    iterate = Iterate(PathLinearisation(problem, parameters, path, indices, np.zeros((1, len(indices)))), noise)
    for factor in _ANNEALING:
        iterate = iterate.with_noise(process=process + factor * variances / arrays["time_scale"]).correct_path()
    effects, effect_stds = extract_effects(iterate)
    return {"current_effects": np.array([mean + effects[0], effect_stds[0]])} if np.isfinite(effects).all() else {}
