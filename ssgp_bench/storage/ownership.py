"""Tracking which files in a directory ssgp-bench wrote, so that it never replaces or deletes any other."""

import hashlib
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from copy import deepcopy
from itertools import count
from pathlib import Path
from typing import Self

lazy from filelock import FileLock

from ssgp_bench.errors import InputError
from ssgp_bench.storage.serialization import Format, NewerFormatError, atomic_write

CHECKSUM_FILE = ".ssgp-bench.json"
_FORMAT = Format("checksum list", 1)

type Recogniser = Callable[[Path], bool]


class OwnedFiles:
    """The files of one directory that ssgp-bench may replace. As a context manager, it holds the directory's lock.

    A file is owned if its checksum is the one recorded in `CHECKSUM_FILE` for its name and purpose. Symbolic links
    and the inputs of the running command are never owned.

    Args:
        directory: The directory that file names are relative to.
        purpose: What the files are for. An export's `results.csv` is not owned by a sweep, and vice versa.
        inputs: The files that the running command reads.
        recognise: Decides from its content whether a file without a recorded checksum is ours and unmodified.
            Release 0.1 recorded none, and copying a directory may drop dotfiles.

    Attributes:
        notes: A sentence for the user about each file that was preserved instead of replaced.
    """

    def __init__(
        self,
        directory: Path,
        purpose: str,
        inputs: Iterable[str | Path] = (),
        recognise: Recogniser = lambda path: False,
    ) -> None:
        self.directory = directory
        self.notes: list[str] = []
        self._purpose = purpose
        self._inputs = [Path(path).expanduser() for path in inputs]
        self._recognise = recognise
        self._lock = FileLock(directory / ".ssgp-bench.lock")

    def __enter__(self) -> Self:
        self._lock.acquire()
        try:
            self._all_checksums = dict(_FORMAT.read_json(self.directory / CHECKSUM_FILE)["checksums"])
        except NewerFormatError:
            self._lock.release()
            raise
        except InputError, KeyError:  # absent or damaged: only `recognise` can establish ownership
            self._all_checksums = {}
        self._checksums: dict[str, list[str]] = self._all_checksums.setdefault(self._purpose, {})
        self._saved_checksums = deepcopy(self._checksums)
        return self

    def __exit__(self, *exception_info: object) -> None:
        self._lock.release()

    def list_names(self) -> list[str]:
        """Return the names that have a recorded checksum."""
        return list(self._checksums)

    def find_conflict(self, name: str) -> str | None:
        """Return why the file `name` must be preserved, or None if it is absent or owned."""
        path = self.directory / name
        if path.is_symlink():
            return f"{path} is a symbolic link"
        if not path.exists():
            return None
        if any(source.exists() and path.samefile(source) for source in self._inputs):
            return f"{path} is an input of this run"
        try:
            if name in self._checksums:
                is_unmodified = _compute_file_checksum(path) in self._checksums[name]
                return None if is_unmodified else f"{path} was modified after ssgp-bench wrote it"
            return None if self._recognise(path) else f"{path} is not an unmodified {self._purpose} file of ssgp-bench"
        except OSError as error:
            return f"{path} cannot be read ({error.strerror})"

    def write(self, name: str, content: bytes) -> Path:
        """Write the file `name`, or `<stem>.ssgp-bench<suffix>` if that must be preserved. Return the path written."""
        return self.write_all({name: content}, durable=True)[name]

    def write_all(self, contents: Mapping[str, bytes], *, durable: bool = False) -> dict[str, Path]:
        """`write` for many files, in time linear in their number. `durable` is as in `atomic_write`."""
        conflicts = self._try_write_all(contents, durable)
        alternatives = {
            name: next(other for other in _generate_alternative_names(name) if self.find_conflict(other) is None)
            for name in conflicts
        }
        if errors := self._try_write_all({other: contents[name] for name, other in alternatives.items()}, durable):
            raise PermissionError(next(iter(errors.values())))
        for name, other in alternatives.items():
            self.notes.append(f"{conflicts[name]}, so it is preserved; the new version is {self.directory / other}")
        # An alternative from an earlier conflict would be out of date.
        self.remove(next(_generate_alternative_names(name)) for name in contents if name not in conflicts)
        return {name: self.directory / alternatives.get(name, name) for name in contents}

    def try_write(self, name: str, content: bytes) -> str | None:
        """Write the file `name` and return None, or return why it must be preserved."""
        return self._try_write_all({name: content}, durable=True).get(name)

    def remove(self, names: Iterable[str]) -> None:
        """Delete those of the named files that have a recorded checksum and are unmodified."""
        for name in [name for name in names if name in self._checksums and self.find_conflict(name) is None]:
            if (self.directory / name).resolve().is_relative_to(self.directory.resolve()):
                with suppress(PermissionError):
                    (self.directory / name).unlink(missing_ok=True)
                    del self._checksums[name]
        self._save_checksums()

    def _try_write_all(self, contents: Mapping[str, bytes], durable: bool) -> dict[str, str]:
        """Write the files that are absent or owned, and return the reason for each other one."""
        conflicts = {name: conflict for name in contents if (conflict := self.find_conflict(name))}
        changed_names = []
        for name in contents.keys() - conflicts.keys():
            path, checksum = self.directory / name, hashlib.sha256(contents[name]).hexdigest()
            previous = [_compute_file_checksum(path)] if path.exists() else []
            # Both checksums are recorded first, so the file stays owned wherever the process is killed.
            self._checksums[name] = list(dict.fromkeys([*previous, checksum]))
            if previous != [checksum]:
                changed_names.append(name)
        self._save_checksums()
        for name in changed_names:
            try:
                with atomic_write(self.directory / name, durable=durable) as file:
                    file.write(contents[name])
                del self._checksums[name][:-1]
            except PermissionError:  # as on Windows while Excel has the file open
                if not (self.directory / name).exists():
                    raise
                conflicts[name] = f"{self.directory / name} is read-only or open in another program"
        self._save_checksums()
        return conflicts

    def _save_checksums(self) -> None:
        if self._checksums != self._saved_checksums:
            with atomic_write(self.directory / CHECKSUM_FILE, durable=False) as file:
                file.write(_FORMAT.encode_json({"checksums": self._all_checksums}, sort_keys=True))
            self._saved_checksums = deepcopy(self._checksums)


def move_to_directory(path: Path, directory: Path) -> Path:
    """Move a file into `directory` without replacing any file there, and return its new path."""
    directory.mkdir(parents=True, exist_ok=True)
    names = (f"{path.stem}-{index}{path.suffix}" if index > 1 else path.name for index in count(1))
    return path.rename(next(directory / name for name in names if not (directory / name).exists()))


def _generate_alternative_names(name: str) -> Iterator[str]:
    suffix = Path(name).suffix
    for index in count(1):
        yield f"{name.removesuffix(suffix)}.ssgp-bench{f'-{index}' if index > 1 else ''}{suffix}"


def _compute_file_checksum(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
