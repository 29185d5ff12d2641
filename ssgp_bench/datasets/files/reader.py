"""From a user's files, DataFrames or arrays to `Trajectories`."""

import glob
import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ssgp_bench.datasets.arguments import convert_array, convert_path
from ssgp_bench.datasets.files.conversion import convert_table
from ssgp_bench.datasets.files.parsing.formats import SUFFIXES, check_row_count
from ssgp_bench.datasets.files.parsing.layout import RawTable
from ssgp_bench.datasets.files.parsing.titles import do_units_conflict, make_natural_key, normalise_name
from ssgp_bench.datasets.files.recording import Recording as Recording
from ssgp_bench.datasets.files.roles import Columns as Columns
from ssgp_bench.datasets.files.roles import parse_column_settings
from ssgp_bench.datasets.files.table import InputTable, TableSource, format_titles, open_table
from ssgp_bench.datasets.trajectories import Trajectories
from ssgp_bench.dynamics.state_space import get_state_names
from ssgp_bench.errors import InputError

type Source = TableSource | Sequence[TableSource]

_HIDDEN_PREFIXES = (".", "~$")  # `~$` marks the lock file of an open workbook
_DOCUMENT_STEMS = ("readme", "license", "notes")


def read_trajectories(
    source: Source | ArrayLike, columns: Columns | None = None, *, t: ArrayLike | None = None
) -> Trajectories:
    """Read trajectories to train on. Guesses and changes, such as rows that were left out, are logged as warnings.

    Args:
        source: A file, directory, glob pattern or DataFrame, or a list of them; docs/files.md describes the columns.
            Or an array of states, (T, D) or (I, T, D), in which NaN and masked values are missing. States (T,) or
            (..., T, 1) are positions alone.
        columns: Other column names and reading options, such as `{"t": "time", "q": ["a", "b"]}`.
        t: The times of an array of states, (T,) or (I, T). Dates and durations are converted to seconds.
    """
    if not _is_table_source(source):
        recording = convert_table(_tabulate_array(source, t), parse_column_settings({"clock": "unordered"}))
    elif t is None:
        recording = read_recording(source, columns)
    else:
        raise InputError("t goes with an array of states; name a table's time column with columns={'t': ...}")
    recording.log_notes()
    return recording.prepare_for_training().data


def read_recording(source: Any, columns: Columns | None = None, known: Mapping[str, str] | None = None) -> Recording:
    """Read every row that has a time, sorted by trajectory and time. Nothing is logged; see `Recording.notes`.

    Args:
        source: A `Source`. Each table of a directory, glob pattern or list is labelled by its file's name.
        columns: As for `read_trajectories`.
        known: The `titles` of an earlier recording, which are tried before the usual names.
    """
    if not _is_table_source(source):
        raise InputError(
            f"data must be a file, directory, glob pattern, DataFrame or a list of them; got {source!r:.80}"
        )
    settings, notes = parse_column_settings(columns, known), list[str]()
    entries = list(source) if _is_list(source) else [source]
    sources = [item for entry in entries for item in _expand_entry(entry, notes)]
    paths = tuple(convert_path(item) for item in sources if _is_path(item))
    if len(resolved := [path.resolve() for path in paths]) > len(set(resolved)):
        raise InputError(f"data names {next(path for path in resolved if resolved.count(path) > 1)} twice")
    is_single = not _is_list(source) and sources[0] is source
    recordings, headers, row_count = [], [], 0
    name = ", ".join(str(entry) if _is_path(entry) else "a DataFrame" for entry in entries[:3])
    name += f" and {len(entries) - 3} more" * (len(entries) > 3)
    for index, item in enumerate(sources):
        frame_name = "the DataFrame" if is_single else f"DataFrame {index}"
        table = open_table(item, settings.is_expected, settings.is_label, settings.options, frame_name)
        check_row_count(row_count := row_count + len(table), name)
        recordings.append(convert_table(table, settings))
        headers.append(table.header)
        _check_agreement(recordings[0], recordings[-1], headers[0], headers[-1])
    if is_single:
        return replace(recordings[0], paths=paths)
    first_name = Path(os.path.abspath(entries[0])).name if _is_path(entries[0]) else "DataFrames"  # noqa: PTH100
    short_name = first_name + f" and {len(entries) - 1} more" * (len(entries) > 1 and bool(paths))
    return _merge_recordings(recordings, _make_file_labels(sources), name, short_name, paths, notes)


