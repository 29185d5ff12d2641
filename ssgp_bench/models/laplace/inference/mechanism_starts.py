"""The hypotheses from which the search for a mechanism starts: linear oscillators, with every term on offer."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace

import numpy as np

from ssgp_bench.datasets.trajectories import Trajectories
from ssgp_bench.dynamics.mechanism.mechanism_field import MechanismField
from ssgp_bench.dynamics.terms import Role, Term, make_monomial
from ssgp_bench.errors import InputError
from ssgp_bench.models.laplace.hypotheses.curves import Circle
from ssgp_bench.models.laplace.hypotheses.gaussian_parts import KernelComponent, build_components
from ssgp_bench.models.laplace.hypotheses.parameter_prior import UNAVAILABLE, ParameterPrior, ParameterSpec
from ssgp_bench.models.laplace.hypotheses.sensor_layout import SensorLayout, choose_origins, estimate_gains
from ssgp_bench.models.laplace.hypotheses.term_dictionary import DictionaryOptions, build_dictionary
from ssgp_bench.models.laplace.inference.fit_state import FitState
from ssgp_bench.models.laplace.inference.search_context import SearchContext, compute_scales

RADIANS_PER_UNIT = {"radians": 1.0, "degrees": np.pi / 180, "none": 0.0}
_MIN_ANGLE_RANGE = 0.2  # radians: over less, a cosine is a parabola
_MAX_ANGLE_PER_ROW = 2.5  # radians
_SPARSE_ANGLES = (0.6, 1.2, 1.7, 2.1, 2.45, 2.75, 3.0)  # radians per row, tried when the rows are too sparse to show it
_MAX_SPEED_RATIO = 4.0  # between coordinates, beyond which equal masses may be far from the truth
_MIN_OFFSET_SPREAD = 0.2  # of a position's standard deviation: smaller offsets are found from the usual start


@dataclass(frozen=True)
class StartAssumptions:
    """Departures from the usual start: equal masses that oscillate about a rest position."""

    has_equal_energies: bool = False  # as for coordinates in unlike units
    has_run_offsets: bool = False  # each run oscillates about its own zero
    rotates: bool = False  # the mean of a velocity is motion, and no bias of its sensor


@dataclass(frozen=True, eq=False)
class Hypothesis:
    """A fit, with what is needed to interpret its parameters."""

    fit: FitState
    layout: SensorLayout
    components: list[KernelComponent]
    shapes: np.ndarray | None = None  # (N of the data, N of the model), if its coordinates are modes


@dataclass(eq=False)
class StartFactory:
    context: SearchContext
    is_dissipative: bool
    rng: np.random.Generator

    def list_assumptions(self) -> Iterator[StartAssumptions]:
        yield StartAssumptions()
        data = self._coordinates
        speeds = compute_scales(data.interpolate_missing())[data.space.rates]
        if not data.space.has_momenta and speeds.max() > _MAX_SPEED_RATIO * speeds.min():
            yield StartAssumptions(has_equal_energies=True)
        if len(data) > 1 and data.observed_columns[data.space.positions].all() and self.context.prepared.curve is None:
            centres, stds = _compute_run_centres(data), np.nanstd(data.states[:, data.space.positions], axis=0)
            if (centres.std(axis=0) > _MIN_OFFSET_SPREAD * stds).any():
                yield StartAssumptions(has_run_offsets=True)
        if not data.has_positions and data.observed_columns[data.space.rates].all():
            yield StartAssumptions(rotates=True)

    @property
    def _coordinates(self) -> Trajectories:
        return self.context.prepared.coordinates

    def _choose_origins(self) -> np.ndarray:
        """(C,) of `_coordinates`. A circle's sensors have their own."""
        return choose_origins(self._coordinates) * (not isinstance(self.context.prepared.curve, Circle))

    def list_initial_rates(self) -> list[float]:
        rate, spacing = self.context.rate, self.context.data.spacing
        return [rate] if rate * spacing < _SPARSE_ANGLES[1] else [angle / spacing for angle in _SPARSE_ANGLES]

    def start_physical(self, rate: float, assumptions: StartAssumptions) -> Hypothesis:
        """One oscillator for each coordinate of the data, with every term on offer."""
        data, settings, count = self._coordinates, self.context.settings, self._coordinates.space.dof_count
        gains = estimate_gains(data, rate)[count : 2 * count]
        # A column that opposes dq/dt is no conjugate momentum of a damped system, but a reversed rate sensor.
        has_momenta = data.space.has_momenta and bool((gains > 0).any())
        origins = self._choose_origins() * (not assumptions.rotates)
        if assumptions.has_run_offsets:
            origins[:count] = (centres := _compute_run_centres(data)).mean(axis=0)
        states = _guess_states(data, origins, None if has_momenta else gains)
        if assumptions.has_run_offsets:
            states[:, :count] -= (centres - origins[:count])[data.trajectory_indices]
        if assumptions.rotates:
            for (times, _), block in zip(data, np.split(states, data.offsets[1:-1]), strict=True):
                block[:, :count] += np.outer(times - times.mean(), block[:, count:].mean(axis=0))
        masses = abs(gains) if has_momenta else np.ones(count)
        if assumptions.has_equal_energies:
            speeds = compute_scales(states)[count:]
            masses = (speeds[0] / speeds) ** 2
        units, forced = self._list_angle_units(states[:, :count])
        has_formula = "polynomial" in settings["kernel"]
        options = DictionaryOptions(
            count,
            has_momenta,
            data.input_count,
            self.is_dissipative,
            has_formula,
            units,
            np.ptp(states[:, :count], axis=0).tolist(),
            forced,
        )
        dictionary = build_dictionary(options, masses, np.full(count, rate * (not assumptions.rotates)))
        for i in np.flatnonzero(data.observed_columns[:count] & (origins[:count] == 0) & has_formula):
            force = Term(Role.ENERGY, make_monomial(int(i)))  # it lets the linear start find the rest position
            dictionary[force] = replace(dictionary[force], initial=0.0)
        energy = (
            np.mean(np.square(states[:, count:]) / masses)
            if has_momenta
            else np.mean(np.square(states[:, count:]) * masses)
        )
        ranges = np.ptp(np.quantile(states, [0.001, 0.999], axis=0), axis=0) / 4
        ranges = np.where(ranges > 0, ranges, compute_scales(states))
        features, components = build_components(
            settings["kernel"], has_momenta, ranges, energy, len(dictionary), self.rng
        )
        if not (has_formula or components):
            raise InputError("without momenta, the kernel of ssgp_laplace needs `potential` or `polynomial`")
        layout = SensorLayout(len(dictionary) + len(features))
        if self.context.prepared.curve is None:
            layout.add_linear_sensors(self.context.prepared, count, has_momenta, rate, origins)
        else:
            layout.add_curve(self.context.prepared, rate, origins)
        if assumptions.rotates:
            layout.specs = [replace(spec, cost=UNAVAILABLE, initial=None) for spec in layout.specs]
        specs = [*dictionary.values(), *[ParameterSpec("gaussian", UNAVAILABLE, 0.0)] * len(features)]
        offsets = range(count if assumptions.has_run_offsets else 0)
        effects = {layout.origin_indices[i]: centres[:, i] - origins[i] for i in offsets}
        fit = self._create_fit([*dictionary, *features], specs, layout, has_momenta, states, rate, effects)
        return Hypothesis(fit, layout, components)

    def guess_fitted_states(self, hypothesis: Hypothesis) -> np.ndarray:
        data, fit = self._coordinates, hypothesis.fit
        has_momenta = fit.mechanism is not None and fit.mechanism.has_momenta
        origins = self._choose_origins()
        for d, index in hypothesis.layout.origin_indices.items():
            origins[d] = fit.parameters[index]
        gains = None if has_momenta else estimate_gains(data, self.context.rate)[data.space.rates]
        states, linearisation = _guess_states(data, origins, gains), fit.iterate.linearisation
        for d, index in hypothesis.layout.origin_indices.items():
            if linearisation.effects is not None and index in linearisation.effect_indices:
                states[:, d] -= linearisation.effects[
                    data.trajectory_indices, linearisation.effect_indices.index(index)
                ]
        return states

    def start_modal(self, frequencies: np.ndarray, shapes: np.ndarray) -> Hypothesis:
        """Uncoupled linear modes, whose superposition the sensors see."""
        data, count = self.context.data, len(frequencies)
        options = DictionaryOptions(count, False, data.input_count, self.is_dissipative, has_formula=False)
        dictionary = build_dictionary(options, np.ones(count), frequencies)
        dictionary |= {term: replace(spec, cost=0.0) for term, spec in dictionary.items() if term.role == Role.ENERGY}
        layout, origins = SensorLayout(len(dictionary)), choose_origins(data)
        layout.add_linear_sensors(self.context.prepared, count, False, frequencies.max(), origins, shapes)
        physical = _guess_states(data, origins, estimate_gains(data, frequencies.max())[data.space.rates])
        states = physical @ np.kron(np.eye(2), np.linalg.pinv(shapes)).T
        fit = self._create_fit([*dictionary], [*dictionary.values()], layout, False, states, frequencies.max())
        return Hypothesis(fit, layout, [], shapes)

    def _create_fit(
        self,
        terms: list[Term],
        specs: list[ParameterSpec],
        layout: SensorLayout,
        has_momenta: bool,
        states: np.ndarray,
        rate: float,
        effects: Mapping[int, np.ndarray] = frozendict(),
    ) -> FitState:
        dynamics = MechanismField(terms, has_momenta, self.context.data.input_count, compute_scales(states), 1.0)
        prior = ParameterPrior.from_specs(specs + layout.specs, len(terms))
        parameters, active = prior.get_initial_state()
        return FitState(
            self.context.create_iterate(dynamics, layout.sensors, parameters, states, rate, dynamics.scales, effects),
            prior,
            active,
        )

    def _list_angle_units(self, positions: np.ndarray) -> tuple[list[list[float]], list[int]]:
        """The alternative units of the angles, and the coordinates that the settings declare to be angles."""
        count, choices = positions.shape[1], self.context.settings["angles"]
        if len(choices) not in (1, count):
            raise InputError(f"model.ssgp_laplace.angles must have 1 or {count} entries, not {len(choices)}")
        choices = np.broadcast_to(choices, count).tolist()
        space = self._coordinates.space
        stated = [space.units.get(name, "") for name in space.names[:count]]
        hints = [
            _read_angle_unit(unit) if choice == "auto" else choice for choice, unit in zip(choices, stated, strict=True)
        ]
        spans, increments = np.ptp(positions, axis=0), np.median(abs(np.diff(positions, axis=0)), axis=0)
        plausible = [
            [RADIANS_PER_UNIT[choice]]
            if choice != "auto"
            else [u for u in (1.0, np.pi / 180) if span * u > _MIN_ANGLE_RANGE and increment * u < _MAX_ANGLE_PER_ROW]
            or [0.0]
            for choice, span, increment in zip(hints, spans, increments, strict=True)
        ]
        units = [[each[index] for each in plausible] for index in (0, -1)]
        return units, [i for i, choice in enumerate(choices) if choice in ("radians", "degrees")]


def _compute_run_centres(data: Trajectories) -> np.ndarray:
    """(I, N): the mean positions of each trajectory."""
    sums = np.add.reduceat(data.interpolate_missing()[:, data.space.positions], data.offsets[:-1])
    return sums / np.diff(data.offsets)[:, None]


def _read_angle_unit(unit: str) -> str:
    """The choice of the setting `angles` that a column's stated unit implies."""
    if re.fullmatch(r"(deg(ree)?s?|grad|°)", unit, re.IGNORECASE):
        return "degrees"
    if re.fullmatch(r"rad(ian)?s?", unit, re.IGNORECASE):
        return "radians"
    return "none" if re.fullmatch(r"[mcµu]?m|m?V|px", unit) else "auto"


def _guess_states(data: Trajectories, origins: np.ndarray, gains: np.ndarray | None) -> np.ndarray:
    """Rough states (n, D), relative to `origins` (C,). Observed rates are divided by `gains` (N,), if given."""
    states = replace(data, states=data.states - origins[: data.dimension]).interpolate_missing()
    if gains is not None:
        states[:, data.space.rates] /= gains
    return states
