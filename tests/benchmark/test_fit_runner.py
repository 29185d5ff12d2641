from pathlib import Path

import pytest

from ssgp_bench.benchmark.execution.fit_runner import run_fit

MODEL_SOURCE = """
import numpy as np
from ssgp_bench import Model

class Unsaved(Model):
    {default}

    def train(self, data, validation, dissipative, rng):
        self.stiffness = 2.0

    def field(self, x, friction):
        return np.stack([x[:, 1], -self.stiffness * x[:, 0]], axis=1)
"""


def test_time_limit_starts_before_the_data_are_generated(plan_toy_fit, tmp_path, monkeypatch):
    monkeypatch.setenv("SSGP_BENCH_DATA_DIR", str(cache_directory := tmp_path / "cache"))
    cache_states = []
    fit = plan_toy_fit("trajectories=6", "friction=0", "+system.duration=2")
    outcome = run_fit(fit, "fit", on_start=lambda: cache_states.append(cache_directory.exists()))
    assert (outcome.status, cache_states, cache_directory.exists()) == ("ok", [False], True)


@pytest.mark.parametrize(
    ("system", "reason"), [("forced_duffing", "inputs"), ("double_pendulum_angles", "positions alone")]
)
def test_unsupported_cell_is_recorded_as_skipped_and_not_retried(plan_toy_fit, system, reason):
    fit = plan_toy_fit(f"system={system}", "+system.duration=2")
    assert run_fit(fit, "fit", on_start=lambda: None).status == "skipped"
    assert reason in fit.read_stored().row["message"]
    assert fit.get_pending_step() is None


@pytest.mark.parametrize(
    ("name", "default", "cause"),
    [("stale_default", "stiffness = 1.0", "its field differs"), ("missing_attribute", "", "AttributeError")],
)
def test_model_that_changes_on_saving_gets_no_score(build_plans, name, default, cause):
    Path(f"{name}.py").write_text(MODEL_SOURCE.format(default=default))
    Path("conf/model", f"{name}.yaml").write_text(f"{name}: {{_target_: {name}.Unsaved}}")
    (fit,) = build_plans(f"model={name}", "trajectories=6", "freq=3")[0].fits
    outcome = run_fit(fit, "fit", on_start=lambda: None)
    assert (outcome.status, fit.read_stored().row.get("mse")) == ("failed", None)
    assert f"after saving and loading, so it is not ranked: {cause}" in outcome.message
