"""The benchmark's keys and their types. `conf/benchmark.yaml` holds the defaults."""

from dataclasses import dataclass, field
from typing import Any

from omegaconf import MISSING

from ssgp_bench.datasets.protocols import validate_cell
from ssgp_bench.errors import InputError
from ssgp_bench.systems.definition import get_duration

BUDGETS = ("full", "quick")
MAX_RESAMPLINGS = 1000
SHARED_SETTINGS = ("solver", "window")  # keys that set the setting of that name in every model that has it


@dataclass
class BenchmarkSettings:
    """The keys of `ssgp-bench` without a verb, which docs/configuration.md describes."""

    system: Any = MISSING  # the content of its file
    model: Any = MISSING  # the content of each model's file, by name
    protocol: str = MISSING
    friction: float = MISSING
    noise: float | None = MISSING
    trajectories: int = MISSING
    freq: float = MISSING
    data: Any = MISSING  # a file, directory or glob, a list of them, or None
    test_data: Any = MISSING
    columns: dict[str, Any] = field(default_factory=dict)
    dissipative: bool = MISSING
    solver: str | None = MISSING
    window: float | None = MISSING
    budget: str = MISSING
    resamplings: int = MISSING
    seed: int = MISSING
    jobs: int | None = MISSING
    time_limit: float = MISSING
    force: bool = MISSING
    dry_run: bool = MISSING
    output_dir: str = MISSING
    tracking_uri: str | None = MISSING

    def __post_init__(self) -> None:
        """Validate the values that need no heavy import. Systems and models validate their own."""
        duration = get_duration(self.system if isinstance(self.system, dict) else {})
        validate_cell(
            self.protocol, self.friction, self.noise or 0.0, self.trajectories, self.freq, self.seed, duration
        )
        rules = {
            "budget": (self.budget in BUDGETS, " or ".join(BUDGETS)),
            "resamplings": (1 <= self.resamplings <= MAX_RESAMPLINGS, f"between 1 and {MAX_RESAMPLINGS}"),
            "jobs": (self.jobs is None or self.jobs >= 1, "at least 1"),
            "time_limit": (self.time_limit > 0, "a positive number of seconds"),
            "output_dir": (self.output_dir != "", "a directory"),
            "model": (isinstance(self.model, dict) and self.model, "one or more names, such as [ssgp,hnn]"),
        }
        for key, (is_valid, expected) in rules.items():
            if not is_valid:
                raise InputError(f"{key} must be {expected}, not {getattr(self, key)!r}")
