"""From settings to the fits that they request."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from ssgp_bench.benchmark.cells.cell import Cell
from ssgp_bench.benchmark.cells.factory import CellFactory
from ssgp_bench.benchmark.methods import Method, resolve_methods
from ssgp_bench.benchmark.settings import SHARED_SETTINGS, BenchmarkSettings
from ssgp_bench.benchmark.store.manifests import format_command_line
from ssgp_bench.benchmark.store.records import SETTLED, Record, get_record_path, read_intact_record
from ssgp_bench.configuration.composition import Command, Job, prepare_output_directory
from ssgp_bench.errors import InputError
from ssgp_bench.storage.serialization import compute_digest

MAX_FITS = 200_000


@dataclass(frozen=True)
class Fit:
    """One model, trained on one resampling of one cell."""

    cell: Cell
    method: Method
    resampling: int
    row: dict[str, Any]  # the columns that are known before it runs
    output_dir: Path
    time_limit: float
    command: str
    skip_reason: str = ""  # if it is known before the cell's data are generated
    replaced_revision_id: str | None = None  # with `force`, the revision of the record to redo

    @property
    def key(self) -> str:
        return self.row["key"]

    @property
    def path(self) -> Path:
        return get_record_path(self.output_dir, self.key)

    def read_stored(self) -> Record | None:
        """The fit's record, or None if it is absent or damaged."""
        return read_intact_record(self.path)

    def get_pending_step(self) -> str | None:
        """The work that the stored record leaves to do: "fit", "score" or None."""
        record = self.read_stored()
        if (
            record is None
            or record.row["status"] not in SETTLED
            or record.details["stamp"] == self.replaced_revision_id
        ):
            return "fit"
        is_current = (
            record.details["scoring"] == self.cell.scoring_version and record.row["variant"] == self.row["variant"]
        )
        return None if is_current else "score"


@dataclass
class Plan:
    """The distinct fits of one command in one output directory."""

    settings: BenchmarkSettings  # of its first job, for the keys that concern the whole run
    output_dir: Path
    command: str
    jobs: list[tuple[list[str], list[Fit]]] = field(default_factory=list)  # each job's overrides and fits
    notes: list[str] = field(default_factory=list)

    @property
    def fits(self) -> list[Fit]:
        return [fit for _, fits in self.jobs for fit in fits]


def make_plans(command: Command[BenchmarkSettings]) -> list[Plan]:
    """Validate all the input and list the fits. There is one plan, unless the sweep is over where results go."""
    # The checks run in order of cost, so that most errors are raised before SymPy or a model is imported.
    jobs = command.list_jobs()
    if (fit_count := sum(len(job.settings.model) * job.settings.resamplings for job in jobs)) > MAX_FITS:
        raise InputError(f"this asks for {fit_count:,} fits; the limit for one command is {MAX_FITS:,}")
    methods_by_job = _resolve_job_methods(jobs, command.config_dirs)
    for output_dir in {job.settings.output_dir for job in jobs if not job.settings.dry_run}:
        prepare_output_directory(output_dir)
    cells = list(map(CellFactory(command.config_dirs).build_cell, jobs))

    plans: dict[Any, Plan] = {}
    planned_keys: set[tuple[Any, str]] = set()
    command_line = format_command_line(command.flags, command.overrides)
    for job, methods, (cell, cell_changes) in zip(jobs, methods_by_job, cells, strict=True):
        settings, directory = job.settings, Path(job.settings.output_dir).expanduser().resolve()
        destination = (directory, settings.tracking_uri, settings.dry_run)
        plan = plans.setdefault(destination, Plan(settings, directory, command_line))
        fits = [fit for method in methods for fit in _build_fits(cell, cell_changes, method, settings, plan)]
        fits = [fit for fit in fits if (destination, fit.key) not in planned_keys]
        planned_keys |= {(destination, fit.key) for fit in fits}
        plan.notes += [note for note in cell.notes if note not in plan.notes]
        plan.jobs.append((job.overrides, sorted(fits, key=lambda fit: fit.resampling)))
    for plan in plans.values():
        _note_skipped_models(plan)
    return list(plans.values())


def _resolve_job_methods(
    jobs: Sequence[Job[BenchmarkSettings]], config_directories: Sequence[Path]
) -> list[list[Method]]:
    """The methods of each job. Jobs with the same model settings share them, and so their fingerprints."""
    cache: dict[str, list[Method]] = {}
    methods_by_job = []
    for job in jobs:
        model_keys = [key for key in job.keys_set if key.startswith("model.")]
        shared = {key: value for key in SHARED_SETTINGS if (value := getattr(job.settings, key)) is not None}
        arguments = job.settings.model, job.settings.budget, model_keys, config_directories, shared
        if (cache_key := repr(arguments)) not in cache:
            cache[cache_key] = resolve_methods(*arguments)
        methods_by_job.append(cache[cache_key])
    for key in SHARED_SETTINGS:
        is_used = any(key in method.spec.settings for methods in cache.values() for method in methods)
        if not is_used and any(getattr(job.settings, key) is not None for job in jobs):
            raise InputError(f"{key} is set, but none of the models chosen has that setting")
    return methods_by_job


def _build_fits(
    cell: Cell, cell_changes: list[str], method: Method, settings: BenchmarkSettings, plan: Plan
) -> Iterator[Fit]:
    # These keep a fit apart from those at the defaults, even where they change no model setting.
    labels = [*(["budget=quick"] if method.budget == "quick" else []), *cell_changes]
    hashed_labels = [label for label in labels if not label.startswith("system.")]  # `cell.digest` covers the system
    settings_hash = compute_digest([method.fingerprint, hashed_labels]) if hashed_labels else method.fingerprint
    variant, cell_digest = " ".join([*labels, *method.changes]), cell.digest
    columns = cell.columns | {"model": method.spec.name, "variant": variant, "settings_hash": settings_hash}
    skip_reason = "" if cell.data is None else method.find_skip_reason(cell.data, cell.system is not None)
    for resampling in range(settings.resamplings):
        row = columns | {"resampling": resampling, "key": compute_digest([cell_digest, resampling, settings_hash])}
        fit = Fit(cell, method, resampling, row, plan.output_dir, settings.time_limit, plan.command, skip_reason)
        if settings.force and (record := fit.read_stored()):
            fit = replace(fit, replaced_revision_id=record.details["stamp"])
        yield fit


def _note_skipped_models(plan: Plan) -> None:
    """Announce the skips on a user's files. Generated data exist only in the workers, which record every skip."""
    notes = [f"{fit.row['model']} is skipped: it {fit.skip_reason}" for fit in plan.fits if fit.skip_reason]
    if len(notes) == len(plan.fits):
        raise InputError(f"no model is left to fit: {notes[0]}")
    plan.notes += dict.fromkeys(notes)
