"""The Numba decorators of the inner loops, and the disk cache of their machine code."""

import os
import pickle
import sys
import zlib
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import numba
import numpy as np
from numba.core.caching import FunctionCache, IndexDataCacheFile
from numba.core.serialize import dumps
from numba.extending import overload
from platformdirs import user_cache_dir

# Lazy, which keeps these files out of the cache keys.
lazy from ssgp_bench.configuration.source_hashing import hash_eager_imports
lazy from ssgp_bench.storage.serialization import compute_digest

# Reassociation lets sums vectorise. NaN and infinity keep their IEEE semantics, because they signal divergence.
_OPTIONS = {"fastmath": {"reassoc", "contract", "nsz", "arcp"}, "error_model": "numpy", "no_cfunc_wrapper": True}

_CACHE_DIRECTORY = Path(os.environ.get("NUMBA_CACHE_DIR") or user_cache_dir("ssgp-bench", appauthor=False))
# For each NamedTuple class, the source digests of the implementations that `jit_dispatch` selects for it.
_implementation_digests: defaultdict[type, set[str]] = defaultdict(set)


def jit_cached(function: Callable[..., Any], **options: Any) -> Any:
    """Compile a function on first use, and cache it on disk until a source file that it can call changes."""
    dispatcher = numba.njit(**_OPTIONS, **options)(function)
    dispatcher._cache = _FunctionCache(function)
    return dispatcher


def jit_entry(function: Callable[..., Any]) -> Any:
    """`jit_cached` without reference counting, which compiles faster, for a function that allocates nothing."""
    return jit_cached(function, _nrt=False)


def jit_kernel(function: Callable[..., Any]) -> Any:
    """Compile, without reference counting, a function that only compiled code calls and that allocates nothing."""
    return numba.njit(no_cpython_wrapper=True, _nrt=False, **_OPTIONS)(function)


def jit_dispatch(function: Callable[..., Any]) -> Any:
    """`functools.singledispatch` for compiled code, on the NamedTuple class of the first argument.

    Passing the implementation as an argument would be equivalent, but Numba cannot cache that.
    """
    implementations: dict[type, Any] = {}

    @overload(function, jit_options={**_OPTIONS, "no_cpython_wrapper": True}, strict=False)
    def _select_implementation(field: Any, *arguments: Any) -> Any:
        return implementations[field.instance_class]

    def register(field_class: type) -> Callable[[Any], Any]:
        def add_implementation(implementation: Any) -> Any:
            _implementation_digests[field_class].add(_compute_source_digest(implementation.__module__))
            return implementations.setdefault(field_class, implementation)

        return add_implementation

    function.register = register  # type: ignore[attr-defined]
    return function


class _FunctionCache(FunctionCache):
    """A cache in which an entry that cannot be loaded is a miss, and one that cannot be saved is skipped."""

    def __init__(self, function: Callable[..., Any]) -> None:
        previous, numba.config.CACHE_DIR = numba.config.CACHE_DIR, str(_CACHE_DIRECTORY)
        try:
            super().__init__(function)
        finally:
            numba.config.CACHE_DIR = previous
        # Numba selects a subdirectory for each installation, or `__pycache__` if the directory is not writable.
        directory = _CACHE_DIRECTORY if Path(self.cache_path).is_relative_to(_CACHE_DIRECTORY) else self.cache_path
        self._cache_file = _CacheEntries(str(directory), function)

    def load_overload(self, signature: Any, target_context: Any) -> Any:
        with suppress(Exception):  # unpickling a corrupt file can raise anything
            return super().load_overload(signature, target_context)
        return None

    def save_overload(self, signature: Any, result: Any) -> None:
        with suppress(OSError):
            super().save_overload(signature, result)


class _CacheEntries:
    """The cache files of one function.

    Numba's own index lists all signatures, so two processes that save together can exchange their machine code. Here
    each key has its own index, and files are replaced atomically: no lock is needed, even on a network file system.
    """

    def __init__(self, directory: str, function: Callable[..., Any]) -> None:
        self._directory, self._name = directory, function.__name__
        source_digest = _compute_source_digest(function.__module__)
        self._identity = [source_digest, function.__qualname__, sys.version, numba.__version__, np.__version__]

    def load(self, key: tuple[Any, ...]) -> Any:
        if entry := self._open_entry(key).load(key):
            checksum, payload = entry
            if zlib.crc32(payload) == checksum:  # corrupt machine code would crash the process
                return pickle.loads(payload)
        return None

    def save(self, key: tuple[Any, ...], data: Any) -> None:
        entry, payload = self._open_entry(key), dumps(data)
        entry.flush()  # replaces a corrupt index
        entry.save(key, (zlib.crc32(payload), payload))

    def _open_entry(self, key: tuple[Any, ...]) -> IndexDataCacheFile:
        digest = compute_digest([self._identity, repr(key), list(_describe_named_tuples(key[0]))])
        return IndexDataCacheFile(self._directory, f"{self._name}-{digest}", source_stamp=None)


def _describe_named_tuples(numba_types: Iterable[Any]) -> Iterator[Any]:
    """Yield what the name of a NamedTuple type omits: its field names, and the code that is dispatched on it."""
    for numba_type in numba_types:
        if isinstance(numba_type, numba.types.BaseNamedTuple):
            tuple_class = numba_type.instance_class
            yield tuple_class.__module__, tuple_class._fields, sorted(_implementation_digests[tuple_class])
        if isinstance(numba_type, numba.types.BaseTuple):
            yield from _describe_named_tuples(numba_type.types)


@cache
def _compute_source_digest(module_name: str) -> str:
    """Called while the module is imported, so that a later edit cannot be mistaken for the code that is running."""
    return compute_digest(hash_eager_imports(sys.modules[module_name]))
