"""Weak-form SINDy: each derivative is a sparse sum of monomials, sines of the positions, and inputs.

Training selects the terms with PySINDy's stepwise regression. A saved model is a table of numbers, and needs no extra.
"""

import math
from collections.abc import Iterator, Mapping
from functools import partial
from importlib.util import find_spec
from itertools import combinations_with_replacement, pairwise
from typing import Any

import numpy as np
lazy import pysindy

from ssgp_bench.configuration.model_settings import Integer, ListOf, Real
from ssgp_bench.datasets.trajectories import Trajectories
from ssgp_bench.dynamics.equations import Coefficient, Equation, Equations
from ssgp_bench.dynamics.state_space import StateSpace, number_names
from ssgp_bench.errors import Diverged, InputError
from ssgp_bench.models.base import Model, Traits
from ssgp_bench.solvers.integrators import dopri5
from ssgp_bench.training.weak_form import WeakForm
from ssgp_bench.training.window_training import SEGMENT_DURATION

_MAX_VALIDATION_SEGMENTS = 32
_MAX_TERMS = 500
# Refitting without each term in turn takes minutes in a larger library, so forward selection shortens it first.
_MAX_REFITTED_TERMS, _PRESELECTED_TERMS = 100, 30
_MAX_OFFSET = 3.0  # in standard deviations; monomials about a more distant origin are nearly collinear
_STIFFNESS_SCALES = (1.0, 20.0)  # a candidate that needs over 100 solver steps per unit of time counts as diverged
_PERTURBATION = 1e-5  # of the initial state, for finite differences

# Radians in one unit of a position, with the formula of the angle: radians, degrees, milliradians and turns.
_ANGLE_UNITS = {1.0: "{}", math.pi / 180: "pi*{}/180", 1e-3: "{}/1000", 2 * math.pi: "2*pi*{}"}
_MIN_ANGLE_STD = 0.15  # radians; over a smaller range, the sine duplicates the linear term
_SCANNED_ANGLE_STDS = np.geomspace(0.3, 2.5, 400)  # for other units, such as encoder ticks, in steps of 0.5%
_MAX_SCANNED_MISFIT_RATIO = 0.8  # to the best of the usual units


