"""The experiments and results of Tanaka, Iwata and Ueda (NeurIPS 2022), for comparison with ours."""

import math
from collections.abc import Mapping
from typing import Any

SYSTEMS = ("pendulum", "duffing")
PROTOCOLS = ("released", "printed")
MODELS = ("ssgp", "rff", "sympgpr", "dsymoden", "symoden", "node", "dhnn", "hnn")
FRICTION = 0.05
GRID = {"friction": (0.0, FRICTION), "trajectories": (10, 15, 20, 30, 50), "freq": (3.0, 5.0, 10.0)}
DEFAULT_CELL = {"friction": FRICTION, "trajectories": 20, "freq": 5.0}

# Table 1
TRAITS = {
    "conservation": "Energy conservation",
    "dissipation": "Energy dissipation",
    "ode_solver": "Learns through an ODE solver",
    "uncertainty": "Uncertainty",
}
# Table 2: the squared error of the friction, averaged over the dissipative cells
FRICTION_MSE = {
    "pendulum": {"ssgp": 0.519e-3, "dsymoden": 1.010e-3, "dhnn": 2.486e-3},
    "duffing": {"ssgp": 0.506e-3, "dsymoden": 0.630e-3, "dhnn": 2.861e-3},
}


def get_distance_from_default_cell(row: Mapping[str, Any]) -> tuple[float, ...]:
    """A sort key for cells. Those with friction come first, since only they have data for every figure."""
    friction = row["friction"] or 0.0
    log_distance = sum(abs(math.log(row[name] / DEFAULT_CELL[name])) for name in ("trajectories", "freq") if row[name])
    return friction == 0, log_distance, abs(friction - FRICTION), row["seed"], bool(row["system_overrides"])
