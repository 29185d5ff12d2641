"""The weak form's quadrature, against PySINDy's."""

import numpy as np
import pytest

from ssgp_bench.training.weak_form import compute_weights


@pytest.mark.filterwarnings("ignore::SyntaxWarning")
def test_weights_match_those_of_pysindy_on_irregular_times():
    pysindy = pytest.importorskip("pysindy")
    rng = np.random.default_rng(0)
    times, values = np.cumsum(rng.uniform(0.05, 0.2, 60)), rng.normal(size=(60, 2))
    library = pysindy.WeakPDELibrary(pysindy.IdentityLibrary(), spatiotemporal_grid=times, H_xt=0.6, K=8)
    windows = np.array([[min(rows), max(rows) + 1] for rows in (np.asarray(each[0]) for each in library.inds_k)])
    weights, derivative_weights = compute_weights(times, windows)
    np.testing.assert_allclose(weights @ values, np.asarray(library.fit_transform(values)), atol=1e-10)
    np.testing.assert_allclose(
        derivative_weights @ values, np.asarray(library.convert_u_dot_integral(values)), atol=1e-10
    )
