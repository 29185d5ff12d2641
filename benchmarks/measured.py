"""Forecast errors on measured recordings: `python benchmarks/measured.py DIRECTORY [NAME ...]`.

docs/measured.md gives the files' sources and the splits.
"""

import sys
import time
from pathlib import Path

import numpy as np
from common import print_header, print_row

import ssgp_bench

WARMUP_SECONDS, WARMUP_ROWS = 0.5, 50
SILVERBOX_TRAINING = slice(40650, 105712)
SILVERBOX_TESTS = {
    "multisine": slice(105712, 127400),
    "arrow": slice(100, 40575),
    "no extrapolation": slice(100, 32100),
}


def fit_timed(data):
    start_time = time.process_time()
    return ssgp_bench.fit(data, diagnostics=False), f"{time.process_time() - start_time:.1f}"


def compute_errors(model, data, warmup_count):
    """The positions' errors in a free run of one trajectory, after the rows that fix its initial state."""
    known_inputs = None if data.inputs is None else data.inputs[:warmup_count]
    start = model.estimate_state(data.times[:warmup_count], data.states[:warmup_count], u=known_inputs)
    return (model.predict(start, data.times, u=data.inputs) - data.states)[warmup_count:, data.space.positions]


def score_pendulum(path):
    data = ssgp_bench.read_trajectories(path, columns={"p": None, "v": None})
    indices = np.arange(len(data))
    is_held_out = indices % 2 == 1 if data.space.dof_count == 1 else indices % 5 == 2
    model, seconds = fit_timed(data.select(~is_held_out))
    errors = [
        compute_errors(model, piece, np.searchsorted(piece.times - piece.times[0], WARMUP_SECONDS - 1e-9))
        for piece in map(data.select, indices[is_held_out].tolist())
    ]
    print_row(path.stem, f"{np.sqrt(np.square(np.concatenate(errors)).mean()):.2g} rad", seconds)
    return model


def score_silverbox(path):
    data = ssgp_bench.read_trajectories(path, columns={"q": "V2", "u": "V1", "sampling_rate": 610.35})

    def select_rows(rows):
        return data.take_rows(rows, np.array([0, rows.stop - rows.start]), np.zeros(1, int))

    model, seconds = fit_timed(select_rows(SILVERBOX_TRAINING))
    for name, rows in SILVERBOX_TESTS.items():
        errors = compute_errors(model, select_rows(rows), WARMUP_ROWS)
        print_row(f"silverbox, {name}", f"{1e3 * np.sqrt(np.square(errors).mean()):.3f} mV", seconds)
    return model


def main(directory, *names):
    print_header("Recording", "RMSE", "CPU s to fit")
    models = {}
    for name in names or ("real_pendulum", "real_double_pendulum", "real_triple_pendulum", "silverbox"):
        if name == "silverbox":
            models[name] = score_silverbox(Path(directory, "silverbox.mat"))
        else:
            models[name] = score_pendulum(Path(directory, f"{name}.csv"))
    for name, model in models.items():
        print(f"\n{name}\n{model.get_equations()}")


if __name__ == "__main__":
    main(*sys.argv[1:])
