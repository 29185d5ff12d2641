"""The hyperparameters as one dimensionless vector θ, so that training does not depend on the units of the data."""

import copy
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from ssgp_bench.operators.inference.conditioning import FactorisationError, compute_posterior
from ssgp_bench.operators.inference.observations import Observations
from ssgp_bench.operators.kernels import BasicKernel, Kernel, Linear, LocallyPeriodic, Periodic, as_tensor
from ssgp_bench.operators.priors.components import FreeComponent, SpectralComponent
from ssgp_bench.operators.priors.constrained_prior import Hyperparameters, Prior, has_learned_scale
from ssgp_bench.operators.problems.expression_tree import evaluate_trees
from ssgp_bench.operators.problems.kernel_parser import list_basic_kernels
from ssgp_bench.operators.problems.problem import Parameter

# The standard deviation of the Gaussian prior on θ, by role. Most are weak and only keep the optimum finite.
PRIOR_STDS = frozendict(
    scale=5,
    amplitude=1.5,  # relative to the other components; an amplitude that collapses to 0 gives overconfident bands
    noise=5,
    level=2,
    parameter=10,
    variance=5,
    alpha=2,
    slope=5,
    smoothness=2,
    lengthscale=3,
    period=5,
    decay=5,
    tail=0.25,  # a looser prior lets the nodes collapse onto the frequency of a pure tone
)
# Noise levels relative to the RMS of a row.
INITIAL_NOISE = 0.03
MIN_NOISE = 1e-7
# With learned parameters: fitting collocated values to rounding error gains more evidence than all data provide.
MIN_COLLOCATION_NOISE = 1e-3
INITIAL_LENGTHSCALE = 1 / 3  # relative to the extent of the inputs
DEFAULT_EXTENT = 3.0  # gives the length scale 1 if all points coincide
PROBE_COUNT = 48  # points at which the components' variances are compared with the data
MAX_THETA = 25  # data that contradict a fixed noise level would otherwise drive θ to overflow
MIN_CENTRING_COUNT = 5  # values of a row, to estimate its mean and variance
MAX_LOG_AMPLITUDE_RANGE = 6  # a row of tiny magnitude lowers an initial amplitude by at most exp(this)


@dataclass(frozen=True)
class HyperparameterBlock:
    """The entries `theta_slice` of θ, which represent unit·exp(θ). `role` is a key of `PRIOR_STDS`."""

    theta_slice: slice
    unit: np.ndarray
    role: str


