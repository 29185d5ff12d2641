"""The exact kernel of the field (eq. 4) beside its approximation by symplectic random features (eq. 10).

It uses NumPy alone, since importing torch and Numba would take a quarter of a report's time. The tests compare both
matrices with those of the models.
"""

import numpy as np
lazy from matplotlib.figure import Figure

from ssgp_bench.dynamics.state_space import compute_damped_flow
from ssgp_bench.reporting.analysis.paper_results import FRICTION
from ssgp_bench.reporting.figures.style import apply_style, create_panels, get_colour, set_log_axis

STATE_COUNT = 30
DRAW_COUNT = 10
_SPECTRAL_POINT_COUNTS = (5, 10, 25, 50, 100, 250, 500, 1000)
_DISPLAYED_COUNTS = (10, 100, 500)


def compute_exact_gram(states: np.ndarray, friction: float) -> np.ndarray:
    """Eq. 4 at `states` (B, 2) for unit length scales and variance. Shape (2B, 2B): all q̇, then all ṗ."""
    flow = compute_damped_flow(np.eye(2), np.array([friction]))
    differences = states[:, None] - states
    hessians = np.eye(2) - differences[..., :, None] * differences[..., None, :]
    blocks = flow.T @ hessians @ flow * np.exp(-np.square(differences).sum(axis=-1) / 2)[..., None, None]
    return blocks.transpose(2, 0, 3, 1).reshape(states.size, states.size)


def compute_feature_gram(states: np.ndarray, friction: float, frequencies: np.ndarray) -> np.ndarray:
    """Eq. 10 for spectral points `frequencies` (2, M), in the layout of `compute_exact_gram`."""
    directions = compute_damped_flow(frequencies.T, np.array([friction])).T
    features = (directions[:, None] * np.exp(1j * states @ frequencies)).reshape(states.size, -1)
    return (features @ features.conj().T).real / frequencies.shape[1]


@apply_style()
def draw_gram_matrices() -> Figure:
    """The matrices on a spiral of states, and the approximation error against the number of spectral points."""
    angles = np.linspace(0, 3 * np.pi, STATE_COUNT)
    states = np.linspace(2, 1, STATE_COUNT)[:, None] * np.stack([np.sin(angles), np.cos(angles)], axis=1)
    exact, rng = compute_exact_gram(states, FRICTION), np.random.default_rng(0)
    draws = {
        count: [compute_feature_gram(states, FRICTION, rng.standard_normal((2, count))) for _ in range(DRAW_COUNT)]
        for count in _SPECTRAL_POINT_COUNTS
    }
    errors = np.linalg.norm(list(draws.values()) - exact, axis=(2, 3)).mean(axis=1) / np.linalg.norm(exact)

    title = f"Prior covariance of the field, friction {FRICTION:g}; it involves no data, and holds under any protocol"
    figure, axes = create_panels(1, 5, title, height=1.12, gap=(0.08, 0), left=0.25, right=1.03, top=0.2)
    *matrix_axes, error_axes = axes[0]
    matrices = {"exact": exact} | {f"M = {count}": draws[count][0] for count in _DISPLAYED_COUNTS}
    limit, block_centres = 1.2 * np.abs(exact).max(), [STATE_COUNT / 2, 3 * STATE_COUNT / 2]
    for panel, (name, matrix) in zip(matrix_axes, matrices.items(), strict=True):
        image = panel.imshow(matrix, cmap="RdBu_r", vmin=-limit, vmax=limit, interpolation="none")
        panel.set_xticks(block_centres, ["dq/dt", "dp/dt"])
        panel.set_yticks(block_centres, ["dq/dt", "dp/dt"], rotation=90, va="center")
        panel.yaxis.set_visible(matrix is exact)
        panel.tick_params(length=0)
        panel.spines[:].set_visible(True)
        panel.set_title(name)
    position = error_axes.get_position()
    figure.colorbar(image, figure.add_axes((position.x0, position.y0, 0.008, position.height)), ticks=[-1, 0, 1])
    error_axes.set_position((position.x0 + 0.125, position.y0, position.width, position.height))

    counts = np.array(_SPECTRAL_POINT_COUNTS)
    error_axes.plot(counts, errors[-1] * np.sqrt(counts[-1] / counts), color="#999999", linewidth=0.7, label="∝ 1/√M")
    error_axes.plot(counts, errors, "s", color=get_colour("ssgp"), markersize=3)
    set_log_axis(error_axes, errors)
    set_log_axis(error_axes, counts, "x")
    error_axes.set(xlabel="spectral points M", ylabel="relative error")
    error_axes.legend(fontsize=6.5, handlelength=1.2, borderaxespad=0)
    return figure
