"""The report's section on the runs of `ssgp-bench constrain`."""

from pathlib import Path

import pandas as pd

from ssgp_bench.reporting.constrained import run_summary
from ssgp_bench.reporting.document import Plot, Section, Table

MAX_UNFOLDED_RUNS = 3  # with more runs than this, the tables start folded


def build_constrained_section(output_directory: Path) -> Section:
    """A figure and a table for the latest run of each problem in `output_directory`."""
    runs = run_summary.read_latest_runs(output_directory)
    text = "The latest run of each problem. These have data of their own, so no protocol applies." if runs else ""
    section = Section("constrained", "Gaussian processes constrained by equations", text)
    for run in runs:
        name = f"constrain {run.name}"
        rows = [
            *(("Equation", equation) for equation in run.equations),
            *run.facts.items(),
            *(("Warning", note) for note in run.notes),
        ]
        facts = pd.DataFrame(rows, columns=["Quantity", "Value"])
        if run.figure:
            section.items.append(Plot(name, run.name, run.description, run.figure))
        folded = len(runs) > MAX_UNFOLDED_RUNS and not run.notes
        title = f"{run.name}: equations and fit"
        section.items.append(Table(f"{name} facts", title, run.description, facts, facts, folded, text_columns=2))
    return section
