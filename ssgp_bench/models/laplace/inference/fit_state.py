"""One hypothesis about the data, with its current estimate and its evidence."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from ssgp_bench.dynamics.mechanism.mechanism_field import MechanismField
from ssgp_bench.dynamics.parametric_field import FieldPoints
from ssgp_bench.dynamics.terms import Role
from ssgp_bench.errors import Diverged
from ssgp_bench.models.laplace.hypotheses.gaussian_parts import EnergyKernel
from ssgp_bench.models.laplace.hypotheses.parameter_prior import ParameterPrior
from ssgp_bench.models.laplace.inference.linear_model import LinearModel, LinearPosterior
from ssgp_bench.training.shooting.multiple_shooting import Design, Iterate
from ssgp_bench.training.shooting.noise_model import NoiseModel

# Minus the log prior odds of each random part, in nats. A false detection then has a probability below 0.2%.
PROCESS_NOISE_COST, RELATIVE_NOISE_COST, EFFECT_COST, OUTLIER_COST = 5.0, 5.0, 6.0, 5.0
LEVEL_COST = 1.5  # for each trajectory's noise level; chance gains 0.5
HELD_INPUT_COST = 8.0  # a spline and a hold differ by a delay, which a misfit can also ask for
SIGNED_COST = 10.0  # for friction that may add energy
_GAUGE_STD = 0.3  # relative change of a coordinate's mean mass in one step
_MAX_TRUSTED_GAIN = 3.0  # nats
_TERMS_PER_COMPONENT = 4  # a Gaussian part bears the surcharge of this many terms
_SAMPLE_SIZE = 200  # states of the path at which scales and constraints are evaluated
_MIN_VARIANCE_RATIO = 0.7  # noise-free data are at the noise floor, and gain nothing from a still better fit
_NEGLIGIBLE_VARIANCE = 1e-12  # of the largest in a Gaussian part


@dataclass(frozen=True, eq=False)
class FitState:
    iterate: Iterate
    prior: ParameterPrior
    active: np.ndarray  # (P,): the parameters that have their slab
    kernel: EnergyKernel = field(default_factory=lambda: EnergyKernel({}))
    is_signed: bool = False  # smooth friction terms may be negative
    is_converged: bool = False
    # Set if the iterate's variances are fixed weights and no estimates: see `horizon_weighting`.
    estimated_noise: NoiseModel | None = None
    rivals: Sequence[tuple[float, np.ndarray]] = ()  # distant optima: their relative log evidence and parameters

    def with_iterate(self, iterate: Iterate) -> FitState:
        return replace(self, iterate=iterate)

    def with_surcharges(self, surcharges: np.ndarray | float) -> FitState:
        if np.all(surcharges == self.prior.surcharges):
            return self
        return replace(self, prior=replace(self.prior, surcharges=surcharges))

    @property
    def parameters(self) -> np.ndarray:
        return self.iterate.parameters

    @property
    def mechanism(self) -> MechanismField | None:
        """The field, unless it is a user's formula."""
        candidate = self.iterate.problem.field
        return candidate if isinstance(candidate, MechanismField) else None

    @cached_property
    def sample_rows(self) -> np.ndarray:
        return np.linspace(0, len(self.iterate.path) - 1, min(_SAMPLE_SIZE, len(self.iterate.path))).astype(int)

    @cached_property
    def sample_points(self) -> FieldPoints:
        grid, rows, linearisation = self.iterate.problem.grid, self.sample_rows, self.iterate.linearisation
        return linearisation.make_points(
            self.iterate.path[rows], grid.stage_inputs[2, rows], grid.trajectory_indices[rows]
        )

    @cached_property
    def gaussian_variances(self) -> np.ndarray:
        variances = self.kernel.compute_variances(len(self.active))
        return variances * (variances > _NEGLIGIBLE_VARIANCE * variances.max())

    @property
    def kernel_cost(self) -> float:
        return self.kernel.compute_cost(_TERMS_PER_COMPONENT * float(np.max(self.prior.surcharges)))

    @cached_property
    def variances(self) -> np.ndarray:
        """(P,): of the prior."""
        return self.active * self.prior.get_slab_variances(self.parameters) + self.gaussian_variances

    def get_positive_mask(self, is_signed: bool) -> np.ndarray:
        """(P,): the parameters that must not be negative."""
        if not is_signed or self.mechanism is None:
            return self.prior.is_positive
        is_dry = self.mechanism.encoded_terms[0][:, 0] == Role.DRY.value
        return np.pad(is_dry, (0, len(self.active) - len(is_dry)))

    @cached_property
    def is_used(self) -> np.ndarray:
        """(P,): the parameters that are free, or have yet to return to their null value."""
        return (self.variances > 0) | (self.parameters != self.prior.nulls)

    @cached_property
    def design(self) -> Design:
        return self.iterate.linearise(self.is_used.nonzero()[0])

    @cached_property
    def linear_model(self) -> LinearModel:
        return self.build_linear_model(self.design)

    @cached_property
    def is_linearisable(self) -> bool:
        """False where the sensitivities overflow, as they can for a trial far from the data."""
        with suppress(Diverged):
            return self.linear_model is not None
        return False

    @cached_property
    def posterior(self) -> LinearPosterior:
        columns = self.design.columns
        return self.linear_model.solve_constrained(
            self.variances[columns], self.get_positive_mask(self.is_signed)[columns]
        )

    def build_linear_model(self, design: Design, gauge_std: float = _GAUGE_STD) -> LinearModel:
        columns, gauge = design.columns, self._build_gauge_rows(design.columns, gauge_std)
        information = design.matrix.T @ design.matrix + gauge.T @ gauge
        gradient = design.matrix.T @ self.iterate.innovations
        if not np.isfinite(information.diagonal() + gradient).all():
            raise Diverged("training diverged: the Gauss–Newton matrix has non-finite entries")
        means = self.prior.get_means(self.parameters)
        return LinearModel(columns, information, gradient, self.parameters[columns], means[columns])

    def _build_gauge_rows(self, columns: np.ndarray, std: float) -> np.ndarray:
        """Pseudo-observations that keep the mean of each diagonal entry of M.

        With velocities, the equation is homogeneous in the weights, and would be satisfied by making them all zero.
        """
        if self.mechanism is None or self.mechanism.has_momenta:
            return np.zeros((0, len(columns)))
        codes, states = self.mechanism.encoded_terms[0], self.iterate.path[self.sample_rows]
        rows, own = np.zeros((states.shape[1] // 2, len(columns))), codes[columns[columns < len(codes)]]
        for position in ((own[:, 0] == Role.MASS.value) & (own[:, 1] == own[:, 2])).nonzero()[0]:
            term = self.mechanism.terms[columns[position]]
            rows[term.first, position] = term.basis.evaluate(states).mean()
        means = rows @ self.parameters[columns]
        rows /= std * np.where(means > 0, means, 1)[:, None]
        rows[0] *= 30  # the first mass sets the unit of all
        return rows

    @property
    def is_clipped(self) -> np.ndarray:
        """(P,): the optional parameters that their sign constraint holds at 0."""
        return self.get_positive_mask(self.is_signed) & (self.parameters == 0) & ~self.prior.is_required

    @cached_property
    def step(self) -> np.ndarray:
        """The Gauss–Newton step in θ[design.columns]."""
        return self.posterior.mean - self.linear_model.point

    @cached_property
    def step_gain(self) -> float:
        """What the linearisation predicts that the step gains, in nats."""
        return float(self.step @ self.linear_model.information @ self.step / 2)

    @property
    def log_evidence(self) -> float:
        """`predicted_log_evidence` without the gain of a long step, which may not be attainable."""
        if self.predicted_log_evidence == -np.inf:
            return -np.inf
        return self.predicted_log_evidence - max(0, self.step_gain - _MAX_TRUSTED_GAIN)

    @cached_property
    def predicted_log_evidence(self) -> float:
        """The Laplace approximation of log p(y, hypothesis), with a common factor on the variances maximised out."""
        if self.iterate.log_likelihood == -np.inf or not self.is_linearisable:
            return -np.inf
        innovations, noise = self.iterate.innovations, self.iterate.noise
        squares = innovations @ innovations - 2 * self.posterior.likelihood_gain
        ratio = max(squares / len(innovations), _MIN_VARIANCE_RATIO) if self.estimated_noise is None else 1
        rescaling = (squares * (1 - 1 / ratio) - len(innovations) * np.log(ratio)) / 2
        costs = [
            self.prior.sum_costs(self.active & ~self.is_clipped, self.parameters) + self.kernel_cost,
            PROCESS_NOISE_COST * noise.process.any() + EFFECT_COST * len(noise.effects),
            RELATIVE_NOISE_COST * (noise.relative is not None),
            LEVEL_COST * noise.white.size * (noise.white.ndim > 1),
            SIGNED_COST * self.is_signed + HELD_INPUT_COST * self.iterate.problem.grid.inputs_are_held,
            0 if noise.outliers is None else OUTLIER_COST * noise.outliers.sum(),
        ]
        return self.iterate.log_likelihood + self.posterior.log_evidence + rescaling - sum(costs)
