from pathlib import Path

import pytest

from ssgp_bench.cli.run_directory import create_run_directory, publish_latest
from ssgp_bench.storage.ownership import OwnedFiles


def write_file(directory, content, purpose="output", inputs=()):
    with OwnedFiles(directory, purpose, inputs) as files:
        return files.write("table.csv", content).name


def test_only_unmodified_files_of_the_same_purpose_are_replaced(tmp_path):
    assert [write_file(tmp_path, b"1"), write_file(tmp_path, b"2")] == ["table.csv"] * 2
    assert write_file(tmp_path, b"3", inputs=[tmp_path / "table.csv"]) == "table.ssgp-bench.csv"
    assert write_file(tmp_path, b"4", "report") == "table.ssgp-bench-2.csv"
    assert (tmp_path / "table.csv").read_bytes() == b"2"
    (tmp_path / "table.csv").write_bytes(b"edited")
    assert write_file(tmp_path, b"5") == "table.ssgp-bench.csv"
    with OwnedFiles(tmp_path, "output") as files:
        files.remove(files.list_names())
    assert sorted(path.read_bytes() for path in tmp_path.glob("*.csv")) == [b"4", b"edited"]


def test_symbolic_link_and_its_target_are_preserved(tmp_path):
    write_file(tmp_path, b"1")
    (tmp_path / "table.csv").symlink_to((tmp_path / "table.csv").rename(tmp_path / "archived"))
    assert write_file(tmp_path, b"2") == "table.ssgp-bench.csv"
    assert (tmp_path / "table.csv").read_bytes() == b"1"


@pytest.mark.parametrize("error", [PermissionError, KeyboardInterrupt], ids=["open in Excel", "interrupted"])
def test_file_stays_owned_after_a_failed_replacement(tmp_path, monkeypatch, error):
    write_file(tmp_path, b"1")
    replace = Path.replace

    def replace_or_raise(source, target):
        if target.name == "table.csv":
            raise error
        return replace(source, target)

    with monkeypatch.context() as patch:
        patch.setattr(Path, "replace", replace_or_raise)
        if error is PermissionError:
            assert write_file(tmp_path, b"2") == "table.ssgp-bench.csv"
        else:
            with pytest.raises(error):
                write_file(tmp_path, b"2")
    assert write_file(tmp_path, b"3") == "table.csv"
    assert [path.name for path in tmp_path.glob("*.csv")] == ["table.csv"]


@pytest.mark.parametrize(("existing", "expected"), [(b"earlier run", b"new run"), (b"the user's", b"the user's")])
def test_latest_copy_without_a_checksum_is_replaced_only_if_a_run_holds_it(tmp_path, capsys, existing, expected):
    (create_run_directory(tmp_path, "fit", "swing") / "model.npz").write_bytes(b"earlier run")
    (run_file := create_run_directory(tmp_path, "fit", "swing") / "model.npz").write_bytes(b"new run")
    (tmp_path / "model.npz").write_bytes(existing)
    assert publish_latest(run_file, tmp_path).read_bytes() == b"new run"
    assert (tmp_path / "model.npz").read_bytes() == expected
    assert ("preserved" in capsys.readouterr().err) == (existing == expected)


def test_write_all_diverts_only_the_conflicting_files(tmp_path):
    (tmp_path / "index.html").write_bytes(b"the user's")
    with OwnedFiles(tmp_path, "report") as files:
        paths = files.write_all({"index.html": b"page", "figures/a.png": b"figure"})
    assert paths == {"index.html": tmp_path / "index.ssgp-bench.html", "figures/a.png": tmp_path / "figures/a.png"}
    assert [path.read_bytes() for path in (*paths.values(), tmp_path / "index.html")] == [
        b"page",
        b"figure",
        b"the user's",
    ]
    assert len(files.notes) == 1
