"""Time `TorchModel` on each device, for a small and a large module: python benchmarks/torch_device.py cpu cuda"""

import sys
import time

import numpy as np
from torch import nn

from ssgp_bench.datasets.trajectories import Trajectories
from ssgp_bench.models.torch_modules.torch_model import TorchModel
from ssgp_bench.solvers.integrators.dopri5 import integrate_adaptive
from ssgp_bench.workflows.model_training import train_model

CASES = [
    {"width": 32, "training": "gauss_newton"},
    {"width": 32, "training": "adam", "epochs": 200},
    {"width": 1024, "training": "adam", "epochs": 200, "learning_rate": 1e-3},
]


class EnergyNetwork(TorchModel):
    form = "energy"

    def build_module(self, dof_count):
        width = self.settings["width"]
        layers = nn.Linear(2 * dof_count, width), nn.SiLU(), nn.Linear(width, width), nn.SiLU(), nn.Linear(width, 1)
        return nn.Sequential(*layers)


def evaluate_pendulum(x):
    return np.column_stack([2 * x[:, 1], -3 * np.sin(x[:, 0]) - 0.1 * x[:, 1]])


def main(devices):
    rng, times = np.random.default_rng(100), np.linspace(0, 10, 51)
    paths = integrate_adaptive(evaluate_pendulum, rng.uniform(-1.5, 1.5, (20, 2)), times)
    data = Trajectories.join((times, path + rng.normal(0, 0.1, path.shape)) for path in paths)
    states = paths.reshape(-1, 2)
    print("| Settings | Device | Wall s | Relative error of the field |\n|---|---|---|---|")
    for settings in CASES:
        for device in devices:
            train_model(data, EnergyNetwork, device=device, **settings | {"steps": 1, "epochs": 1})  # compile and load
            start = time.perf_counter()
            model = train_model(data, EnergyNetwork, device=device, **settings)
            seconds, expected = time.perf_counter() - start, evaluate_pendulum(states)
            error = np.linalg.norm(model.field(states) - expected) / np.linalg.norm(expected)
            print(f"| {settings} | {device} | {seconds:.1f} | {error:.4f} |", flush=True)


if __name__ == "__main__":
    main(sys.argv[1:] or ["cpu"])
