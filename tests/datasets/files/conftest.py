import numpy as np
import pandas as pd
import pytest

from ssgp_bench.datasets.files.reader import read_recording


@pytest.fixture
def read_content(tmp_path):
    """A function that writes text or bytes to a file, and reads it as a recording to train on."""

    def read(content, known=None, **columns):
        path = tmp_path / "data.csv"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_recording(path, columns, known).prepare_for_training()

    return read


@pytest.fixture
def oscillation():
    """A noisy damped oscillation: 200 rows of t, q and p at 20 Hz."""
    times, noise = np.arange(200) / 20, np.random.default_rng(0).normal(0, 0.01, (2, 200))
    q, p = np.exp(-0.06 * times) * [np.cos(3 * times), -3 * np.sin(3 * times)] + noise
    return pd.DataFrame({"t": times, "q": q, "p": p}).round(4)
