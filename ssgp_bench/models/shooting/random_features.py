"""Gaussian processes with a squared-exponential kernel in random Fourier features, with learned length scales.

The frequencies are drawn from a Gaussian proposal, and the prior variance of each weight is its importance weight.
The length scales then enter the prior alone, so the evidence is maximised without a new linearisation. Between the
stages of training, the proposal follows them.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
from scipy.linalg import cho_solve
from scipy.sparse import csr_array
from scipy.special import ndtri

from ssgp_bench.models.shooting.structured_field import Approximator
from ssgp_bench.training.field_fitting.weight_prior import WeightPrior, factorise_precision

_INITIAL_LENGTHSCALE = 1.5  # in standard deviations of the data, per √(degree of freedom)
_INITIAL_VARIANCE = 10.0  # of each process, for rates of order one
_LENGTHSCALE_RANGE = (0.1, 30.0)  # above it, cancellation between large weights would exceed single precision
_MAX_LENGTHSCALE_RATIO = 3.0  # in one adaptation: beyond it, the old features say little about the evidence
# The proposal's variance exceeds the spectral density's by this, divided by I. Precise data resolve the tails of
# the spectrum, and the variance of importance weights grows with the dimension.
_PROPOSAL_EXCESS = 3.0
_TRANSFER_VARIANCE = 1e-4  # of the pseudo-observations that carry g to a new basis
_MAX_TRANSFER_VALUES = 1000


@dataclass(frozen=True, eq=False)
class RandomFeatures(Approximator):
    """G processes Σₘ aₘ cos(ωₘ·z) + bₘ sin(ωₘ·z), with weights (G, 2, M). g is their values, or the gradient of one."""

    normals: np.ndarray  # (G, I, M)
    lengthscales: np.ndarray  # (G, I): those that the proposal is made for
    is_gradient: bool
    is_linear = True

    @classmethod
    def draw_features(
        cls, argument_count: int, process_count: int, feature_count: int, is_gradient: bool, rng: np.random.Generator
    ) -> RandomFeatures:
        """Features from a Latin hypercube, which covers the spectrum of each coordinate evenly."""
        strata = rng.permuted(np.tile(np.arange(feature_count), (process_count, argument_count, 1)), axis=-1)
        normals = ndtri((strata + rng.uniform(0.01, 0.99, strata.shape)) / feature_count)
        lengthscales = np.full(normals.shape[:2], _INITIAL_LENGTHSCALE * np.sqrt(argument_count / 2))
        return cls(normals, lengthscales, is_gradient)

    @property
    def weight_count(self) -> int:
        return 2 * self.normals[:, 0].size

    @property
    def _proposal_variance(self) -> float:
        return 1 + _PROPOSAL_EXCESS / self.normals.shape[1]

    @cached_property
    def frequencies(self) -> np.ndarray:
        """ω (G, I, M)."""
        return self.normals * np.sqrt(self._proposal_variance) / self.lengthscales[..., None]

    def create_prior(self) -> WeightPrior:
        """The hyperparameters of a process are its log variance, then (ℓ / `lengthscales`)² − 1 for each argument."""
        priors = []
        for normals in self.normals:
            half_squares = np.tile(normals.T**2 / 2, (2, 1))
            offsets = (1 - self._proposal_variance) * half_squares.sum(axis=1)
            offsets += np.log(2 * _INITIAL_VARIANCE / np.exp(offsets).sum())
            basis = np.column_stack([np.ones(len(offsets)), -self._proposal_variance * half_squares])
            priors.append(WeightPrior(offsets, csr_array(basis), np.zeros(basis.shape[1])))
        return WeightPrior.concatenate(priors)

    def adapt_basis(
        self, weights: np.ndarray, prior: WeightPrior, z: np.ndarray
    ) -> tuple[Self, np.ndarray, WeightPrior]:
        process_count = len(self.normals)
        squared_ratios = 1 + prior.hyperparameters.reshape(process_count, -1)[:, 1:]
        ratios = np.sqrt(squared_ratios.clip(_MAX_LENGTHSCALE_RATIO**-2, _MAX_LENGTHSCALE_RATIO**2))
        adapted = replace(self, lengthscales=(self.lengthscales * ratios).clip(*_LENGTHSCALE_RANGE))
        adapted_prior = adapted.create_prior()
        old_sums, new_sums = (each.variances.reshape(process_count, -1).sum(axis=1) for each in (prior, adapted_prior))
        adapted_prior.hyperparameters.reshape(process_count, -1)[:, 0] = np.log(old_sums / new_sums)

        output_count = z.shape[1] if self.is_gradient else process_count
        z = z[:: 1 + len(z) * output_count // max(_MAX_TRANSFER_VALUES, 2 * len(weights))]
        jacobians = np.empty((len(z), output_count, len(weights)))
        adapted.write_weight_vjps(weights, z, np.tile(np.eye(output_count), (len(z), 1, 1)), jacobians)
        design = jacobians.reshape(-1, len(weights))
        factor = factorise_precision(design.T @ design, _TRANSFER_VARIANCE / adapted_prior.variances)
        return adapted, cho_solve((factor, True), self.evaluate(weights, z).ravel() @ design), adapted_prior

    def build_amplitudes(self, weights: np.ndarray) -> np.ndarray:
        """The amplitudes (2, G·M, O) of the cosines and the sines in g."""
        process_count, _, feature_count = self.normals.shape
        cosine_weights, sine_weights = weights.reshape(process_count, 2, feature_count).swapaxes(0, 1)
        if self.is_gradient:
            return np.stack([sine_weights.T, -cosine_weights.T]) * self.frequencies[0].T.astype(weights.dtype)
        indicators = np.eye(process_count, dtype=weights.dtype).repeat(feature_count, axis=0)
        return np.stack([cosine_weights, sine_weights]).reshape(2, -1, 1) * indicators

    @cached_property
    def flat_frequencies(self) -> np.ndarray:
        """(I, G·M)."""
        return np.hstack(list(self.frequencies))

    def evaluate(self, weights: np.ndarray, z: np.ndarray) -> np.ndarray:
        (cosines, sines), amplitudes = self.compute_features(z), self.build_amplitudes(weights)
        return cosines @ amplitudes[0] + sines @ amplitudes[1]

    def compute_potential(self, weights: np.ndarray, z: np.ndarray) -> np.ndarray:
        return np.hstack(self.compute_features(z)) @ weights

    def compute_input_jacobians(self, weights: np.ndarray, z: np.ndarray) -> np.ndarray:
        (cosines, sines), amplitudes = self.compute_features(z), self.build_amplitudes(weights)
        products = (amplitudes[..., None] * self.flat_frequencies.T[:, None]).astype(z.dtype)
        flat = products.reshape(*amplitudes.shape[:2], -1)
        return (cosines @ flat[1] - sines @ flat[0]).reshape(len(z), *products.shape[2:])

    def write_weight_vjps(self, weights: np.ndarray, z: np.ndarray, cotangents: np.ndarray, out: np.ndarray) -> None:
        process_count, _, feature_count = self.normals.shape
        cosines, sines = (each.reshape(len(z), 1, process_count, feature_count) for each in self.compute_features(z))
        blocks = out.reshape((*out.shape[:2], process_count, 2, feature_count), copy=False)
        if self.is_gradient:
            projections = np.tensordot(cotangents, self.frequencies[0].astype(z.dtype), 1)[:, :, None]
            blocks[..., 0, :], blocks[..., 1, :] = projections * -sines, projections * cosines
        else:
            blocks[..., 0, :], blocks[..., 1, :] = cotangents[..., None] * cosines, cotangents[..., None] * sines

    def compute_features(self, z: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The cosines and the sines (n, G·M)."""
        phases = z @ self.flat_frequencies.astype(z.dtype)
        return np.cos(phases), np.sin(phases)
