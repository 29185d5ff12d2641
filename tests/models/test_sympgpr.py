"""SympGPR against the exact Gaussian process."""

import numpy as np
import torch
from scipy.stats import multivariate_normal

from ssgp_bench.workflows.model_training import train_model


def test_sympgpr_is_the_exact_gp(make_cell):
    """Against the Hessian of the evaluate_kernel kernel by autograd, and SciPy's Gaussian."""
    data = make_cell(friction=0, trajectories=6, freq=3).get_dataset(0)[0]
    model = train_model(data, "sympgpr")
    learned, x = model.model.arrays, np.array([[0.3, -0.8], [1.0, 0.4]])
    symplectic_matrix, points = (
        torch.tensor([[0.0, 1.0], [-1.0, 0.0]]).double(),
        torch.tensor(np.r_[x, learned["points"]]),
    )

    def compute_gram(scale_factor):
        def evaluate_kernel(a, b):
            return (
                learned["variance"].item()
                * (-((a - b) / (scale_factor * torch.tensor(learned["lengthscales"]))).square().sum() / 2).exp()
            )

        mixed = torch.func.jacfwd(torch.func.grad(evaluate_kernel, 0), 1)
        blocks = torch.vmap(torch.vmap(mixed, (None, 0)), (0, None))(points, points)
        noise = np.r_[np.zeros(4), np.tile(learned["slope_noise"] ** 2, len(points) - 2)]
        return (symplectic_matrix @ blocks @ symplectic_matrix.T).permute(0, 2, 1, 3).reshape(
            2 * len(points), -1
        ).numpy() + np.diag(noise)

    joint, derivatives = compute_gram(1), learned["slopes"].ravel()
    gain = np.linalg.solve(joint[4:, 4:], joint[4:, :4]).T
    conversion = model.units.outward(x), model.units.scale / model.units.time
    np.testing.assert_allclose((model.field(conversion[0]) / conversion[1]).ravel(), gain @ derivatives, atol=1e-7)
    covariance = model.field_covariance(conversion[0])[1] / np.outer(conversion[1], conversion[1])
    np.testing.assert_allclose(covariance, (joint[:4, :4] - gain @ joint[4:, :4])[2:, 2:], atol=1e-7)
    below, at, above = (
        multivariate_normal.logpdf(derivatives, cov=compute_gram(scale_factor)[4:, 4:])
        for scale_factor in (0.8, 1, 1.25)
    )
    assert at > max(below, above)
