import csv
import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from fixtures.records import build_records, write_records

from ssgp_bench.benchmark.store import published
from ssgp_bench.benchmark.store.published_curves import read_curves
from ssgp_bench.benchmark.store.results import RecordIndex, load_results
from ssgp_bench.errors import InputError

RUN = {"command": "ssgp-bench -m freq=3,5", "commit": "abc", "versions": {"numpy": "2"}, "hardware": "a CPU"}


@pytest.fixture
def publish(tmp_path):
    def export_records(records, output="out", directory="results"):
        output_dir = write_records(records, tmp_path / output)
        return published.export_results(RecordIndex(output_dir).read(), output_dir, tmp_path / directory)

    return export_records


def read_files(directory):
    return {path.relative_to(directory): path.read_bytes() for path in directory.rglob("*.*")}


def test_the_table_reads_back_exactly(publish, tmp_path):
    records = build_records(
        {"ssgp": [0.1 / 3, "diverged"], "=mine": [1e-300, "failed"]}, noise=0.1**0.5, data_hash="0012e4"
    )
    records += build_records(
        {"NA": [0.2]}, protocol="holdout", system='-a,"b"/../é.csv', friction=None, noise=None, freq=None
    )
    records[1].row["message"] = "@line one\nline two"
    publish(records)
    loaded, own = published.load_published(tmp_path / "results"), load_results(tmp_path / "out")
    by_key = [frame.sort_values("key", ignore_index=True) for frame in (loaded, own)]
    pd.testing.assert_frame_equal(*by_key, check_exact=True)
    with (tmp_path / "results" / "results.csv").open(newline="", encoding="utf-8") as file:
        assert not [cell for row in csv.reader(file) for cell in row if cell.startswith(tuple("=+-@"))]
    assert len(list((tmp_path / "results" / "curves").iterdir())) == 2


def test_each_fit_keeps_its_provenance(publish, tmp_path):
    publish(build_records({"ssgp": [0.1]}, details=RUN | {"settings": {"epochs": 7}}), "first")
    publish(build_records({"hnn": [0.1]}, details=RUN | {"commit": "def"}), "second")
    details = {record.row["model"]: record.details for record in published.read_records(tmp_path / "results")}
    assert details["ssgp"].items() >= (RUN | {"settings": {"epochs": 7}}).items()
    assert details["hnn"]["commit"] == "def"
    assert details["hnn"]["traits"]["conservation"]


def test_curves_keep_what_the_figures_need(publish, tmp_path):
    (first, second), [other] = build_records({"ssgp": [0.1, 0.2]}), build_records({"ssgp": [0.3]}, freq=3.0)
    publish([first, second, other])
    curves = read_curves(tmp_path / "results", first.row)
    for name in "prediction", "dissipative_part", "band_high":
        np.testing.assert_array_equal(curves[first.row["key"]][name], first.curves[name][:1])
    downsampled = curves[second.row["key"]]
    assert "prediction" not in downsampled
    np.testing.assert_array_equal(downsampled["cumulative_energy_error"], second.curves["cumulative_energy_error"][::5])
    other_curves = read_curves(tmp_path / "results", other.row)[other.row["key"]]
    assert "prediction" in other_curves
    assert "band_high" not in other_curves


def test_slices_in_any_order_give_the_bytes_of_one_export(publish, tmp_path):
    slices = [
        build_records({"ssgp": [0.1, 0.2]}),
        build_records({"hnn": [1.0, 2.0]}),
        build_records({"ssgp": [0.3]}, freq=3.0),
    ]
    publish([record for records in slices for record in records], "all", "whole")
    for index in 2, 1, 0, 1:
        counts = publish(slices[index], f"slice{index}", "merged")
    assert counts == published.ExportCounts(added=0, replaced=0, superseded=0, total=5)
    assert read_files(tmp_path / "merged") == read_files(tmp_path / "whole")


def test_new_settings_replace_the_published_version_of_a_model(publish, tmp_path):
    publish(build_records({"ssgp": [0.1, 0.1], "hnn": [1.0]}, details={"finished": 1}))
    counts = publish(build_records({"ssgp": [0.5]}, settings_hash="newer", details={"finished": 2}))
    assert counts == published.ExportCounts(added=1, replaced=2, superseded=2, total=2)
    assert list(published.load_published(tmp_path / "results")["mse"]) == [1.0, 0.5]


