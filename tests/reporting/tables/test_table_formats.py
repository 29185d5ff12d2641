import csv
import io
import re
import shutil
import subprocess
from pathlib import Path

import pandas as pd
import pytest
from fixtures.records import build_records

from ssgp_bench.benchmark.store import published
from ssgp_bench.reporting.analysis.method_labels import DISPLAY_NAMES
from ssgp_bench.reporting.analysis.report_data import ReportData
from ssgp_bench.reporting.document import Section, Table
from ssgp_bench.reporting.html.outline import generate_sections
from ssgp_bench.reporting.tables.latex import convert_to_latex, escape_latex
from ssgp_bench.reporting.tables.table_formats import convert_to_csv, convert_to_markdown

SPECIAL_TEXTS = ["=1+1", r"\input{x} 100% & $5_a^b ~#", "[x] *y* <b>|</b>", "--a\n\nb"]
# Logs each block's width before `\resizebox` scales it.
PREAMBLE = r"""\documentclass{article}\usepackage{amssymb,booktabs,graphicx}
\let\originalresizebox\resizebox
\renewcommand{\resizebox}[3]{\sbox0{#3}\typeout{natural width \the\wd0}\originalresizebox{#1}{#2}{\usebox0}}
\begin{document}"""


@pytest.fixture
def special_table():
    frame = pd.DataFrame({"@name": SPECIAL_TEXTS, "value": [-1.5, None, 2.0, 3.0]})
    caption = "± × ∞ ✓ → ÷ − – ³ σ Ω Α µ é q₁ ∂ 振子 \x07"
    return Table("t", "50% of $x", caption, frame.assign(value="1"), frame, bold_cells={(3, "value")})


def test_csv_escapes_formulas_and_keeps_numbers(special_table):
    rows = list(csv.reader(io.StringIO(convert_to_csv(special_table))))
    assert rows[:3] == [["'@name", "value"], ["'=1+1", "-1.5"], [SPECIAL_TEXTS[1], ""]]


def test_markdown_escapes_text_and_marks_bold(special_table):
    expected = [r"| \[x\] \*y\* \<b\>\|\</b\> | 1 |", "| --a b | **1** |"]
    assert convert_to_markdown(special_table).splitlines()[-2:] == expected


def test_latex_escapes_text_and_marks_bold(special_table):
    latex = convert_to_latex(special_table)
    assert r"\textbackslash{}input\{x\} 100\% \& \$5\_a\textasciicircum{}b \textasciitilde{}\# & 1 \\" in latex
    assert r"-{}-a b & \textbf{\boldmath 1} \\" in latex
    assert latex.isascii()
    assert escape_latex("Hénon σ₁") == r"H\'{e}non $\sigma$\textsubscript{1}"


def list_tables(report):
    sections = generate_sections(report, Section("constrained", "", ""), [], [])
    return [item for section in sections for item in section.items if isinstance(item, Table)]


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex")
def test_latex_tables_fit_article_page_in_legible_font(special_table, tmp_path):
    records = [
        record for record in published.read_records(published.DIRECTORY) if record.row["system"] == "henon_heiles"
    ]
    tables = list_tables(ReportData(records, tmp_path, published.DIRECTORY, reference="ssgp"))
    errors = {model: [1e-5 * 3**index, 3e-5 * 2**index, "diverged"] for index, model in enumerate(DISPLAY_NAMES)}
    details = {"command": "ssgp-bench " + "data=/" + "directory/" * 400, "commit": "0123456789abcdef" * 4}
    records = build_records({"a_model_with_a_long_name": [1.0] * 3}, variant="kernel=[potential,kinetic,coupling] w=8")
    for noise in 0.01, 0.05, 0.1, 0.5:
        records += build_records(errors, noise=noise, details=details, message="a rollout diverged at t=3.2 " * 3)
    for record in records:
        record.details["published"] = True  # so that no curves are read
    tables += [special_table, *list_tables(ReportData(records, Path(), tmp_path, reference="a_model_with_a_long_name"))]
    (tmp_path / "tables.tex").write_text(
        "\n\\clearpage\n".join([PREAMBLE, *map(convert_to_latex, tables), r"\end{document}"])
    )

    command = ["pdflatex", "-interaction=nonstopmode", "tables.tex"]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, errors="replace")
    assert result.returncode == 0, result.stdout[-3000:]
    assert not re.findall(r"Float too large.*|Overfull \\vbox.*", result.stdout)
    assert all(float(excess) < 5 for excess in re.findall(r"Overfull \\hbox \(([\d.]+)pt", result.stdout))
    widths = [float(width) for width in re.findall(r"natural width ([\d.]+)pt", result.stdout)]
    assert len(widths) > len(tables)
    assert 8 * 345 / max(widths) > 7.5  # the font size after scaling, in points
