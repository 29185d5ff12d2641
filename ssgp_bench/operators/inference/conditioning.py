"""Conditioning a prior on observations of its rows: the marginal likelihood, its gradient, and predictions."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from scipy.linalg.blas import dsyrk
from torch import Tensor

from ssgp_bench.operators.inference.observations import BLOCK_POINT_COUNT, ObservationGroup, Observations
from ssgp_bench.operators.kernels import Kernel, as_tensor
from ssgp_bench.operators.priors.constrained_prior import Hyperparameters, Prior
from ssgp_bench.operators.priors.prior_process import PriorProcess

MAX_RETAINED_VALUES = 800  # with more observed values, the backward pass recomputes the off-diagonal blocks
MAX_CHUNK_ENTRIES = 1_000_000  # of the cross-covariance that a prediction holds at once
JITTER = 1e-15  # per observed value, relative to its prior variance
JITTER_FACTORS = 10.0 ** np.arange(8)  # tried in turn until the factorisation succeeds
MIN_LEARNED_NOISE = 1e-11  # a variance, relative to the prior's; below it, the weights amplify rounding errors


class FactorisationError(ArithmeticError):
    """The covariance of the observations is not finite, or not positive definite."""


@dataclass(frozen=True)
class Solution:
    """The prior mean, plus k(x, observations)·`weights`, plus Φ(x)·`feature_weights`."""

    prior: Prior
    values: Hyperparameters
    process: PriorProcess
    data: Observations
    weights: Tensor
    feature_weights: Tensor

    def __call__(self, x: Tensor, row_count: int | None = None) -> Tensor:
        """The first `row_count` rows (n, rows), by default all, at x (n, D). Differentiable in x."""
        return self.combine_covariances(x, *self.compute_covariances(x, row_count or self.prior.row_count))

    def compute_covariances(self, x: Tensor, row_count: int) -> tuple[Tensor | None, Tensor]:
        """The kernel part's covariance with the observed values, if it has one, and Φ; each (row_count · n, ...)."""
        rows, pushforward = range(row_count), self.process.pushforward
        features = self.process.compute_features(x, rows)
        if not pushforward.terms:
            return None, features
        blocks = [pushforward.compute_covariance(x, rows, group.x, group.rows) for group in self.data.groups]
        return torch.cat([x.new_zeros(row_count * len(x), 0), *blocks], 1), features

    def combine_covariances(self, x: Tensor, cross: Tensor | None, features: Tensor) -> Tensor:
        """The value at x, from the result of `compute_covariances`."""
        update = features @ self.feature_weights + (0 if cross is None else cross @ self.weights)
        update = update.view(-1, len(x)).T
        return self.prior.compute_mean(self.values, x)[:, : update.shape[1]] + update


