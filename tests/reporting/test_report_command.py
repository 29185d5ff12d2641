import os
import re
from html.parser import HTMLParser
from pathlib import Path

import pandas as pd
import pytest
from fixtures.records import build_records, write_records

from ssgp_bench.benchmark.store import published
from ssgp_bench.cli import constrain_command
from ssgp_bench.cli.report_command import main
from ssgp_bench.errors import InputError
from ssgp_bench.reporting.html import rendering

ERRORS = {"ssgp": [0.1, 0.2], "hnn": [1.0, 2.0]}


class ReportPage(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.directory, self.tags, self.text = path.parent, [], ""
        self.feed(path.read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attrs):
        self.tags.append((tag, dict(attrs)))

    def handle_data(self, data):
        self.text += data

    @property
    def links(self):
        return {attrs["href"] for _, attrs in self.tags if "download" in attrs}

    def read_table(self, pattern):
        [path] = (self.directory / "tables").glob(f"{pattern}.csv")
        return pd.read_csv(path)


@pytest.fixture
def run_report(capsys):
    def run_report(output_directory, *overrides):
        assert main([f"output_dir={output_directory}", *overrides]) == 0
        output = capsys.readouterr()
        page = ReportPage(Path.from_uri(re.search(r"Report: (.*)", output.out)[1]))
        page.stdout, page.stderr = output
        return page

    return run_report


@pytest.fixture
def unsaved_figures(monkeypatch):
    """Figures are built in this process but not rasterised, which is most of a report's time."""
    monkeypatch.setattr(rendering, "count_available_cores", lambda: 1)
    monkeypatch.setattr(rendering, "save_figure", lambda figure, path: path.write_text(figure.texts[0].get_text()))


def test_page_is_complete_and_self_contained(run_report, tmp_path):
    errors = {"ssgp": [0.1, 0.2], "hnn": [1.0, "diverged"], "oracle": [0.01, 0.02]}
    records = build_records(errors, coverage=0.9) + build_records(errors, friction=0.0)
    records += build_records(errors, trajectories=10)
    page = run_report(write_records(records, tmp_path))

    assert page.links == {path.relative_to(page.directory).as_posix() for path in page.directory.glob("*/*")}
    kinds = {(re.split("[/-]", name)[1], name.rpartition(".")[2]) for name in page.links}
    figures = ["figure3", "figure4", "figure5", "portraits", "paired", "time", "bands", "gram"]
    assert kinds >= {(name, suffix) for name in figures for suffix in ("pdf", "png")}
    tables = ["table1", "table2", "standings", "status", "pairs", "calibration", "cell", "figure3"]
    assert kinds >= {(name, suffix) for name in tables for suffix in ("csv", "md", "tex")}

    assert all(attrs["src"].startswith("data:image/png;base64,iVBOR") for tag, attrs in page.tags if tag == "img")
    assert not [attrs for tag, attrs in page.tags if tag == "script" or "//" in attrs.get("href", "")]
    assert all("protocol" in path.read_text(encoding="utf-8").lower() for path in page.directory.glob("*/*.tex"))
    assert page.text.index("Task 2. Predict the same system") == page.text.index("Task 2")
    cell = page.read_table("cell-*friction-0.05-trajectories-20-*").set_index("model")
    assert cell.loc["ssgp", "mse_mean"] == pytest.approx(0.15)
    assert pd.isna(cell.loc["oracle", "rank"])
    assert len(pd.read_csv(tmp_path / "results.csv")) == len(records)


@pytest.mark.usefixtures("unsaved_figures")
def test_user_names_and_files_stay_text(run_report, tmp_path):
    name = r"<script>$\a$ & ../b"
    records = build_records({name: [0.1], "ssgp": [0.2]}, system=name, dimension=4, valid_time=7.5)
    file_cell = {"protocol": "holdout", "friction": None, "noise": None, "normalised_rmse": 0.3}
    records += build_records({"ssgp": [0.1, 0.2], "hnn": [0.3, "diverged"], "dhnn": ["skipped"] * 2}, **file_cell)
    page = run_report(write_records(records, tmp_path))
    assert "script" not in [tag for tag, _ in page.tags]
    for text in (
        f"{name}, protocol released",
        "Valid time",
        "NRMSE",
        "skipped D-HNN",
        "one resampling gives no standard",
    ):
        assert text in page.text
    assert all((page.directory / link).is_file() for link in page.links)


@pytest.mark.usefixtures("unsaved_figures")
def test_file_names_keep_their_meaning_when_results_are_added(run_report, tmp_path):
    for noise in 0.05, 0.1, 0.2:
        write_records(build_records({"hnn": [noise, 1.0], "node": [2.0, 3.0]}, noise=noise), tmp_path)
    first_page = run_report(tmp_path)
    assert sorted(link.rpartition(".")[2] for link in first_page.links if "error-vs" in link) == [
        "csv",
        "md",
        "pdf",
        "png",
        "tex",
    ]
    assert "Error against noise" in first_page.text
    contents = {link: (first_page.directory / link).read_bytes() for link in first_page.links}

    write_records(build_records({"hnn": [7.0, 8.0], "node": [5.0, 6.0]}, noise=0.001), tmp_path)
    write_records(build_records({"hnn": [7.0, 8.0], "node": [5.0, 6.0]}, system="a", data_hash="e" * 16), tmp_path)
    page = run_report(tmp_path)
    kept_links = contents.keys() & page.links
    changed_links = {link for link in kept_links if (page.directory / link).read_bytes() != contents[link]}
    assert {re.split("[/.-]", link)[1] for link in changed_links} == {"error", "status", "runs"}
    assert sum("/cell-" in link for link in kept_links) == 9
    assert not any((page.directory / link).exists() for link in contents.keys() - page.links)


@pytest.mark.usefixtures("unsaved_figures")
def test_failures_alone_give_page(run_report, tmp_path):
    write_records(build_records({"ssgp": ["failed"], "hnn": ["diverged"]}, message="out of memory"), tmp_path)
    (tmp_path / "records" / "0123.npz").write_text("damaged")
    page = run_report(tmp_path)
    assert "out of memory" in page.text
    assert "is damaged" in page.text


def test_user_files_and_edits_are_preserved(run_report, tmp_path):
    page = run_report(write_records(build_records(ERRORS), tmp_path), "only=[cell,pairs]")
    user_paths = [page.directory / "index.html", page.directory / "tables" / "notes.tex"]
    user_paths += [next(page.directory.glob(f"tables/{kind}-*.tex")) for kind in ("cell", "pairs")]
    for path in user_paths:
        path.write_text("edited")
    page = run_report(write_records(build_records(ERRORS, freq=3.0), tmp_path), "only=[cell,pairs]")
    assert [path.read_text() for path in user_paths] == ["edited"] * 4
    assert "index.html was modified" in page.stderr
    assert all((page.directory / link).read_text(encoding="utf-8") != "edited" for link in page.links)


@pytest.mark.usefixtures("unsaved_figures")
def test_report_without_checksums_is_replaced_except_for_later_edits(run_report, tmp_path):
    directory = run_report(write_records(build_records({"hnn": ["failed"]}), tmp_path)).directory
    (directory / ".ssgp-bench.json").unlink()
    edited_path = directory / "tables" / "runs.tex"
    edited_path.write_text("edited")
    os.utime(edited_path, (edited_path.stat().st_mtime + 1,) * 2)
    page = run_report(tmp_path)
    assert edited_path.read_text() == "edited"
    assert [path.name for path in directory.rglob("*?.ssgp-bench.*")] == ["runs.ssgp-bench.tex"]
    assert "tables/runs.ssgp-bench.tex" in page.links


@pytest.mark.usefixtures("unsaved_figures")
def test_published_results_alone_and_with_own_fits(run_report, tmp_path, monkeypatch):
    source = write_records(build_records(ERRORS) + build_records(ERRORS, freq=3.0), tmp_path / "grid")
    assert main([f"output_dir={source}", f"export={tmp_path / 'shipped'}"]) == 0
    monkeypatch.setattr(published, "DIRECTORY", tmp_path / "shipped")

    alone = run_report(tmp_path / "new", "published=true")
    assert "(published results)" in alone.text
    assert any("figure4" in link for link in alone.links)
    assert not (tmp_path / "new" / "results.csv").exists()

    write_records(build_records({"mine": [0.01, 0.03], "hnn": [5.0, 7.0]}), tmp_path / "new")
    overrides = [f"published={tmp_path / 'shipped'}", "reference=mine", "own_cells=true", "only=cell"]
    page = run_report(tmp_path / "new", *overrides)
    assert len(page.links) == 3
    rows = page.read_table("cell-*-vs-mine-with-published-*")[["model", "mse_mean", "published"]].to_numpy().tolist()
    assert rows == [["mine", pytest.approx(0.02), 0], ["ssgp", pytest.approx(0.15), 2], ["hnn", 6.0, 0]]
    assert "SSGP*" in page.text
    assert "HNN*" not in page.text
    assert "÷ mine" in page.stdout
    assert all((alone.directory / link).exists() for link in alone.links)


def test_keys_select_cells_and_models(run_report, tmp_path):
    errors = ERRORS | {"mine": [0.5, 0.6]}
    for columns in {}, {"noise": 0.1**0.5}, {"noise": 0.1**0.5, "system": "rig"}, {"noise": 0.1**0.5, "freq": 3.0}:
        write_records(build_records(errors, **columns), tmp_path)
    overrides = ["system=pendulum", "noise=0.3162", "freq=5", "model=[hnn]", "reference=mine", "only=tables"]
    page = run_report(tmp_path, *overrides)
    rows = page.read_table("cell-*")
    assert set(rows["model"]) == {"hnn", "mine"}
    assert rows[["system", "noise", "freq"]].drop_duplicates().to_numpy().tolist() == [
        ["pendulum", pytest.approx(0.1**0.5), 5]
    ]
    assert not (page.directory / "figures").exists()


def test_directory_with_only_constrained_problem(run_report, tmp_path):
    assert constrain_command.main(["problem=algebraic", f"output_dir={tmp_path}"]) == 0
    page = run_report(tmp_path)
    [figure_path] = tmp_path.glob("constrain/*/figure.png")
    assert (page.directory / "figures" / "constrain-algebraic.png").read_bytes() == figure_path.read_bytes()
    assert "Equation" in set(page.read_table("constrain-algebraic-facts")["Quantity"])


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ("output_dir=absent", "no output directory"),
        ("output_dir=.", "no results"),
        ("published=absent", "no published results"),
        ("reference=oracle", "choose from ssgp"),
        ("export=outputs", "output_dir"),
        ("export=", "must name a directory"),
        ("export=true", "must name a directory"),
        ("export=x noise=0.1", "does not take noise"),
        ("friction=0.05 noise=0.7", "no fit has friction=0.05 noise=0.7; the values of noise are: 0.1"),
        ("model=[ssgp,hmm]", "no fit has model=hmm"),
        ("noise=[]", "non-empty list"),
        ("only=figure9", "only=figure9 matches nothing"),
        ("against=noise", "does not vary"),
    ],
)
def test_bad_input_is_rejected_before_any_file_is_written(tmp_path, monkeypatch, overrides, message):
    monkeypatch.chdir(tmp_path)
    write_records(build_records({"ssgp": [0.1], "oracle": [0.1]}), tmp_path / "outputs")
    with pytest.raises(InputError, match=message):
        main(overrides.split())
    assert not list(tmp_path.rglob("report"))
