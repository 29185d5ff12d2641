import shutil
from pathlib import Path

import pytest
from fixtures.records import build_records, write_records

from ssgp_bench.benchmark.store import records as records_module
from ssgp_bench.benchmark.store.records import get_record_path, omit_default_columns
from ssgp_bench.benchmark.store.results import RecordIndex, format_csv, write_results

V1 = Path(__file__).parents[2] / "storage" / "v1"


@pytest.fixture
def release_0_1_directory(tmp_path):
    """An output directory without checksums, whose table has the columns of release 0.1."""
    directory = shutil.copytree(V1 / "outputs", tmp_path / "outputs")
    header = (V1 / "published" / "results.csv").read_text().partition("\n")[0].split(",")[:-1]
    (record,) = RecordIndex(directory).read()
    (directory / "results.csv").write_text(format_csv([header, map(record.row.get, header)]))
    return directory


@pytest.mark.parametrize("is_record_deleted", [False, True])
def test_table_of_release_0_1_is_updated_in_place(release_0_1_directory, is_record_deleted):
    directory = release_0_1_directory
    if is_record_deleted:
        next(directory.glob("records/*.npz")).unlink()
    write_results(index := RecordIndex(write_records(build_records({"mine": [0.1]}), directory)))
    assert (index.results_path, index.notes) == (directory / "results.csv", [])
    assert len(index.results_path.read_text().splitlines()) == 3 - is_record_deleted


@pytest.mark.parametrize("has_checksum", [False, True])
@pytest.mark.parametrize(
    "edit",
    [
        lambda text: "t,q\n0,1\n",
        lambda text: text.replace("\n", ",note\n"),
        lambda text: text.replace("pendulum", "my pendulum"),
        lambda text: (V1 / "published" / "results.csv").read_text(),
    ],
    ids=["recording", "added column", "edited value", "export"],
)
def test_foreign_or_modified_table_is_preserved(release_0_1_directory, edit, has_checksum):
    index, path = RecordIndex(release_0_1_directory), release_0_1_directory / "results.csv"
    if has_checksum:
        write_results(index)
    path.write_text(expected := edit(path.read_text()))
    for _ in range(2):
        (record,) = write_results(index)
        assert (path.read_text(), index.results_path.name) == (expected, "results.ssgp-bench.csv")
        assert record.row["key"] in index.results_path.read_text()
        assert "preserved" in index.notes[0]
    path.unlink()
    write_results(index)
    assert list(release_0_1_directory.glob("*.csv")) == [path]


def test_new_cell_column_at_its_default_changes_no_hash(tmp_path, monkeypatch):
    (record,) = build_records({"ssgp": [0.1]})
    write_records([record], tmp_path)
    monkeypatch.setitem(records_module.CELL_COLUMN_DEFAULTS, "dropout", 0.0)
    assert records_module.Record.read(get_record_path(tmp_path, record.row["key"])).row["dropout"] == 0.0
    assert omit_default_columns({"seed": 0, "dropout": 0.0}) == {"seed": 0}
    assert omit_default_columns({"dropout": 0.1}) == {"dropout": 0.1}
