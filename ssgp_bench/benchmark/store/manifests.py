"""The fits that each command planned, from which `status` determines those that are missing."""

import shlex
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ssgp_bench.benchmark.store.records import CELL_COLUMN_DEFAULTS
from ssgp_bench.errors import InputError
from ssgp_bench.storage.serialization import Format, compute_digest

FORMAT = Format("plan", 1)
# These keys select no fits. A tracking URI may also contain a password.
_EXECUTION_KEYS = ("jobs", "time_limit", "force", "dry_run", "output_dir", "tracking_uri")


@dataclass(frozen=True)
class Manifest:
    """A command line and, for each of its fits, the columns that are known before it runs."""

    command: str
    rows: list[dict[str, Any]]

    def write(self, output_directory: Path) -> None:
        """Replace any manifest of the same command, so that the fits of a since edited model stop being missing."""
        path = output_directory / "plans" / f"{compute_digest(sorted(shlex.split(self.command)))}.npz"
        FORMAT.write(path, {"command": self.command, "rows": self.rows}, {})


def format_command_line(flags: Sequence[str], overrides: Sequence[str]) -> str:
    """Return the shell command that plans the same fits."""
    selecting_overrides = [text for text in overrides if not text.lstrip("+~").startswith(_EXECUTION_KEYS)]
    return shlex.join(["ssgp-bench", *flags, *selecting_overrides])


def read_manifests(output_directory: Path) -> list[Manifest]:
    """Return the directory's manifests, oldest first."""
    manifests = []
    for path in sorted((output_directory / "plans").glob("[!.]*.npz"), key=lambda path: path.stat().st_mtime):
        with suppress(InputError, KeyError):  # it holds no result, and the next run of its command replaces it
            header = FORMAT.read(path)[0]
            manifests.append(Manifest(header["command"], [CELL_COLUMN_DEFAULTS | row for row in header["rows"]]))
    return manifests
