"""A directory for each run of a verb, so that a new run never overwrites an earlier one."""

import filecmp
import re
import sys
import time
from collections.abc import Iterable
from itertools import count
from pathlib import Path

from ssgp_bench.storage.ownership import OwnedFiles

_MAX_LABEL_LENGTH = 60  # characters; file systems limit a name to 255 bytes
_PUBLISHING_VERBS = ("fit", "predict", "constrain")


def create_run_directory(output_directory: Path, verb: str, label: str) -> Path:
    """Create and return `<output_directory>/<verb>/<UTC time>-<label>`, with a numeric suffix if that exists."""
    name = time.strftime("%Y%m%d-%H%M%S-", time.gmtime()) + re.sub(r"[^\w.-]+", "_", label)[:_MAX_LABEL_LENGTH]
    (output_directory / verb).mkdir(parents=True, exist_ok=True)
    for attempt in count(1):
        directory = output_directory / verb / (name if attempt == 1 else f"{name}-{attempt}")
        try:
            directory.mkdir()
        except FileExistsError:
            continue
        break
    return directory


def publish_latest(path: Path, output_directory: Path, inputs: Iterable[str | Path] = ()) -> Path:
    """Copy a run's file into `output_directory`, and return the path to show to the user.

    If the name is taken by one of `inputs`, or by a file that is not ours or was modified, that file is preserved,
    a warning is printed, and `path` is returned.
    """

    def is_copy_of_run_file(candidate: Path) -> bool:
        run_files = (file for verb in _PUBLISHING_VERBS for file in output_directory.glob(f"{verb}/*/{path.name}"))
        return any(file != path and filecmp.cmp(file, candidate, shallow=False) for file in run_files)

    with OwnedFiles(output_directory, "output", inputs, is_copy_of_run_file) as files:
        conflict = files.try_write(path.name, path.read_bytes())
    if conflict:
        print(f"warning: {conflict}, so it is preserved; the new version is {path}", file=sys.stderr)
        return path
    return output_directory / path.name