def _is_path(source: Any) -> bool:
    return isinstance(source, str | os.PathLike)


def _is_list(source: Any) -> bool:
    return isinstance(source, Sequence) and not isinstance(source, str)


def _is_table_source(source: Any) -> bool:
    """Whether `source` is a path, a DataFrame or a non-empty list of them. The test does not import pandas."""
    items = source if _is_list(source) else [source]
    return len(items) > 0 and all(_is_path(item) or hasattr(type(item), "columns") for item in items)


def _expand_entry(entry: Any, notes: list[str]) -> list[Any]:
    """Return the files of a directory or glob pattern in natural order, or else `[entry]`."""
    if not _is_path(entry):
        return [entry]
    path = convert_path(entry)
    try:
        is_directory = path.is_dir()
        if is_directory:
            matches = list(path.iterdir())
        elif not path.exists() and glob.has_magic(str(path)):
            matches = [Path(match) for match in glob.glob(str(path), recursive=True)]  # noqa: PTH207
        else:
            return [entry]
    except OSError as error:
        raise InputError(f"cannot read {entry}: {error.strerror}") from None
    matches = [match for match in matches if match.is_file() and not match.name.startswith(_HIDDEN_PREFIXES)]
    matches.sort(key=lambda match: make_natural_key(str(match)))
    files = [
        match
        for match in matches
        if not is_directory or (match.suffix.lower() in SUFFIXES and match.stem.casefold() not in _DOCUMENT_STEMS)
    ]
    if not files:
        raise InputError(
            f"{entry} has no data file ({', '.join(SUFFIXES)})" if is_directory else f"no file matches {entry}"
        )
    if len(files) < len(matches):
        notes.append(f"{entry}: not reading {format_titles([match.name for match in matches if match not in files])}")
    return files


def _make_file_labels(sources: list[Any]) -> list[str]:
    """Return each file's stem, or its name or path if stems collide. A DataFrame is labelled by its index."""
    for get_label in (lambda path: path.stem), (lambda path: path.name), str:
        labels = [get_label(Path(item)) if _is_path(item) else str(index) for index, item in enumerate(sources)]
        if len(set(labels)) == len(labels):
            break
    return labels


def _check_agreement(first: Recording, other: Recording, first_header: list[str], other_header: list[str]) -> None:
    """Raise `InputError` unless two tables have the same signals and constants."""

    def get_signal_names(recording: Recording) -> dict[str, str]:
        titles = recording.data.space.titles
        return {name: normalise_name(titles[name]) for name in recording.titles if name not in ("trajectory", "t")}

    def describe_signals(recording: Recording) -> str:
        return ", ".join(f"{recording.titles[name]!r} as {name}" for name in get_signal_names(recording))

    prefix = f"the columns of {other.name} and {first.name} disagree"
    if get_signal_names(first) != get_signal_names(other):
        raise InputError(f"{prefix}: {describe_signals(other)} against {describe_signals(first)}")
    for recording, counterpart, header in (first, other, other_header), (other, first, first_header):
        names = {normalise_name(title) for title in header} | set(
            map(normalise_name, counterpart.data.space.titles.values())
        )
        for name in recording.data.constants:
            if normalise_name(recording.data.space.titles[name]) not in names:
                raise InputError(f"{prefix}: {counterpart.name} has no column {recording.data.space.titles[name]!r}")


