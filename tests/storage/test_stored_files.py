"""Files written by releases must keep opening. Add a directory for a new version; never rewrite one."""

import json
from pathlib import Path

import numpy as np
import pytest

import ssgp_bench
from ssgp_bench.benchmark.store.manifests import read_manifests
from ssgp_bench.benchmark.store.published_curves import read_curves
from ssgp_bench.benchmark.store.records import Record
from ssgp_bench.datasets import generator
from ssgp_bench.models.fitted_model import FittedModel
from ssgp_bench.storage.serialization import Format

V1 = Path(__file__).parent / "v1"
EXPECTED = json.loads((V1 / "expected.json").read_text())
V2 = V1.with_name("v2")
V2_EXPECTED = json.loads((V2 / "expected.json").read_text())


@pytest.mark.parametrize("name", sorted(EXPECTED.keys() - {"constrained"}))
def test_saved_model_predicts_the_same(name):
    model = ssgp_bench.load(V1 / "models" / f"{name}.npz")
    np.testing.assert_allclose(model.predict([1.0, 0.5], [0, 1])[-1], EXPECTED[name]["end"], atol=1e-6)
    if "covariance" in EXPECTED[name]:
        np.testing.assert_allclose(model.field_covariance([1.0, 0.5]).ravel(), EXPECTED[name]["covariance"], rtol=1e-5)


@pytest.mark.parametrize("name", sorted(V2_EXPECTED))
def test_saved_model_of_version_2_predicts_the_same(name):
    model, expected = ssgp_bench.load(V2 / f"{name}.npz"), V2_EXPECTED[name]
    end = model.predict(expected["start"], [0, 1])[-1]
    np.testing.assert_allclose(end, expected["end"], rtol=1e-4, atol=1e-4)
    np.testing.assert_allclose(model.observe(end), np.array(expected["measured"], float), rtol=1e-4, atol=1e-4)


def test_constrained_gp_predicts_the_same():
    mean = ssgp_bench.ConstrainedGP.load(V1 / "constrained.npz").mean([0.5])
    np.testing.assert_allclose(np.ravel(mean), EXPECTED["constrained"]["mean"], rtol=1e-6)


def test_stored_results_open_completely():
    (path,) = (V1 / "outputs" / "records").glob("*.npz")
    record = Record.read(path, curves=True, model=True)
    for table in ssgp_bench.load_results(V1 / "outputs"), ssgp_bench.load_published(V1 / "published"):
        assert table.mse.tolist() == [pytest.approx(0.0144728499)]
    assert FittedModel.unpack(record.model_header, record.model_arrays).friction == pytest.approx(0.04706902)
    assert record.curves["cumulative_energy_error"][-1] == pytest.approx(14.93146)
    (curves,) = read_curves(V1 / "published", record.row).values()
    assert curves["cumulative_energy_error"][-1] == pytest.approx(14.93146, rel=1e-3)
    assert [row["key"] for plan in read_manifests(V1 / "outputs") for row in plan.rows] == [path.stem]
    assert generator.FORMAT.read(V1 / "dataset.npz")[1]["states"].shape == (6, 31, 2)


@pytest.mark.parametrize(
    ("write", "message"),
    [
        (lambda path: Format("model", 99).write(path, {}, {}), "upgrade ssgp-bench"),
        (lambda path: Format("record", 1).write(path, {}, {}), "holds a record"),
        (lambda path: Format("model", 1).write(path, {}, {}), "damaged"),
        (lambda path: path.write_bytes((V1 / "models" / "hnn.npz").read_bytes()[:900]), "damaged"),
        (lambda path: np.savez(path, __header__=np.array([{}])), "not an ssgp-bench model"),
        (lambda path: None, "cannot read"),
    ],
)
def test_other_files_are_refused_with_the_reason(tmp_path, write, message):
    write(tmp_path / "model.npz")
    with pytest.raises(ssgp_bench.InputError, match=message):
        ssgp_bench.load(tmp_path / "model.npz")