def test_a_failure_never_replaces_a_result_but_is_replaced_by_one(publish, tmp_path):
    publish(build_records({"ssgp": [0.1, "timeout"]}), "first")
    publish(build_records({"ssgp": ["failed", 0.2]}), "second")
    publish(build_records({"ssgp": ["failed"]}, settings_hash="broken"), "third")
    assert list(published.load_published(tmp_path / "results")["mse"]) == [0.1, 0.2]


def test_own_fits_win_over_the_same_published_ones(publish, tmp_path):
    publish(build_records({"ssgp": [0.1, 0.2], "hnn": [1.0]}))
    merged = published.merge_with_published(
        build_records({"ssgp": [0.7], "mine": [0.3]}), published.read_records(tmp_path / "results")
    )
    actual = {(record.row["model"], record.row["mse"], "published" in record.details) for record in merged}
    assert actual == {("ssgp", 0.7, False), ("mine", 0.3, False), ("ssgp", 0.2, True), ("hnn", 1.0, True)}


def test_another_table_is_never_overwritten(publish, tmp_path):
    (tmp_path / "results").mkdir()
    (tmp_path / "results" / "results.csv").write_text("mine")
    with pytest.raises(InputError, match="not an export"):
        publish(build_records({"ssgp": [0.1]}))
    assert (tmp_path / "results" / "results.csv").read_text() == "mine"
    with pytest.raises(InputError, match="another directory"):
        publish(build_records({"ssgp": [0.1]}), "out", "out")


def test_damaged_and_newer_exports_are_refused(publish, tmp_path):
    publish(build_records({"ssgp": [0.1]}))
    directory = tmp_path / "results"
    table = (directory / "results.csv").read_text()
    for damaged in table.replace("0.05", "many"), table[:-60]:
        (directory / "results.csv").write_text(damaged)
        with pytest.raises(InputError, match="damaged"):
            published.load_published(directory)
    (directory / "provenance.json").write_text(json.dumps({"format": "published results", "format_version": 99}))
    with pytest.raises(InputError, match="upgrade"):
        published.load_published(directory)


@pytest.mark.parametrize(
    ("name", "edit"),
    [
        ("results.csv", lambda text: text.replace("\n", ",my note\n")),
        ("provenance.json", lambda text: text.replace('"runs"', '"funding": "a grant", "runs"')),
        ("provenance.json", lambda text: text.replace('"model"', '"comment": "slow", "model"')),
    ],
)
def test_export_that_would_lose_an_addition_is_refused(publish, tmp_path, name, edit):
    publish(build_records({"ssgp": [0.1]}))
    (path := tmp_path / "results" / name).write_text(edit(path.read_text()))
    expected = read_files(tmp_path / "results")
    with pytest.raises(InputError, match=f"{name} is not an unmodified export"):
        publish(build_records({"hnn": [0.1]}))
    assert read_files(tmp_path / "results") == expected


@pytest.mark.parametrize("content", ["not JSON", "[]", '{"instrument": "encoder"}'])
def test_foreign_provenance_file_is_preserved(publish, tmp_path, content):
    (path := tmp_path / "results" / "provenance.json").parent.mkdir()
    path.write_text(content)
    with pytest.raises(InputError, match="would replace it"):
        publish(build_records({"ssgp": [0.1]}))
    assert path.read_text() == content


def test_new_rows_and_columns_merge_into_an_export_of_release_0_1(publish, tmp_path):
    directory = shutil.copytree(Path(__file__).parents[2] / "storage" / "v1" / "published", tmp_path / "results")
    (expected,) = published.read_records(directory)
    (expected_curves,) = read_curves(directory, expected.row).values()
    cell = {name: expected.row[name] for name in published.CELL_COLUMNS}
    records = build_records({"mine": [0.1]}, normalised_rmse=0.5, details={"settings": {"window": np.inf}}, **cell)
    records += build_records(
        {"hnn": ["skipped"]}, message="cannot take inputs", details={"state_names": ["q", "v"], "duration": 3.0}
    )
    assert publish(records) == published.ExportCounts(added=2, replaced=0, superseded=0, total=3)
    merged = {record.row["model"]: record for record in published.read_records(directory)}
    assert merged[expected.row["model"]].row == expected.row
    np.testing.assert_equal(read_curves(directory, cell)[expected.row["key"]], expected_curves)
    assert merged["mine"].row["normalised_rmse"] == 0.5
    assert (merged["hnn"].row["status"], merged["hnn"].details["state_names"]) == ("skipped", ["q", "v"])
    assert merged["hnn"].details["duration"] == 3
    json.loads((directory / "provenance.json").read_text(), parse_constant=pytest.fail)
