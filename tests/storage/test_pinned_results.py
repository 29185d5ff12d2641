"""Record keys and seeded fits. A changed key refits stored results and orphans their published rows."""

import json
from pathlib import Path

import numpy as np
import pytest

import ssgp_bench
from ssgp_bench.benchmark.planner import make_plans
from ssgp_bench.benchmark.settings import BenchmarkSettings
from ssgp_bench.configuration.composition import Command

REPOSITORY = Path(__file__).parents[2]
PINNED = json.loads(Path(__file__).with_name("pinned_results.json").read_text())


@pytest.mark.parametrize(("overrides", "expected_keys"), PINNED["keys"].items())
def test_record_keys_are_stable(overrides, expected_keys, monkeypatch):
    monkeypatch.chdir(REPOSITORY)
    (plan,) = make_plans(Command("benchmark", BenchmarkSettings, [*overrides.split(), "resamplings=1", "dry_run=true"]))
    assert {fit.row["model"]: fit.key for fit in plan.fits} == expected_keys


@pytest.mark.parametrize("name", PINNED["fits"])
def test_seeded_fit_is_stable(name):
    pinned = PINNED["fits"][name]
    model = ssgp_bench.fit(
        REPOSITORY / "data/examples/swing.csv", name, seed=1, diagnostics=False, **pinned["settings"]
    )
    # Training is in float32, whose rounding depends on the processor's vector width.
    np.testing.assert_allclose(model.field([[0.5, -1.0], [-1.0, 0.5]]), pinned["field"], rtol=1e-3, atol=1e-3)
