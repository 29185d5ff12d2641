"""A zero-mean Gaussian prior whose log variances are linear in its hyperparameters, and their evidence updates."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse
from scipy.linalg import lapack
from scipy.sparse.linalg import spsolve

from ssgp_bench.errors import Diverged

_HYPERPRIOR_PRECISION = 0.02  # of each hyperparameter about 0: it keeps those finite that the data do not determine
_MAX_LOG_CHANGE = 1.5  # of a variance in one Newton step, over which the exponential is close to its expansion
_NEWTON_STEP_COUNT = 3
_MIN_LOG_VARIANCE = -40.0


@dataclass(frozen=True, eq=False)
class WeightPrior:
    """θᵢ ~ N(0, exp(offsets + basis @ hyperparameters)ᵢ).

    Indicator columns in `basis` give a variance for each group of weights. Columns of squared frequencies give the
    length scales of a squared-exponential kernel.
    """

    offsets: np.ndarray  # (P,)
    basis: sparse.csr_array  # (P, K)
    hyperparameters: np.ndarray  # (K,)

    @classmethod
    def from_groups(cls, variances: np.ndarray, *groupings: np.ndarray) -> WeightPrior:
        """Initial `variances` (P,), with a free factor for each label ≥ 0 in each of the `groupings` (P,)."""
        indicators = [labels[:, None] == np.unique(labels[labels >= 0]) for labels in groupings]
        basis = np.hstack([np.empty((len(variances), 0)), *indicators])
        return cls(np.log(variances), sparse.csr_array(basis), np.zeros(basis.shape[1]))

    @classmethod
    def concatenate(cls, priors: Sequence[WeightPrior]) -> WeightPrior:
        """The independent `priors` of consecutive blocks of θ."""
        return cls(
            np.concatenate([prior.offsets for prior in priors]),
            sparse.block_diag([prior.basis for prior in priors], format="csr"),
            np.concatenate([prior.hyperparameters for prior in priors]),
        )

    @property
    def variances(self) -> np.ndarray:
        """(P,)."""
        return np.exp(np.maximum(self.offsets + self.basis @ self.hyperparameters, _MIN_LOG_VARIANCE))

    def compute_cost(self, parameters: np.ndarray) -> float:
        """The negative log density of `parameters`, up to a constant."""
        return float((parameters**2 / self.variances).sum()) / 2

    def update_hyperparameters(self, parameters: np.ndarray, determined_fractions: np.ndarray) -> WeightPrior:
        """MacKay's update, generalised: minimise Σ θᵢ²/vᵢ + γᵢ log vᵢ over the hyperparameters of the variances v.

        γᵢ = 1 − Σᵢᵢ/vᵢ are the `determined_fractions`. At a fixed point, the gradient of the evidence is zero.
        """
        prior, ridge, transposed = self, 2 * _HYPERPRIOR_PRECISION, self.basis.T.tocsr()
        for _ in range(_NEWTON_STEP_COUNT if len(self.hyperparameters) else 0):
            squares = parameters**2 / prior.variances
            gradient = transposed @ (squares - determined_fractions) - ridge * prior.hyperparameters
            curvatures = (squares + determined_fractions) / 2
            hessian = (transposed * curvatures) @ self.basis + ridge * sparse.eye_array(len(gradient))
            step = spsolve(hessian.tocsr(), gradient)
            largest_change = np.abs((self.basis @ step) * np.sqrt(curvatures.clip(max=1))).max()
            step *= _MAX_LOG_CHANGE / max(largest_change, np.abs(step).max(), _MAX_LOG_CHANGE)
            prior = replace(prior, hyperparameters=prior.hyperparameters + step)
        return prior


def factorise_precision(gram: np.ndarray, precisions: np.ndarray) -> np.ndarray:
    """The lower Cholesky factor of `gram` + diag(`precisions`), with a jitter for the rounding errors of `gram`."""
    matrix = gram.copy()
    np.fill_diagonal(matrix, gram.diagonal() * (1 + 1e-12) + precisions)
    factor, status = lapack.dpotrf(matrix.T, lower=True, overwrite_a=True)
    if status or not np.isfinite(factor.diagonal()).all():
        raise Diverged("training diverged: the Gauss–Newton matrix is not finite and positive definite")
    return factor


def compute_covariance_factor(gram: np.ndarray, prior: WeightPrior) -> np.ndarray:
    """The upper-triangular F (P, P) for which F Fᵀ is the Laplace covariance of θ."""
    return lapack.dtrtri(factorise_precision(gram, 1 / prior.variances), lower=True, overwrite_c=True)[0].T
