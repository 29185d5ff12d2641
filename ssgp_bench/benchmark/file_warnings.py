"""Warnings for a comparison of models on a user's file."""

from collections.abc import Iterable

from ssgp_bench.benchmark.cells.file_cell import FileCell
from ssgp_bench.benchmark.planner import Fit
from ssgp_bench.benchmark.store.records import FINISHED, Record
from ssgp_bench.models.fitted_model import FittedModel
from ssgp_bench.workflows.diagnostics import REFERENCE_MODEL, diagnose_data


def check_comparison(fits: Iterable[Fit]) -> list[str]:
    """The warnings for `ssgp-bench data=FILE`, from the reference model's first stored fit to each file."""
    warnings = []
    for cell, fit in {fit.cell: fit for fit in fits if isinstance(fit.cell, FileCell) and _is_reference(fit)}.items():
        if (stored := fit.read_stored()) is None or stored.row["status"] not in FINISHED:
            continue
        record = Record.read(fit.path, model=True)
        model = FittedModel.unpack(record.model_header, record.model_arrays) if record.model_header else None
        findings = [finding for finding in model.model.get_findings() if finding.is_warning] if model else []
        messages = [finding.message for finding in findings]
        messages += [diagnosis.message for diagnosis in diagnose_data(model, cell.get_dataset(0)[0])]
        warnings += [f"{cell.name}: {message}" for message in messages]
    return warnings


def _is_reference(fit: Fit) -> bool:
    is_default = not fit.method.changes and fit.cell.dissipative
    return fit.method.spec.name == REFERENCE_MODEL and fit.resampling == 0 and is_default