class Posterior(ABC):
    """`process` conditioned on `data`. If `values` require gradients, their graph is kept for `backpropagate_loss`.

    Attributes:
        features: Φ at the observed values.
        factor: a Cholesky factor.
        weights: K⁻¹ times the centred observations, where K is their covariance including the noise.
        feature_weights: the posterior mean of the weights on Φ.
        loss: the negative log marginal likelihood.
    """

    factor: Tensor
    loss: float

    def __init__(
        self, prior: Prior, values: Hyperparameters, data: Observations, process: PriorProcess, features: Tensor
    ) -> None:
        self.prior, self.values, self.data, self.process, self.features = prior, values, data, process, features
        self._centred = data.values - data.gather_values(lambda x: prior.compute_mean(values, x))
        variance = self._prepare_covariance() + features.square().sum(1)
        if not (variance.isfinite().all() and self._centred.isfinite().all()):
            raise FactorisationError
        # A value that the equations fix has no variance, so the jitter also scales with the mean variance of its row.
        scale = variance + data.compute_row_means(variance)[data.row_indices]
        output_jitter = JITTER * max(data.value_count, 100)
        relative_jitter = [
            max(output_jitter, MIN_LEARNED_NOISE)
            if std is None
            else output_jitter
            if row < data.output_count
            else JITTER
            for row, std in enumerate(prior.noise)
        ]
        jitter = scale * as_tensor(relative_jitter)[data.row_indices]
        noise_variance = values["noise"][data.row_indices] ** 2 / data.value_weights
        for multiplier in JITTER_FACTORS:
            self._noise_variance = noise_variance + torch.where(scale > 0, multiplier * jitter, 1.0)
            self.factor, failed = torch.linalg.cholesky_ex(self._build_matrix(self._noise_variance.detach()))
            if not failed and self.factor.diagonal().isfinite().all():
                break
        else:
            raise FactorisationError
        self.weights, self.feature_weights = self._solve_weights(self._centred.detach())
        self.loss = float(self._compute_energy()) + data.value_count * math.log(2 * math.pi) / 2

    @property
    def mean(self) -> Solution:
        """The posterior mean, as a function."""
        return Solution(self.prior, self.values, self.process, self.data, self.weights, self.feature_weights)

    def compute_moments(self, x: Tensor, row_count: int) -> tuple[Tensor, Tensor]:
        """The mean and the variance, each (n, row_count), at x (n, D)."""
        cross, features = self.mean.compute_covariances(x, row_count)
        variance = self._compute_variance(x, cross, features).view(row_count, -1).T
        return self.mean.combine_covariances(x, cross, features), variance

    def sample_function(self, rng: np.random.Generator) -> Callable[[Tensor], Tensor]:
        """A random solution (n, D) -> (n, outputs): a prior sample, updated by Matheron's rule."""
        data = self.data
        kernel_sample = self.process.pushforward.sample_function(rng, len(self.prior.structure.inputs))
        is_noisy = torch.tensor([row < data.output_count or std is None for row, std in enumerate(self.prior.noise)])
        noise = self._noise_variance.sqrt() * as_tensor(rng.standard_normal(data.value_count))
        prior_weights = as_tensor(rng.standard_normal(self.features.shape[1]))
        observed = (
            data.gather_values(kernel_sample) + self.features @ prior_weights + noise * is_noisy[data.row_indices]
        )
        weights, feature_weights = self._solve_weights(observed)
        update = replace(
            self.mean,
            weights=self.weights - weights,
            feature_weights=self.feature_weights + prior_weights - feature_weights,
        )
        return lambda x: kernel_sample(x)[:, : data.output_count] + update(x, data.output_count)

    def split_points(self, x: Tensor) -> tuple[Tensor, ...]:
        """x (n, D) in chunks that bound the memory of a prediction."""
        width = self.data.output_count * (len(self.factor) + self.features.shape[1])
        return x.split(max(1, MAX_CHUNK_ENTRIES // max(width, BLOCK_POINT_COUNT)))

    def compute_degrees_of_freedom(self) -> dict[int, float]:
        """For each component with features, by index: the number of its weights that the data determine."""
        explained = (self.features * self._solve_features()).sum(0)
        counts = [block.evaluate_features(self.data.groups[0].x[:1], [0]).shape[1] for block in self.process.blocks]
        totals = (float(part.sum()) for part in explained.split(counts))
        return dict(zip(self.prior.list_feature_components(), totals, strict=True))

    @abstractmethod
    def backpropagate_loss(self, sign: float = 1.0) -> None:
        """Accumulate the gradient of sign·`loss`. With respect to K, that of `loss` is ½(K⁻¹ − ααᵀ), α = `weights`."""

    @abstractmethod
    def _prepare_covariance(self) -> Tensor:
        """Compute what does not depend on the noise, and return the kernel part's variance of each observed value."""

    @abstractmethod
    def _build_matrix(self, noise_variance: Tensor) -> Tensor:
        """The matrix to factorise. Only its lower triangle is read."""

    @abstractmethod
    def _solve_weights(self, targets: Tensor) -> tuple[Tensor, Tensor]:
        """K⁻¹·targets and ΦᵀK⁻¹·targets."""

    @abstractmethod
    def _solve_features(self) -> Tensor:
        """K⁻¹Φ."""

    @abstractmethod
    def _compute_energy(self) -> Tensor:
        """½ yᵀK⁻¹y + ½ log det K."""

    @abstractmethod
    def _compute_variance(self, x: Tensor, cross: Tensor | None, features: Tensor) -> Tensor:
        """The posterior variance (rows · n,), from the result of `Solution.compute_covariances`."""

    def _solve_factorised(self, vector: Tensor) -> Tensor:
        half = torch.linalg.solve_triangular(self.factor, vector[:, None], upper=False)
        return torch.linalg.solve_triangular(self.factor.mT, half, upper=True)[:, 0]


class FunctionSpacePosterior(Posterior):
    """Factorises K, at a cost that is cubic in the number of observed values."""

    def backpropagate_loss(self, sign: float = 1.0) -> None:
        gradient = torch.cholesky_inverse(self.factor).addr_(self.weights, self.weights, alpha=-1).mul_(sign)
        pairs = [(self._noise_variance, gradient.diagonal() / 2), (self._centred, sign * self.weights)]
        pairs.append((self.features, gradient @ self.features.detach()))
        for left, right, block in self._blocks:
            part = gradient[left.value_slice, right.value_slice] / (1 + (left is right))
            if block is None:  # recomputed, so that only one such graph is in memory at a time
                _backpropagate([(self._compute_block(left, right), part)])
            else:
                pairs.append((block, part))
        _backpropagate(pairs)

    def _compute_block(self, left: ObservationGroup, right: ObservationGroup) -> Tensor:
        return self.process.pushforward.compute_covariance(left.x, left.rows, right.x, right.rows)

    def _prepare_covariance(self) -> Tensor:
        data, features = self.data, self.features.detach()
        self._blocks: list[tuple[ObservationGroup, ObservationGroup, Tensor | None]] = []
        self._gram = features @ features.T
        diagonals = [as_tensor([])]
        for index, left in enumerate(data.groups):
            for right in data.groups[: index + 1] if self.process.pushforward.terms else [left]:
                is_retained = left is right or data.value_count <= MAX_RETAINED_VALUES
                with torch.set_grad_enabled(torch.is_grad_enabled() and is_retained):
                    block = self._compute_block(left, right)
                self._gram[left.value_slice, right.value_slice] += block.detach()
                self._blocks.append((left, right, block if block.requires_grad else None))
            diagonals.append(block.diagonal().clone())
        self._gram_diagonal = self._gram.diagonal().clone()
        return torch.cat(diagonals)

    def _build_matrix(self, noise_variance: Tensor) -> Tensor:
        self._gram.diagonal().copy_(self._gram_diagonal + noise_variance)
        return self._gram

    def _solve_weights(self, targets: Tensor) -> tuple[Tensor, Tensor]:
        self.__dict__.pop("_gram", None)  # as large as the factor, and no longer needed
        weights = self._solve_factorised(targets)
        return weights, weights @ self.features.detach()

    def _solve_features(self) -> Tensor:
        return torch.cholesky_solve(self.features, self.factor)

    def _compute_energy(self) -> Tensor:
        return self._centred.detach() @ self.weights / 2 + self.factor.diagonal().log().sum()

    def _compute_variance(self, x: Tensor, cross: Tensor | None, features: Tensor) -> Tensor:
        if cross is None or features.shape[1]:
            cross = features @ self.features.T + (0 if cross is None else cross)
        explained = torch.linalg.solve_triangular(self.factor, cross.T, upper=False).square_().sum(0)
        kernel_variance = self.process.pushforward.compute_variance(x).T.flatten()[: len(features)]
        return (kernel_variance + features.square().sum(1) - explained).clamp(min=0)


class WeightSpacePosterior(Posterior):
    """For a finite-rank prior. Factorises A = I + ΦᵀN⁻¹Φ, where N is the noise, at a cost linear in the data."""

    def backpropagate_loss(self, sign: float = 1.0) -> None:
        solved = self._solve_features()
        inverse_diagonal = (1 - (solved * self.features.detach()).sum(1)) / self._noise_variance.detach()
        pairs = [(self._noise_variance, (inverse_diagonal - self.weights**2) / 2), (self._centred, self.weights)]
        pairs.append((self.features, solved.addr_(self.weights, self.feature_weights, alpha=-1)))
        _backpropagate([(tensor, sign * gradient) for tensor, gradient in pairs])

    def _prepare_covariance(self) -> Tensor:
        return torch.zeros_like(self.data.values)

    def _build_matrix(self, noise_variance: Tensor) -> Tensor:
        whitened = self.features.detach() / noise_variance.sqrt()[:, None]
        matrix = torch.from_numpy(dsyrk(1.0, whitened.numpy().T, lower=1))  # half the operations of a full product
        matrix.diagonal().add_(1)
        return matrix

    def _solve_weights(self, targets: Tensor) -> tuple[Tensor, Tensor]:
        features, noise_variance = self.features.detach(), self._noise_variance.detach()
        feature_weights = self._solve_factorised((targets / noise_variance) @ features)
        # One step of iterative refinement recovers the digits that the normal equations lose on noise-free data.
        weights = (targets - features @ feature_weights) / noise_variance
        feature_weights = feature_weights + self._solve_factorised(weights @ features - feature_weights)
        return (targets - features @ feature_weights) / noise_variance, feature_weights

    def _solve_features(self) -> Tensor:
        # Triangular solves, since a product with the explicit inverse of A cancels catastrophically at low noise.
        whitened = self.features.detach() / self._noise_variance.detach()[:, None]
        half = torch.linalg.solve_triangular(self.factor.mT, whitened, upper=True, left=False)
        return torch.linalg.solve_triangular(self.factor, half, upper=False, left=False)

    def _compute_energy(self) -> Tensor:
        noise_variance = self._noise_variance.detach()
        quadratic = noise_variance @ self.weights**2 + self.feature_weights @ self.feature_weights
        return (quadratic + noise_variance.log().sum()) / 2 + self.factor.diagonal().log().sum()

    def _compute_variance(self, x: Tensor, cross: Tensor | None, features: Tensor) -> Tensor:
        return torch.linalg.solve_triangular(self.factor, features.T, upper=False).square_().sum(0)


def compute_posterior(
    prior: Prior, values: Hyperparameters, data: Observations, kernels: Sequence[Kernel] | None = None
) -> Posterior:
    """Condition `prior` on `data`, in the space of lower dimension. `kernels` is as in `Prior.build_process`."""
    process = prior.build_process(values, kernels)
    blocks = [process.compute_features(group.x, group.rows) for group in data.groups]
    origin = torch.zeros(1, len(prior.structure.inputs), dtype=torch.float64)
    features = torch.cat(blocks) if blocks else process.compute_features(origin, [0])[:0]
    use_weight_space = prior.is_finite_rank and features.shape[1] < data.value_count
    return (WeightSpacePosterior if use_weight_space else FunctionSpacePosterior)(
        prior, values, data, process, features
    )


def _backpropagate(pairs: list[tuple[Tensor, Tensor]]) -> None:
    pairs = [pair for pair in pairs if pair[0].requires_grad]
    torch.autograd.backward([tensor for tensor, _ in pairs], [gradient for _, gradient in pairs], retain_graph=True)
