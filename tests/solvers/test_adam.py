"""The compiled Adam against torch's."""

import numpy as np
import torch

from ssgp_bench.solvers.adam import VALUE, allocate_adam_state, apply_adam_step


def test_adam_matches_torch():
    rng, state = np.random.default_rng(0), allocate_adam_state(32, np.float32)
    leaf = torch.zeros(32, requires_grad=True)
    optimiser = torch.optim.Adam([leaf], 0.01)
    for step in range(1, 30):
        gradient = (rng.normal(size=32) * np.logspace(-9, 2, 32)).astype(np.float32)
        leaf.grad = torch.tensor(gradient)
        optimiser.step()
        apply_adam_step(state, gradient, 0.01, step)
        assert not gradient.any()
    np.testing.assert_allclose(state[VALUE], leaf.detach().numpy(), rtol=0, atol=1e-6)
