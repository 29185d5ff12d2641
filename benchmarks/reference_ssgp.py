"""SSGP in plain PyTorch and torchdiffeq: the reference that the speed of `ssgp` is measured against.

`python benchmarks/reference_ssgp.py [EPOCHS]` trains on the default cell, and prints the CPU time and the validation
error. An epoch is one Adam step on the ELBO of a random 1 s window of each trajectory, through dopri5 at 1e-8.
"""

import sys
import time
from dataclasses import dataclass

import numpy as np
import torch
from common import make_cell
from torch import nn
from torch.distributions import MultivariateNormal, Normal, kl_divergence
from torchdiffeq import odeint

SPECTRAL_POINT_COUNT = 250
PAPER_EPOCH_COUNT = 10_000
WEIGHT_DRAW_COUNT = 100  # the paper's L
TOLERANCE = 1e-8
SEED = 200


class ReferenceSSGP(nn.Module):
    """H(x) = Σ aₘ cos(sₘ·x) + bₘ sin(sₘ·x) in one degree of freedom, with a Gaussian posterior over (a, b)."""

    def __init__(self):
        super().__init__()
        self.register_buffer("unit_frequencies", torch.randn(SPECTRAL_POINT_COUNT, 2))
        self.weight_mean = nn.Parameter(torch.zeros(2, SPECTRAL_POINT_COUNT))
        self.weight_factor = nn.Parameter(0.01 * torch.eye(SPECTRAL_POINT_COUNT))
        self.log_lengthscale = nn.Parameter(torch.full((2,), 1.5).log())
        self.friction = nn.Parameter(torch.tensor(0.05))
        self.log_stds = nn.Parameter(torch.tensor([1.0, 0.1, 0.1]).log())  # of H, the noise and the initial states

    def make_field(self, weights):
        """(S − R)∇H for `weights` (2, M), as a function of t and states (B, 2)."""
        frequencies = self.unit_frequencies / self.log_lengthscale.exp()
        directions = torch.stack([frequencies[:, 1], -frequencies[:, 0] - self.friction * frequencies[:, 1]], dim=1)
        cosine_weights, sine_weights = weights

        def compute_field(_, x):
            phases = x @ frequencies.T
            return (sine_weights * phases.cos() - cosine_weights * phases.sin()) @ directions

        return compute_field

    def integrate_field(self, weights, initial_states, times):
        return odeint(self.make_field(weights), initial_states, times, rtol=TOLERANCE, atol=TOLERANCE)

    def compute_loss(self, windows, times):
        """The negative ELBO of `windows` (T, B, 2)."""
        signal_std, noise_std, initial_std = self.log_stds.exp()
        factor = self.weight_factor.tril()
        posterior = MultivariateNormal(self.weight_mean, scale_tril=factor * factor.diag().sign(), validate_args=False)
        weights = self.weight_mean + torch.randn(WEIGHT_DRAW_COUNT, *self.weight_mean.shape).mean(0) @ factor.T
        prior = Normal(0, signal_std / SPECTRAL_POINT_COUNT**0.5)
        # E[log prior] under the posterior is its value at the mean, less a trace term for each of the two blocks.
        expected_log_prior = prior.log_prob(self.weight_mean).sum() - factor.square().sum() / prior.variance
        initial_posterior = Normal(windows[0], initial_std)
        paths = self.integrate_field(weights, initial_posterior.rsample(), times)
        log_likelihood = Normal(paths, noise_std).log_prob(windows).sum()
        initial_divergence = kl_divergence(initial_posterior, Normal(0.0, 1.0)).sum()
        return initial_divergence - log_likelihood - expected_log_prior - posterior.entropy().sum()

    @torch.no_grad()
    def initialise_weights(self, states, derivatives):
        """Ridge regression on finite differences, so that a short run has the solver cost of a trained field."""
        basis = torch.eye(2 * SPECTRAL_POINT_COUNT).reshape(-1, *self.weight_mean.shape)
        design = torch.stack([self.make_field(weights)(0, states).flatten() for weights in basis], dim=1)
        gram = design.T @ design + SPECTRAL_POINT_COUNT * torch.eye(len(basis))
        self.weight_mean.copy_(torch.linalg.solve(gram, design.T @ derivatives.flatten()).reshape(2, -1))


@dataclass(frozen=True)
class ReferenceRun:
    step_seconds: float  # CPU time of one Adam step
    validation_seconds: float  # and of one validation rollout
    validation_errors: list[float]

    def extrapolate_seconds(self, validation_interval):
        """The CPU time of the paper's 10,000 epochs, with a validation every `validation_interval` epochs."""
        return PAPER_EPOCH_COUNT * (self.step_seconds + self.validation_seconds / validation_interval)


def train_reference(epoch_count=20):
    """Train on one thread in double precision, validating after every epoch."""
    torch.set_num_threads(1)
    torch.set_default_dtype(torch.float64)
    torch.manual_seed(SEED)
    cell = make_cell(seed=SEED)
    train_data, validation_data = cell.get_dataset(0)
    train, validation = (torch.tensor(np.stack([x for _, x in data], axis=1)) for data in (train_data, validation_data))
    times, window_rows = torch.tensor(train_data.times[: len(train)]), torch.arange(round(cell.freq) + 1)
    model = ReferenceSSGP()
    model.initialise_weights(*map(torch.tensor, train_data.finite_differences()))
    optimiser = torch.optim.Adam(model.parameters(), lr=1e-3)
    timestamps, errors = [], []
    for _ in range(1 + epoch_count):
        start_time = time.process_time()
        first_rows = torch.randint(len(times) - len(window_rows) + 1, (len(train_data),))
        windows = train[first_rows + window_rows[:, None], torch.arange(len(train_data))]
        optimiser.zero_grad()
        model.compute_loss(windows, times[window_rows]).backward()
        optimiser.step()
        step_end_time = time.process_time()
        with torch.no_grad():
            predicted = model.integrate_field(model.weight_mean, validation[0], times)
        errors.append((predicted - validation).square().sum(-1).mean().item())
        timestamps.append([start_time, step_end_time, time.process_time()])
    return ReferenceRun(*np.diff(timestamps[1:]).mean(axis=0), errors)  # the first epoch is a warm-up


if __name__ == "__main__":
    run = train_reference(*map(int, sys.argv[1:]))
    print(f"Validation MSE: {run.validation_errors[0]:.3g} at first, {min(run.validation_errors):.3g} at best")
    print(f"CPU ms: {1000 * run.step_seconds:.1f} for a step, {1000 * run.validation_seconds:.1f} for a validation")
    print(f"CPU s for {PAPER_EPOCH_COUNT:,} epochs: {run.extrapolate_seconds(1):.0f}")
