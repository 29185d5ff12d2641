"""From a job's settings to its cell."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from ssgp_bench.benchmark.cells.cell import Cell
from ssgp_bench.benchmark.settings import BenchmarkSettings
from ssgp_bench.benchmark.variants import list_differences
from ssgp_bench.configuration import registry
from ssgp_bench.configuration.composition import Job
from ssgp_bench.errors import InputError
lazy from ssgp_bench.benchmark.cells.file_cell import FileCell
lazy from ssgp_bench.benchmark.cells.generated_cell import GeneratedCell
lazy from ssgp_bench.datasets.arguments import convert_data_source
lazy from ssgp_bench.systems.system import System

_GENERATOR_KEYS = ("system", "protocol", "friction", "noise", "trajectories", "freq")
_MIN_TRIAL_SECONDS = 5  # so that a very short `time_limit` times out the fits, and does not reject an ordinary system


class CellFactory:
    """Builds the cells of a sweep. Jobs that share a file or a system share the object that holds it."""

    def __init__(self, config_directories: Sequence[Path]) -> None:
        self._config_directories = config_directories
        self._file_cells: dict[str, FileCell] = {}
        self._systems: dict[str, tuple[System, list[str]]] = {}

    def build_cell(self, job: Job[BenchmarkSettings]) -> tuple[Cell, list[str]]:
        """The job's cell, and its differences from the defaults that its columns do not show, as overrides."""
        return self._build_generated_cell(job) if job.settings.data is None else self._build_file_cell(job)

    def _build_file_cell(self, job: Job[BenchmarkSettings]) -> tuple[Cell, list[str]]:
        settings = job.settings
        for key in {key.split(".")[0] for key in job.keys_set} & set(_GENERATOR_KEYS):
            hint = "; dissipative=false fits it without friction" if key == "friction" else ""
            raise InputError(f"{key} describes simulated data, and does not apply to data={settings.data}{hint}")
        source = convert_data_source(settings.data, "data")
        test_source = None if settings.test_data is None else convert_data_source(settings.test_data, "test_data")
        arguments = source, settings.columns or None, settings.seed, settings.dissipative, test_source
        if (cache_key := repr(arguments)) not in self._file_cells:
            self._file_cells[cache_key] = FileCell(*arguments)
        return self._file_cells[cache_key], [] if settings.dissipative else ["dissipative=false"]

    def _build_generated_cell(self, job: Job[BenchmarkSettings]) -> tuple[Cell, list[str]]:
        settings, name = job.settings, job.choices.get("system")
        if not settings.dissipative:
            raise InputError(
                "dissipative applies only to data=<file>; a simulated system has friction=0 for no friction"
            )
        if settings.columns or settings.test_data is not None:
            raise InputError(f"{'columns' if settings.columns else 'test_data'} applies only to data=<file>")
        if not isinstance(name, str) or not isinstance(settings.system, dict):
            raise InputError("system must be one name; to run several, use -m system=a,b")
        if (cache_key := repr((name, settings.system, settings.protocol))) not in self._systems:
            self._systems[cache_key] = self._build_system(name, settings.system, settings.protocol)
        system, changes = self._systems[cache_key]
        noise = system.noise if settings.noise is None else settings.noise
        cell = GeneratedCell(
            system, settings.protocol, settings.friction, noise, settings.trajectories, settings.freq, settings.seed
        )
        cell.validate_simulation(max(settings.time_limit, _MIN_TRIAL_SECONDS))
        return cell, changes

    def _build_system(self, name: str, content: dict[str, Any], protocol: str) -> tuple[System, list[str]]:
        system = System.from_config(name, content, protocol)
        file_content = registry.read_config_file("system", name, self._config_directories)[0]
        if content == file_content:
            return system, []
        for key in content.get("printed", {}) if protocol == "printed" else ():
            if content.get(key) != file_content.get(key):
                raise InputError(f"system.{key} has no effect under protocol=printed; set system.printed.{key}")
        default = System.from_config(name, file_content, protocol).definition
        return system, list(list_differences(dict.fromkeys(default) | system.definition, default, "system."))
