"""What a `PosteriorModel` stores of a finished fit, whatever its field."""

import json
from dataclasses import asdict, dataclass
from functools import cached_property
from typing import Any

import numpy as np

from ssgp_bench.datasets.trajectories import Trajectories
from ssgp_bench.dynamics.equations import Coefficient, Equations
from ssgp_bench.dynamics.observation import encode_sensors
from ssgp_bench.dynamics.parametric_field import FieldPoints, ParametricField
from ssgp_bench.dynamics.state_space import StateSpace, number_names
from ssgp_bench.models.base import Finding, TrainingFit
from ssgp_bench.models.laplace.hypotheses.curves import CURVE_CLASSES
from ssgp_bench.models.laplace.hypotheses.sensor_layout import SensorLayout
from ssgp_bench.models.laplace.inference.fit_state import FitState
from ssgp_bench.models.laplace.inference.latent_modes import find_rest_position
from ssgp_bench.models.laplace.inference.search_context import SearchContext, compute_scales
from ssgp_bench.models.laplace.results.run_effects import extract_effects
from ssgp_bench.models.laplace.results.uncertainty import Uncertainty
from ssgp_bench.training.shooting.multiple_shooting import Iterate

Z95 = 1.959964
_MODE_DRAW_COUNT = 100  # in antithetic pairs