class SINDy(Model):
    """dx/dt = Θ(x, u) Ξ, with a sparse Ξ that stepwise regression selects and validation rollouts choose among.

    The arrays are the `powers` (F, D) of the monomials in x − `origin`, the `wavenumbers` (N,) of the sines (0 for
    none), and the `coefficients` (F + N + U, D).
    """

    traits = Traits(inputs=True)
    version = 3
    declared_settings = frozendict(
        degree=Integer(), test_functions=Integer(), support=ListOf(Real()), penalty=ListOf(Real()), parsimony=Real()
    )

    @classmethod
    def get_skip_reason(cls, data: Trajectories, settings: Mapping[str, Any]) -> str:
        if math.comb(data.dimension + settings["degree"], data.dimension) > _MAX_TERMS:
            return f"would have more than {_MAX_TERMS} terms at model.sindy.degree={settings['degree']}"
        return ""

    @classmethod
    def migrate_arrays(cls, arrays: dict[str, np.ndarray], version: int) -> dict[str, np.ndarray]:
        dimension = arrays["powers"].shape[1]
        return arrays | {"origin": np.zeros(dimension), "wavenumbers": np.ones(dimension // 2)}

    def train(self, data: Trajectories, validation: Trajectories, dissipative: bool, rng: np.random.Generator) -> None:
        if find_spec("pysindy") is None:
            raise InputError("model=sindy needs the extra `sindy`: pip install pysindy")
        dimension, mean, std = data.dimension, data.states.mean(axis=0), data.states.std(axis=0)
        monomials = combinations_with_replacement(range(dimension + 1), self.settings["degree"])
        self.arrays["powers"] = np.array([np.bincount(term, minlength=dimension + 1)[1:] for term in monomials])
        # A sparse formula is sparse about the user's zero, whether or not the units were centred.
        zero = self.units.transform_states(np.zeros(dimension))
        self.arrays["origin"] = np.where(np.abs(zero - mean) < _MAX_OFFSET * std, zero, mean)
        self.arrays["has_momenta"] = np.array(data.space.has_momenta)

        candidates, curve, scores = [], [], []
        for support in self.settings["support"]:
            weak_form = WeakForm(data, support, self.settings["test_functions"], rng)
            if "wavenumbers" not in self.arrays:
                self.arrays["wavenumbers"] = self._select_wavenumbers(weak_form, std)
            terms = weak_form.integrate(self._evaluate_terms)
            path, misfits = _compute_elimination_path(terms, weak_form.derivatives)
            # The test functions overlap, so the evidence grows with the time that they cover, not with their number.
            duration = SEGMENT_DURATION * len(terms) / self.settings["test_functions"]
            for penalty in self.settings["penalty"]:
                steps = (duration * np.log(misfits) + penalty * np.count_nonzero(path, axis=1)).argmin(axis=0)
                coefficients = path[steps, :, range(dimension)].T
                errors = self._compute_validation_errors(coefficients, validation, std)
                chosen, mse = np.array([support, penalty]), np.array(errors @ std**2)
                candidates.append({"coefficients": coefficients, "chosen": chosen, "validation_mse": mse})
                curve.append((len(candidates), misfits[steps, range(dimension)].mean(), mse))
                # Spurious terms cost little on the validation trajectories, and diverge just outside them.
                term_count = np.count_nonzero(coefficients) / dimension
                scores.append(np.log(errors.sum() + 1e-300) + self.settings["parsimony"] * term_count)
        if np.isinf(scores).all():
            raise Diverged("every validation rollout diverged")
        self.arrays |= candidates[np.argmin(scores)] | {"learning_curve": np.array(curve)}

    def field(self, x: np.ndarray, friction: np.ndarray | None, u: np.ndarray | None = None) -> np.ndarray:
        return self._compute_derivatives(self.arrays["coefficients"], x, u)

    def get_equations(self) -> Equations:
        terms, term_scales, term_units = zip(*self._describe_terms(), strict=True)
        values = self.arrays["coefficients"] * self.units.scale / self.units.time / np.array(term_scales)[:, None]
        equations: list[Equation] = []
        estimates: list[Coefficient] = []
        for name, column in zip(self._get_names(), values.T, strict=True):
            summands = []
            for index in np.flatnonzero(column):
                powers = {key: -power for key, power in term_units[index].items()}
                powers |= {name: powers.get(name, 0) + 1, "t": -1}
                summands.append(f"{{{len(estimates)}}}" + (f"*{terms[index]}" if terms[index] != "1" else ""))
                estimates.append(Coefficient(terms[index], "force", float(column[index]), np.nan, np.nan, powers))
            equations.append(Equation(f"d{name}", " + ".join(summands) or "0"))
        return Equations(equations, estimates)

    def _get_names(self) -> list[str]:
        return StateSpace(len(self.arrays["wavenumbers"]), bool(self.arrays.get("has_momenta", True))).names

    def _describe_terms(self) -> Iterator[tuple[str, float, dict[str, float]]]:
        """Each library term's formula in the user's units, its size in them at a value of 1, and its unit powers."""
        names, origin = self._get_names(), self.units.outward(self.arrays["origin"])
        is_shifted = np.abs(origin) > 1e-9 * self.units.scale
        factors = [
            f"({name} {'-' if value > 0 else '+'} {abs(value):.12g})" if shifted else name
            for name, value, shifted in zip(names, origin, is_shifted, strict=True)
        ]
        for powers in self.arrays["powers"]:
            indices = np.flatnonzero(powers)
            formula = "*".join(factors[index] + (f"**{powers[index]}" * int(powers[index] > 1)) for index in indices)
            yield formula or "1", np.prod(self.units.scale**powers), {names[index]: powers[index] for index in indices}
        for name, wavenumber in zip(names, self.arrays["wavenumbers"], strict=False):
            yield f"sin({_ANGLE_UNITS.get(wavenumber, f'{wavenumber:.12g}*{{}}').format(name)})", 1.0, {}
        input_count = len(self.arrays["coefficients"]) - len(self.arrays["powers"]) - len(names) // 2
        for name, scale in zip(number_names("u", input_count), np.atleast_1d(self.units.input_scale), strict=False):
            yield name, scale, {name: 1}

    def _compute_derivatives(self, coefficients: np.ndarray, x: np.ndarray, u: np.ndarray | None = None) -> np.ndarray:
        return self._evaluate_terms(x, u) @ coefficients

    def _evaluate_monomials(self, x: np.ndarray) -> np.ndarray:
        powers = self.arrays["powers"]
        table = np.vander((x - self.arrays["origin"]).ravel(), powers.max() + 1, increasing=True).reshape(*x.shape, -1)
        return table[:, range(x.shape[1]), powers].prod(axis=-1)

    def _evaluate_terms(self, x: np.ndarray, u: np.ndarray | None) -> np.ndarray:
        """The library Θ (B, F + N + U)."""
        angles = self.units.outward(x)[:, : x.shape[1] // 2] * self.arrays["wavenumbers"]
        return np.hstack([self._evaluate_monomials(x), np.sin(angles), *([] if u is None else [u])])

    def _select_wavenumbers(self, weak_form: WeakForm, std: np.ndarray) -> np.ndarray:
        """(N,): the radians in one unit of each position, or 0 where no sine improves on a linear restoring force.

        Each candidate's sine replaces the position in a linear model of its momentum's derivative.
        """
        dof_count, powers = len(std) // 2, self.arrays["powers"]
        polynomials = weak_form.integrate(
            lambda x, u: np.hstack([self._evaluate_monomials(x), *([] if u is None else [u])])
        )

        def evaluate_sines(index: int, candidates: np.ndarray, x: np.ndarray, _: np.ndarray | None) -> np.ndarray:
            return np.sin(self.units.outward(x)[:, [index]] * candidates)

        wavenumbers = np.zeros(dof_count)
        for index, position_std in enumerate((std * self.units.scale)[:dof_count]):
            candidates = np.r_[list(_ANGLE_UNITS), _SCANNED_ANGLE_STDS / position_std]
            sines = weak_form.integrate(partial(evaluate_sines, index, candidates))
            is_other_term = np.ones(polynomials.shape[1], bool)
            is_other_term[: len(powers)] = (powers.sum(axis=1) <= 1) & (powers[:, index] == 0)
            derivatives = weak_form.derivatives[:, dof_count + index]
            others = polynomials[:, is_other_term]
            misfits = np.array([_compute_misfit(np.column_stack([others, sine]), derivatives) for sine in sines.T])
            best = misfits[: len(_ANGLE_UNITS)].argmin()
            # A free wavenumber can imitate any softening spring, so it must also outperform all of the polynomials.
            if misfits.min() < min(
                _MAX_SCANNED_MISFIT_RATIO * misfits[best], _compute_misfit(polynomials, derivatives)
            ):
                best = misfits.argmin()
            wavenumbers[index] = candidates[best] * (candidates[best] * position_std > _MIN_ANGLE_STD)
        return wavenumbers

    def _compute_validation_errors(
        self, coefficients: np.ndarray, validation: Trajectories, std: np.ndarray
    ) -> np.ndarray:
        """(D,): the mean squared error of rollouts of the validation trajectories, relative to `std` (D,).

        The noise of a first row would outweigh the difference between candidates, so the part of the error that a
        shift of the initial state explains to first order is removed.
        """
        data = validation.split_segments(SEGMENT_DURATION).drop_single_rows() or validation
        data = data.select(np.unique(np.linspace(0, len(data) - 1, _MAX_VALIDATION_SEGMENTS).round().astype(int)))
        first_rows, dimension = data.offsets[:-1], data.dimension
        elapsed = data.times - data.times[first_rows][data.trajectory_indices]
        times, time_indices = np.unique(elapsed.round(9), return_inverse=True)
        x0 = data.states[first_rows] + _PERTURBATION * np.eye(dimension + 1, dimension, -1)[:, None]
        inputs = None
        if data.inputs is not None:
            series = [
                [np.interp(times, elapsed[start:stop], column) for column in data.inputs[start:stop].T]
                for start, stop in pairwise(data.offsets)
            ]
            inputs = np.tile(np.array(series).mT, (dimension + 1, 1, 1))
        field = partial(self._compute_derivatives, coefficients)
        try:
            paths = dopri5.integrate_adaptive(
                field, x0.reshape(-1, dimension), times, inputs=inputs, scales=_STIFFNESS_SCALES
            )
        except Diverged:
            return np.full(dimension, np.inf)
        paths = paths.reshape(dimension + 1, len(data), -1, dimension)[:, data.trajectory_indices, time_indices] / std
        totals = np.zeros(dimension)
        for start, stop in pairwise(data.offsets):
            residuals = (data.states[start:stop] / std - paths[0, start:stop]).ravel()
            shifts = (paths[1:, start:stop] - paths[0, start:stop]).reshape(dimension, -1).T
            residuals -= shifts @ np.linalg.lstsq(shifts, residuals)[0]
            totals += np.square(residuals.reshape(-1, dimension)).sum(axis=0)
        return totals / len(data.times)


def _compute_misfit(terms: np.ndarray, target: np.ndarray) -> float:
    """The residual sum of squares of a least-squares fit."""
    return float(np.square(target - terms @ np.linalg.lstsq(terms, target)[0]).sum())


def _compute_elimination_path(terms: np.ndarray, derivatives: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Coefficients (S, F, D) as each equation drops one term after another, and their mean squared misfits (S, D).

    Thresholding the coefficients would fail: that of the friction is small but real, while those of q, q³ and sin q,
    which are nearly collinear, can be large and cancel.
    """
    norms = np.linalg.norm(terms, axis=0)
    scaled = terms / np.where(norms > 0, norms, 1)
    count = int(np.count_nonzero(norms))
    if count <= _MAX_REFITTED_TERMS:
        groups = [(np.flatnonzero(norms), list(range(derivatives.shape[1])))]
    else:
        count = _PRESELECTED_TERMS
        groups = [(_select_forwards(scaled, target, count), [d]) for d, target in enumerate(derivatives.T)]
    paths, misfits = [], []
    for columns, equations in groups:
        # The triangular factor gives the same misfits with fewer rows.
        reduced = np.asarray(np.linalg.qr(np.hstack([scaled[:, columns], derivatives[:, equations]]), mode="r"))
        optimiser = pysindy.SSR(alpha=1e-9, max_iter=count, criteria="model_residual", unbias=False)
        history = np.array(optimiser.fit(reduced[:, :count], reduced[:, count:]).history_).mT
        misfits.append(np.square(reduced[:, :count] @ history - reduced[:, count:]).sum(axis=1) / len(terms))
        paths.append(np.zeros((len(history), len(norms), len(equations))))
        paths[-1][:, columns] = history / norms[columns, None]
    return np.concatenate(paths, axis=2), np.hstack(misfits)


def _select_forwards(terms: np.ndarray, target: np.ndarray, count: int) -> np.ndarray:
    """The indices of `count` columns, each of which lowers the misfit most when added to those before it."""
    remainders = terms.copy()
    indices: list[int] = []
    for _ in range(count):
        squares = np.square(remainders).sum(axis=0)
        gains = np.square(target @ remainders) / np.maximum(squares, 1e-12)
        gains[indices] = -1
        indices.append(index := int(gains.argmax()))
        remainders -= np.outer(remainders[:, index], remainders[:, index] @ remainders) / max(squares[index], 1e-12)
    return np.array(indices)