class HyperparameterTransform:
    """Maps θ to hyperparameters, and evaluates the training loss.

    θ = 0 is the initial guess: `starts` for the physical parameters, and scales taken from `data` for the others.
    `extents` (D,) supplies the scale of any input that is constant in `data`.
    """

    def __init__(
        self, prior: Prior, data: Observations, starts: Mapping[str, Parameter], extents: np.ndarray | None = None
    ) -> None:
        self.prior, self.data, self.starts = prior, data, starts
        self.blocks: dict[str, HyperparameterBlock] = {}
        self.size = 0
        structure = prior.structure
        x = data.x if len(data.x) else np.zeros((1, len(structure.inputs)))
        data_extents = np.ptp(x, axis=0)
        extents = data_extents if extents is None else np.where(data_extents > 0, data_extents, extents)
        self.extents = np.where(extents > 0, extents, extents.max() or DEFAULT_EXTENT)
        self._magnitudes = np.maximum(np.abs(x).max(0), self.extents)
        rng = np.random.default_rng(0)
        interior = x.min(0) + data_extents * rng.random((PROBE_COUNT // 2, len(extents)))
        probes = np.vstack([x.min(0), x.max(0), interior, rng.choice(x, PROBE_COUNT // 2)])
        if prior.hull_points is not None:  # exponential solutions are unbounded outside the convex hull of the data
            probes = rng.choice(x, PROBE_COUNT) if len(data.x) else prior.hull_points
        self._probes = as_tensor(probes)

        initial = {name: as_tensor(parameter.start) for name, parameter in starts.items()}
        for index, kernel in enumerate(prior.kernels if structure.find_indices(FreeComponent) else []):
            for leaf_index, leaf in enumerate(list_basic_kernels(kernel)):
                self._add_kernel_blocks(f"kernel.{index}.{leaf_index}", leaf, leaf_index)
        for index, family in enumerate(structure.families):
            metric = evaluate_trees(family.metric, self._probes[:1], structure.inputs, initial)[0].abs().sqrt().numpy()
            group_extents = np.array([(self.extents / metric)[group].max() for group in family.groups])
            self._add_block(f"spectrum.{index}.lengthscale", group_extents * INITIAL_LENGTHSCALE, "lengthscale")
            self._add_block(f"spectrum.{index}.tail", np.array(1.0), "tail")
        self._scale_mask = torch.tensor(
            [
                not isinstance(component, FreeComponent) or has_learned_scale(prior.get_kernel_template(component))
                for component in structure.components
            ]
        )
        self._add_block("scale", np.array(1.0), "scale")
        self._add_block("amplitude", np.ones(len(structure.components)), "amplitude")
        self._add_block("noise", np.full(prior.row_count, INITIAL_NOISE), "noise")
        for name, factor in structure.levels.items():
            magnitudes = evaluate_trees([factor], self._probes, structure.inputs, initial).abs()
            self._add_block(name, np.array(float(magnitudes.nan_to_num(0, 0).median()) or 1.0), "level")
        for name, parameter in starts.items():
            self._add_block(f"parameter.{name}", np.array(parameter.start), "parameter")
        self.prior_stds = np.concatenate([np.full(b.unit.size, PRIOR_STDS[b.role]) for b in self.blocks.values()])

        # A row that is observed as exactly zero, such as an absent source, is a condition and not a measurement. The
        # likelihood is conditional on such rows; as evidence, they would reward a variance of 0 without bound.
        is_observed, is_learned = data.observed_mask.any(0), np.array([std is None for std in prior.noise])
        is_output = np.arange(prior.row_count) < data.output_count
        self._min_noise = as_tensor(np.where(is_output | (not starts), MIN_NOISE, MIN_COLLOCATION_NOISE))
        is_zero = is_observed & ~np.nan_to_num(data.y).any(0) & (is_output | ~is_learned)
        self._condition_mask = is_zero & (is_observed & ~is_zero).any()
        self._learned_noise_mask = torch.tensor(is_learned & ~self._condition_mask)

        # Entries that cannot change the likelihood stay at 0.
        self.active_mask = np.ones(self.size, dtype=bool)
        self.active_mask[self.blocks["scale"].theta_slice] = bool(self._scale_mask.any())
        self.active_mask[self.blocks["amplitude"].theta_slice] = self._scale_mask.numpy() & bool(
            self._scale_mask.sum() > 1
        )
        self.active_mask[self.blocks["noise"].theta_slice] = self._learned_noise_mask.numpy() & is_observed
        used_families = {item.family_index for item in structure.components if isinstance(item, SpectralComponent)}
        for name, block in self.blocks.items():
            if name.startswith("spectrum.") and int(name.split(".")[1]) not in used_families:
                self.active_mask[block.theta_slice] = False
        centred = self._centre_values({f"parameter.{name}": value for name, value in initial.items()})
        self._has_offset = bool(structure.constants) and self._is_far_from_zero(centred)
        if structure.families and not centred.any():  # homogeneous conditions alone do not determine a scale
            self.active_mask[:] = False

    def replace_prior(self, prior: Prior) -> HyperparameterTransform:
        """The same transform for `prior`, which differs only in its quadrature."""
        other = copy.copy(self)
        other.prior = prior
        return other

    def condition_on_constraints(self) -> HyperparameterTransform:
        """The transform for the likelihood of the outputs given all constraints, with the prior's shape held fixed."""
        other, is_output = self.restrict_to_parameters(), np.arange(self.prior.row_count) < self.data.output_count
        other._condition_mask = self._condition_mask | ~is_output
        noise_slice = self.blocks["noise"].theta_slice
        other.active_mask[noise_slice] = self.active_mask[noise_slice] & is_output
        return other

    def restrict_to_parameters(self) -> HyperparameterTransform:
        """The same transform with only the physical parameters active."""
        other = copy.copy(self)
        other.active_mask = self.get_role_mask("parameter")
        return other

    def freeze_parameters(self) -> HyperparameterTransform:
        """The same transform with the physical parameters inactive."""
        other = copy.copy(self)
        other.active_mask = self.active_mask & ~self.get_role_mask("parameter")
        return other

    def count_collocated_values(self, data: Observations) -> int:
        """The number of collocated boundary values in `data` that the loss treats as evidence."""
        is_evidence = self._learned_noise_mask.numpy() & ~self._condition_mask
        return int(data.observed_mask.sum(0)[data.output_count :] @ is_evidence[data.output_count :])

    def get_role_mask(self, role: str) -> np.ndarray:
        """A mask (size,) of the entries of θ with `role`."""
        return np.concatenate([np.full(block.unit.size, block.role == role) for block in self.blocks.values()])

    def get_constraint_noise_mask(self) -> np.ndarray:
        """A mask (size,) of the entries of θ for the noise levels of the constraint rows."""
        first_index = self.blocks["noise"].theta_slice.start + self.data.output_count
        return self.get_role_mask("noise") & (np.arange(self.size) >= first_index)

    def compute_values(self, theta: np.ndarray) -> Hyperparameters:
        """The hyperparameters at `theta`."""
        return self._transform_theta(as_tensor(theta))[0]

    def compute_loss(self, theta: np.ndarray, data: Observations) -> float:
        """The negative log marginal likelihood of `data` minus the log prior of `theta`; infinite if undefined."""
        with torch.no_grad():
            return self._evaluate_loss(as_tensor(theta), data)

    @torch.enable_grad()
    def compute_loss_and_gradient(self, theta: np.ndarray, data: Observations) -> tuple[float, np.ndarray]:
        """`compute_loss` and its gradient (size,)."""
        leaf = torch.tensor(theta, requires_grad=True)
        loss = self._evaluate_loss(leaf, data)
        if loss == np.inf or leaf.grad is None or not leaf.grad.isfinite().all():
            return np.inf, np.zeros(self.size)
        return loss, leaf.grad.numpy() + theta / self.prior_stds**2

    def _add_block(self, name: str, unit: np.ndarray, role: str) -> None:
        self.blocks[name] = HyperparameterBlock(slice(self.size, self.size + unit.size), unit, role)
        self.size += unit.size

    def _add_kernel_blocks(self, prefix: str, kernel: BasicKernel, leaf_index: int) -> None:
        axes = kernel.get_axes(len(self.extents))
        for name in (name for name, fixed in kernel.hyperparameters.items() if fixed is None):
            if name in kernel.scalar_names:
                self._add_block(f"{prefix}.{name}", np.array(1.0), name)
            elif isinstance(kernel, Linear):
                self._add_block(f"{prefix}.{name}", self._magnitudes[axes], "slope")
            elif name == "lengthscale" and isinstance(kernel, Periodic | LocallyPeriodic):
                self._add_block(f"{prefix}.{name}", np.ones(len(axes)), "smoothness")
            elif name == "lengthscale":  # the factor breaks the symmetry between equal summands
                self._add_block(f"{prefix}.{name}", self.extents[axes] * INITIAL_LENGTHSCALE / 2**leaf_index, name)
            else:
                self._add_block(f"{prefix}.{name}", self.extents[axes], name)

    def _transform_theta(self, theta: Tensor) -> tuple[Hyperparameters, list[Kernel]]:
        values = {}
        for name, block in self.blocks.items():
            entry = theta[block.theta_slice].view(block.unit.shape)
            is_signed = block.role == "parameter" and not self.starts[name.removeprefix("parameter.")].positive
            values[name] = as_tensor(block.unit) * (entry.cosh() + 2**0.5 * entry.sinh() if is_signed else entry.exp())

        centred = self._centre_values(values)
        if self._has_offset:
            values["offset"], centred = self._fit_offset(values, centred)
        row_rms = _compute_safe_sqrt(self.data.compute_row_means(centred**2))
        kernels = self.prior.build_kernels(values)
        variances = self.prior.compute_component_variances(values, kernels, self._probes)
        amplitude = values.pop("scale") * values["amplitude"] * _compute_matching_amplitudes(variances, row_rms)
        values["amplitude"] = torch.where(self._scale_mask, amplitude, 1.0)
        row_rms = torch.where(row_rms > 0, row_rms, _compute_safe_sqrt(variances @ values["amplitude"] ** 2))
        fixed_noise = as_tensor([std or 0.0 for std in self.prior.noise])
        values["noise"] = torch.where(
            self._learned_noise_mask, (values["noise"] + self._min_noise) * row_rms, fixed_noise
        )
        return values, kernels

    def _evaluate_loss(self, theta: Tensor, data: Observations) -> float:
        if theta.abs().max() > MAX_THETA:
            return np.inf
        terms = [(1, data)]
        if self._condition_mask.any():
            terms.append((-1, data.select_rows(self._condition_mask)))
        loss = float(((theta.detach().numpy() / self.prior_stds) ** 2).sum()) / 2
        try:
            values, kernels = self._transform_theta(theta)
            for sign, observations in terms:
                posterior = compute_posterior(self.prior, values, observations, kernels)
                loss += sign * posterior.loss
                if theta.requires_grad:
                    posterior.backpropagate_loss(sign)
        except FactorisationError, torch.linalg.LinAlgError:
            return np.inf
        return loss if np.isfinite(loss) else np.inf

    def _centre_values(self, values: Hyperparameters) -> Tensor:
        return self.data.values - self.data.gather_values(lambda x: self.prior.compute_mean(values, x))

    def _compute_row_variances(self, centred: Tensor) -> Tensor:
        data = self.data
        return data.compute_row_means((centred - data.compute_row_means(centred)[data.row_indices]) ** 2)

    def _is_far_from_zero(self, centred: Tensor) -> bool:
        """Whether the mean of some row exceeds twice its standard deviation, as for a temperature in kelvin."""
        is_far = self.data.compute_row_means(centred) ** 2 > 4 * self._compute_row_variances(centred)
        return bool(((self.data.row_counts >= MIN_CENTRING_COUNT) & is_far).any())

    def _fit_offset(self, values: Hyperparameters, centred: Tensor) -> tuple[Tensor, Tensor]:
        """The weighted least-squares coefficients of the constant solutions, and the residuals."""
        data = self.data
        stds = _compute_safe_sqrt(self._compute_row_variances(centred))
        # The s.d. of a constant row is rounding error.
        is_reliable = (data.row_counts >= MIN_CENTRING_COUNT) & (stds > 1e-12 * data.compute_row_means(centred.abs()))
        stds = torch.where(is_reliable, stds, (stds * is_reliable).max().clamp(min=1e-300))[data.row_indices]
        basis = data.gather_values(lambda x: self.prior.evaluate_constants(values, x))
        weighted = basis * (stds.min() / stds)[:, None]
        norms = _compute_safe_sqrt((weighted**2).sum(0))
        norms = torch.where(norms > 0, norms, 1.0)
        weights = torch.linalg.pinv(weighted / norms, rtol=1e-10) @ (centred * (stds.min() / stds)) / norms
        return weights, centred - basis @ weights


def _compute_safe_sqrt(square: Tensor) -> Tensor:
    """A square root whose gradient at 0 is 0."""
    return torch.where(square > 0, square, 1.0).sqrt() * (square > 0)


def _compute_matching_amplitudes(variances: Tensor, row_rms: Tensor) -> Tensor:
    """For each component, the geometric mean over the rows of the amplitude at which it alone matches `row_rms`."""
    is_coupled = (variances > 0) & (row_rms[:, None] > 0)
    logarithms = (
        torch.where(is_coupled, row_rms[:, None], 1.0).log() - torch.where(is_coupled, variances, 1.0).log() / 2
    )
    floor = torch.where(is_coupled, logarithms, -1e3).amax(0) - MAX_LOG_AMPLITUDE_RANGE
    return ((torch.maximum(logarithms, floor) * is_coupled).sum(0) / is_coupled.sum(0).clamp(min=1)).exp()