@dataclass(frozen=True, eq=False)
class FitExport:
    """A fit in the terms of the user's data."""

    fit: FitState
    uncertainty: Uncertainty
    context: SearchContext
    layout: SensorLayout
    coordinates: list[int]  # the model's position for each of the data's; empty if none corresponds
    transform: np.ndarray  # (D, D): see `PosteriorModel`
    smooth_field: ParametricField | None = None  # a formula's field without its dry friction

    @cached_property
    def column_names(self) -> list[str]:
        space = self.context.data.space
        return [*space.names, *number_names("acceleration", space.dof_count)]

    def get_title(self, column: int) -> str:
        return self.context.data.space.titles.get(self.column_names[column], self.column_names[column])

    @cached_property
    def process_noise(self) -> np.ndarray:
        return self.fit.iterate.noise.process[len(self.transform) // 2 :]

    def make_coefficient(self, index: int, term: str, kind: str, factor: float = 1.0, **options: Any) -> Coefficient:
        """θ[index] times `factor`, with its interval."""
        value, std = self.fit.parameters[index], np.linalg.norm(self.uncertainty.coefficient_factor[:, index])
        ends = np.array([value - Z95 * std, value + Z95 * std])
        lower, upper = np.sort(factor * (ends.clip(0) if self.is_positive[index] else ends)) + 0.0
        return Coefficient(term, kind, float(factor * value), float(lower), float(upper), **options)

    @cached_property
    def is_positive(self) -> np.ndarray:
        return self.fit.get_positive_mask(self.fit.is_signed)

    def build_arrays(
        self,
        kept: np.ndarray,
        viscous_indices: list[int],
        equations: Equations,
        findings: list[Finding],
        space: StateSpace | None,
        rng: np.random.Generator,
    ) -> dict[str, np.ndarray]:
        """The arrays of a `PosteriorModel` whose parameters are θ[kept]. `kept` includes all those of the sensors."""
        fit, iterate, data, grid = self.fit, self.fit.iterate, self.context.data, self.fit.iterate.problem.grid
        effect_indices, (effects, effect_stds) = list(iterate.linearisation.effect_indices), extract_effects(iterate)
        description: dict[str, Any] = {
            "sensors": encode_sensors(self.layout.sensors, len(kept) - len(fit.parameters)),
            "equations": asdict(equations),
            "findings": [asdict(finding) for finding in findings],
            "labels": data.labels if effect_indices else [],
            "constants": {name: values.tolist() for name, values in data.varying_constants.items()},
        }
        curve = self.context.prepared.curve
        optional = {name: curve for name, cls in CURVE_CLASSES.items() if isinstance(curve, cls)} | {"space": space}
        description |= {name: asdict(value) for name, value in optional.items() if value is not None}
        positions = {int(index): position for position, index in enumerate(kept)}
        origins = [positions.get(self.layout.origin_indices.get(d, -1), -1) for d in range(len(self.transform))]
        return self._summarise_friction(viscous_indices) | {
            "parameters": fit.parameters[kept],
            "covariance_factor": self.uncertainty.factor[:, kept],
            "is_positive": self.is_positive[kept],
            "transform": self.transform,
            "origin_indices": np.array(origins),
            "state_scales": compute_scales(iterate.path),
            "time_scale": np.array(1 / self.context.rate),
            "max_step": grid.steps.max(),
            "input_count": np.array(data.input_count),
            "inputs_are_held": np.array(grid.inputs_are_held),
            "column_sources": self._column_sources,
            "description": np.array(json.dumps(description, default=lambda value: value.item())),
            "effect_indices": np.array([positions[index] for index in effect_indices], int),
            "effect_stds": np.sqrt([iterate.noise.effects[index] for index in effect_indices]),
            "run_effects": effects,
            "run_effect_stds": effect_stds,
            "noise": self._summarise_noise(),
            "process_noise": self.process_noise,
            "modes": self._estimate_modes(rng),
            "converged": np.array(fit.is_converged),
            "learning_curve": np.array(self.context.curve, np.float32),
        }

    def build_training_fit(self, original: Trajectories) -> TrainingFit:
        """For all rows of `original`. One that was not used has the state of the next one that was."""
        iterate, problem, rows = self.fit.iterate, self.fit.iterate.problem, self.context.prepared.rows
        points, columns = iterate.linearisation.signals.points, [sensor.column for sensor in self.layout.sensors]
        states = points.states @ self.transform.T
        for d, index in self.layout.origin_indices.items():
            states[:, d] += points.parameters[points.parameter_rows, index]
        measurements = np.where(self._column_sources >= 0, states[:, self._column_sources], np.nan)
        measurements[:, columns] = iterate.linearisation.readings
        innovations = np.full(original.measurements.shape, np.nan)
        is_outlier = False if iterate.noise.outliers is None else iterate.noise.outliers
        cells = rows[problem.cells[0]], np.take(columns, problem.cells[1])
        estimated = (
            iterate if self.fit.estimated_noise is None else Iterate(iterate.linearisation, self.fit.estimated_noise)
        )
        innovations[cells] = np.where(is_outlier, np.nan, estimated.innovations)
        nearest = np.searchsorted(rows, np.arange(len(original.times))).clip(max=len(rows) - 1)
        return TrainingFit(states[nearest], measurements[nearest], innovations)

    @cached_property
    def _column_sources(self) -> np.ndarray:
        sources = [*self.coordinates, *(d + len(self.transform) // 2 for d in self.coordinates)]
        return np.array(sources + [-1] * (self.context.data.measurements.shape[1] - len(sources)))

    def _summarise_noise(self) -> np.ndarray:
        iterate, noise = self.fit.iterate.with_noise(outliers=None), np.full(len(self._column_sources), np.nan)
        sensors = iterate.problem.cells[1]
        variances = np.bincount(sensors, iterate.observation_variances) / np.bincount(sensors)
        if self.fit.estimated_noise is not None:
            variances = np.nanmean(np.square(iterate.linearisation.residual_matrix), axis=0)
        noise[[sensor.column for sensor in self.layout.sensors]] = np.sqrt(variances)
        return noise

    def _summarise_friction(self, indices: list[int]) -> dict[str, np.ndarray]:
        """A coefficient that was not selected is 0, and its interval reaches as far as it would if it were."""
        rows = np.zeros((4, len(indices)))
        for i, index in ((i, index) for i, index in enumerate(indices) if self.fit.prior.costs[index] < np.inf):
            value, std = self.fit.parameters[index], np.linalg.norm(self.uncertainty.coefficient_factor[:, index])
            centre, std = (value, std) if self.fit.active[index] else self.uncertainty.conditional_moments[:, index]
            centre, lowest = (max(centre, 0), 0) if self.is_positive[index] else (centre, -np.inf)
            rows[:, i] = value, std, max(min(centre - Z95 * std, value), lowest), max(centre + Z95 * std, value)
        return {"friction": rows[0], "friction_std": rows[1], "friction_interval": rows[2:]}

    def _estimate_modes(self, rng: np.random.Generator) -> np.ndarray:
        """(K, 6): the eigenvalues at the rest position, without dry friction, and intervals from posterior draws."""
        dynamics, factor = self.smooth_field or self.fit.iterate.problem.field, self.uncertainty.factor
        # Orthogonal directions reproduce the covariance exactly.
        count = max(_MODE_DRAW_COUNT // 2, len(factor))
        deviations = np.sqrt(count) * np.linalg.qr(rng.standard_normal((count, len(factor))))[0] @ factor
        draws = self.fit.parameters + np.vstack([0 * deviations[:1], deviations, -deviations])
        draws = np.where(self.is_positive, draws.clip(0), draws)
        if self.fit.mechanism is not None:
            draws[:, self.fit.get_positive_mask(is_signed=True)] = 0
        points, scales = self.fit.sample_points, compute_scales(self.fit.iterate.path)
        inputs = points.inputs.mean(axis=0) * (np.arange(points.inputs.shape[1]) >= self.context.data.input_count)
        rest = find_rest_position(dynamics, points.states, inputs, draws[0], scales)
        if rest is None:
            return np.zeros((0, 6))
        points = FieldPoints(
            np.tile(rest, (len(draws), 1)), np.tile(inputs, (len(draws), 1)), draws, np.arange(len(draws))
        )
        inverse = np.linalg.pinv(dynamics.compute_state_jacobians(points)[0] * scales / scales[:, None], rtol=1e-7)
        for _ in range(2):
            points.states[:] -= scales * np.clip(dynamics.evaluate(points) / scales @ inverse.T, -1, 1)
        eigenvalues = np.linalg.eigvals(np.nan_to_num(dynamics.compute_state_jacobians(points), posinf=0, neginf=0))
        values = np.sort(eigenvalues.imag - 1j * eigenvalues.real)  # by frequency, then by decay rate
        values = values[:, values[0].real >= 0]
        parts = np.array([abs(values.real), values.imag])
        margins = Z95 * np.sqrt(np.square(parts[:, 1:] - parts[:, :1]).mean(axis=1))
        modes = np.stack([parts[:, 0], parts[:, 0] - margins, parts[:, 0] + margins], axis=1).reshape(6, -1).T
        return np.where(modes[:, [0, 0, 0, 3, 3, 3]] < -1e-9 * abs(modes).max(), modes, modes.clip(0)) + 0.0