def _merge_units(recordings: list[Recording]) -> dict[str, str]:
    """Return the unit of each column for which any table states one, after checking that the tables agree."""
    units: dict[str, str] = {}
    sources: dict[str, str] = {}
    for recording in recordings:
        for name, unit in recording.data.space.units.items():
            source = sources.setdefault(name, recording.name)
            if do_units_conflict(unit, units.setdefault(name, unit)):
                raise InputError(
                    f"the columns of {recording.name} and {source} disagree: {name} is in {unit} against {units[name]}"
                )
    return units


def _merge_recordings(
    recordings: list[Recording],
    file_labels: list[str],
    name: str,
    short_name: str,
    paths: tuple[Path, ...],
    notes: list[str],
) -> Recording:
    parts = [recording.data for recording in recordings]

    def concatenate(attribute: str) -> Any:
        arrays = [getattr(part, attribute) for part in parts]
        return None if arrays[0] is None else np.concatenate(arrays)

    labels = [
        f"{file_label}/{label}" if len(part) > 1 else file_label
        for file_label, part in zip(file_labels, parts, strict=True)
        for label in part.labels
    ]
    constant_names = [key for key in parts[0].constants if all(key in part.constants for part in parts)]
    if partial_names := sorted({key for part in parts for key in part.constants} - set(constant_names)):
        notes = [*notes, f"{name}: not using {format_titles(partial_names)}, constant in only some of the tables"]
    data = Trajectories(
        concatenate("times"),
        concatenate("states"),
        np.cumsum([0, *np.concatenate([np.diff(part.offsets) for part in parts])]),
        tuple(labels),
        concatenate("inputs"),
        concatenate("accelerations"),
        {key: np.concatenate([part.constants[key] for part in parts]) for key in constant_names},
        replace(parts[0].space, units=_merge_units(recordings)),
    )
    # A note that every table has is stated once.
    texts = [[note.removeprefix(f"{each.name}: ") for note in each.notes] for each in recordings]
    common = [text for text in texts[0] if all(text in others for others in texts)]
    first = recordings[0]
    routine_notes = {f"{name}: {text}" for text in common if f"{first.name}: {text}" in first.routine_notes}
    specific = [
        f"{each.name}: {x}" for each, own in zip(recordings, texts, strict=True) for x in own if x not in common
    ]
    return Recording(
        name,
        short_name,
        data,
        {"trajectory": "trajectory"} | first.titles,
        np.concatenate([recording.rows for recording in recordings]),
        np.repeat(np.arange(len(parts)), [len(part.times) for part in parts]),
        tuple(recording.name for recording in recordings),
        paths,
        [f"{name}: {text}" for text in common] + specific + notes,
        frozenset(routine_notes).union(*(recording.routine_notes for recording in recordings)),
    )


def _tabulate_array(source: Any, t: ArrayLike | None) -> InputTable:
    """Return an array of states and its times as a table with the canonical columns."""
    if _is_list(source) and not len(source):
        raise InputError("data is an empty list; give at least one file or DataFrame")
    if t is None:
        raise InputError("an array of states needs its times: read_trajectories(states, t=times)")
    states, times = convert_array(source, "states (pad unequal trajectories with NaN)"), convert_array(t, "t")
    shapes = f"states {states.shape} and t {times.shape}"
    states = states[:, None] if states.ndim == 1 else states
    states = states[None] if states.ndim == 2 else states
    if states.ndim != 3 or times.shape not in (states.shape[:2], states.shape[1:2]):
        raise InputError(f"states must be (T, D) or (I, T, D), and t (T,) or (I, T); got {shapes}")
    count, length, dimension = states.shape
    check_row_count(states.size and count * length, "the array")
    if dimension > 1 and dimension % 2:
        raise InputError(f"states have an odd number of columns ({dimension}); give the positions, then the momenta")
    header = ["trajectory", "t", *(get_state_names(dimension) if dimension > 1 else ["q"])]
    columns = [np.arange(count).repeat(length), np.broadcast_to(times, (count, length)).ravel()]
    columns += list(states.reshape(-1, dimension).T)
    return InputTable("the array", RawTable(header, columns, np.arange(count * length)))
