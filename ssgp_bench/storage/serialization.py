"""Versioned file formats: written atomically, migrated on reading, and free of pickle."""

import errno
import hashlib
import json
import math
import os
import shutil
import uuid
import zipfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, Any

lazy import numpy as np

from ssgp_bench.errors import InputError

type Header = dict[str, Any]
type Arrays = dict[str, np.ndarray]
type Migration = Callable[[Header, Arrays], tuple[Header, Arrays]]

_HEADER_MEMBER = "__header__"
# JSON has no arrays and no non-finite numbers. In a header, a one-key object with one of these keys stands for them.
_ARRAY_TAG, _FLOAT_TAG = "__array__", "__float__"

# A sweep reads each record's header several times, and verifying its arrays costs more than the header does.
_verified_signatures: set[tuple[int, ...]] = set()


class DamagedFileError(InputError):
    """The file's content is corrupt, or was not written by ssgp-bench."""


class NewerFormatError(InputError):
    """A later release wrote the file. It is intact, and must not be replaced."""


def compute_digest(value: Any) -> str:
    """Return a stable 16-digit hash of a JSON-serializable value."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:16]


@contextmanager
def atomic_write(path: str | Path, *, durable: bool = True) -> Iterator[IO[bytes]]:
    """Open a binary file that appears at `path` completely or not at all.

    `~` is expanded, a symbolic link is followed, and an existing file's permissions are preserved.
    With `durable=False` the content is not flushed to the device, so a power failure may lose it.
    """
    path = Path(path).expanduser().resolve()
    if path.exists() and not path.is_file():
        raise OSError(errno.EINVAL, "Not a regular file", str(path))
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary_path = path.with_name(f".{path.name[:50]}.{uuid.uuid4().hex[:8]}.partial")
    try:
        with temporary_path.open("wb") as file:
            yield file
            if durable:
                file.flush()
                os.fsync(file.fileno())
        if path.exists():
            shutil.copymode(path, temporary_path)
        temporary_path.replace(path)
    finally:
        temporary_path.unlink(missing_ok=True)


@dataclass(frozen=True)
class Format:
    """A kind of stored file: a JSON document, or an `.npz` archive of a JSON header and named arrays.

    Args:
        kind: The name that each file states. It must never change.
        version: The version that is written.
        migrations: By earlier version `v`, the function that converts (header, arrays) to version `v + 1`, if
            they need converting. A JSON document is passed as a header with no arrays.
    """

    kind: str
    version: int
    migrations: Mapping[int, Migration] = field(default_factory=dict)

    def write(self, path: str | Path, header: Mapping[str, Any], arrays: Mapping[str, np.ndarray]) -> None:
        """Write an archive. Arrays and non-finite numbers inside `header` are restored exactly by `read`."""
        members: dict[str, Any] = dict(arrays)

        def encode_special(value: float | np.ndarray) -> Any:
            if isinstance(value, float):
                return {_FLOAT_TAG: repr(value)}
            members[name := f"{_ARRAY_TAG}{len(members)}"] = value
            return {_ARRAY_TAG: name}

        text = json.dumps(_encode_value(self._add_version(header), encode_special), allow_nan=False)
        members = {_HEADER_MEMBER: np.frombuffer(text.encode(), np.uint8), **members}
        with atomic_write(path) as file:
            np.savez_compressed(file, allow_pickle=False, **members)

    def read(self, path: str | Path, name_filter: Callable[[str], bool] = lambda name: True) -> tuple[Header, Arrays]:
        """Return an archive's header and the arrays whose names pass `name_filter`, migrated to `version`.

        The checksums of all arrays are verified, whether or not they are returned.
        """
        with self._translate_errors(path), Path(path).expanduser().open("rb") as file, zipfile.ZipFile(file) as archive:
            stat = os.fstat(file.fileno())
            signature = (stat.st_dev, stat.st_ino, stat.st_size, stat.st_mtime_ns)

            def read_member(name: str) -> np.ndarray:
                with archive.open(f"{name}.npy") as member:
                    return np.lib.format.read_array(member, allow_pickle=False)

            def decode_special(node: Header) -> Any:
                if node.keys() == {_FLOAT_TAG}:
                    return float(node[_FLOAT_TAG])
                return read_member(node[_ARRAY_TAG]) if node.keys() == {_ARRAY_TAG} else node

            header = json.loads(read_member(_HEADER_MEMBER).tobytes(), object_hook=decode_special)
            version = self._pop_version(header, path)
            arrays = {}
            for member_name in archive.namelist():
                name = member_name.removesuffix(".npy")
                if name == _HEADER_MEMBER or name.startswith(_ARRAY_TAG):
                    continue
                if version < self.version or name_filter(name):  # a migration receives every array
                    arrays[name] = read_member(name)
                elif signature not in _verified_signatures:
                    archive.read(member_name)
            _verified_signatures.add(signature)
            header, arrays = self._migrate(version, header, arrays)
        return header, {name: array for name, array in arrays.items() if name_filter(name)}

    def read_header(self, path: str | Path) -> Header:
        """Return an archive's header, migrated to `version`."""
        return self.read(path, lambda name: False)[0]

    def encode_json(self, content: Mapping[str, Any], *, sort_keys: bool = False) -> bytes:
        """Return a strictly valid JSON document: NaN becomes null, and ±inf the strings "Infinity" and "-Infinity"."""

        def encode_special(value: float | np.ndarray) -> Any:
            if isinstance(value, float):
                return None if math.isnan(value) else json.dumps(value)
            return _encode_value(value.tolist(), encode_special)

        document = _encode_value(self._add_version(content), encode_special)
        return f"{json.dumps(document, indent=1, sort_keys=sort_keys, allow_nan=False)}\n".encode()

    def write_json(self, path: str | Path, content: Mapping[str, Any]) -> None:
        """Write the document that `encode_json` returns."""
        with atomic_write(path) as file:
            file.write(self.encode_json(content))

    def read_json(self, path: str | Path) -> Header:
        """Return a JSON document's content, migrated to `version`."""
        with self._translate_errors(path):
            content = json.loads(Path(path).expanduser().read_bytes())
            return self._migrate(self._pop_version(content, path), content, {})[0]

    def _add_version(self, content: Mapping[str, Any]) -> Header:
        return {"format": self.kind, "format_version": self.version, **content}

    def _pop_version(self, header: Header, path: str | Path) -> int:
        kind, version = header.pop("format"), int(header.pop("format_version"))
        if kind != self.kind:
            raise DamagedFileError(f"{path} holds a {kind}, not a {self.kind}")
        if version > self.version:
            raise NewerFormatError(
                f"{path} has format version {version}; upgrade ssgp-bench, which reads up to version {self.version}"
            )
        return version

    def _migrate(self, stored_version: int, header: Header, arrays: Arrays) -> tuple[Header, Arrays]:
        for version in range(stored_version, self.version):
            if migrate := self.migrations.get(version):
                header, arrays = migrate(header, arrays)
        return header, arrays

    @contextmanager
    def _translate_errors(self, path: str | Path) -> Iterator[None]:
        try:
            yield
        except InputError, MemoryError:
            raise
        except Exception as error:  # corrupt bytes raise a dozen exception types in zipfile, zlib, NumPy and json
            if isinstance(error, OSError) and error.errno not in (None, errno.EINVAL):  # EINVAL: a corrupt offset
                raise InputError(f"cannot read {path}: {error.strerror}") from None
            raise DamagedFileError(f"{path} is damaged, or is not an ssgp-bench {self.kind} file") from error


def _encode_value(value: Any, encode_special: Callable[[Any], Any], location: str = "") -> Any:
    """Convert `value` to JSON types. `encode_special` receives each array and each non-finite float."""
    match value:
        case None | str() | int():
            return value
        case float():
            return value if math.isfinite(value) else encode_special(float(value))
        case Mapping():
            return {
                key if isinstance(key, str | int | float | None) else str(key): _encode_value(
                    item, encode_special, f"{location}[{key!r}]" if location else str(key)
                )
                for key, item in value.items()
            }
        case list() | tuple() | range():
            return [_encode_value(item, encode_special, location) for item in value]
        case os.PathLike():
            return os.fspath(value)
        case np.bool() | np.number() if value.dtype.kind in "biuf":
            return _encode_value(float(value) if value.dtype.kind == "f" else value.item(), encode_special)
        case np.ndarray() if value.dtype.hasobject or np.ma.isMaskedArray(value):
            return _encode_value(value.tolist(), encode_special, location)
        case np.ndarray() | np.generic():
            return encode_special(np.asarray(value))
    raise InputError(
        f"cannot save {location}: it has type {type(value).__name__}; use numbers, strings, lists, dicts or arrays"
    )
