"""Conversion of one table to a `Recording`: labels, signals and constants."""

import re
from itertools import pairwise
from pathlib import Path

import numpy as np

from ssgp_bench.datasets.files.parsing.delimited_text import DITTO_MARK
from ssgp_bench.datasets.files.parsing.layout import format_rows
from ssgp_bench.datasets.files.parsing.titles import (
    make_natural_key,
    split_any_unit,
    split_unit,
)
from ssgp_bench.datasets.files.recording import Recording
from ssgp_bench.datasets.files.roles import ColumnSettings, RoleAssignment
from ssgp_bench.datasets.files.table import InputTable, format_titles
from ssgp_bench.datasets.files.time_axis import TimeAxis, read_times
from ssgp_bench.datasets.trajectories import Trajectories
from ssgp_bench.dynamics.state_space import StateSpace, number_names
from ssgp_bench.errors import InputError

_MISSING_LABELS = ("", "nan", "None", "<NA>")


def convert_table(table: InputTable, settings: ColumnSettings) -> Recording:
    """Return every row of `table` that has a time and a label, sorted by trajectory and time."""
    assignment = RoleAssignment(table, settings)
    labels, trajectory_indices = _read_labels(table, assignment.label_index)
    times, time_unit, time_note = read_times(table, assignment.time_index, trajectory_indices, settings)
    dof_count, roles = assignment.assign_signals(trajectory_indices)
    if "sampling_rate" in settings.options:
        roles.pop("t", None)
    assignment.check_known_units(roles)
    signals = {name: table.parse_numbers(index) for name, index in roles.items() if name not in ("trajectory", "t")}
    momentum_names = [name for name in number_names("p", dof_count) if name in signals]
    has_momenta = any(np.isfinite(signals[name]).any() for name in momentum_names)
    assigned_indices = {*roles.values(), assignment.time_index}
    if not has_momenta:  # empty momentum columns mean positions alone
        roles = {name: index for name, index in roles.items() if name not in momentum_names}
    space = StateSpace(dof_count, has_momenta)
    has_accelerations = any(name in signals for name in space.acceleration_names)
    measurement_names = space.names + space.acceleration_names * has_accelerations
    measurements = np.column_stack([signals.get(name, np.full(len(table), np.nan)) for name in measurement_names])

    valid_mask = np.isfinite(times) & (trajectory_indices >= 0)
    if not valid_mask.any():
        raise InputError(f"{table.name}: column {table.header[roles['t']]!r} is empty")
    if (dropped_mask := ~valid_mask & np.isfinite(measurements).any(axis=1)).any():
        table.add_note(f"left out {format_rows(table.rows[dropped_mask])}, without a time or a trajectory")
    order = np.flatnonzero(valid_mask)[np.argsort(trajectory_indices[valid_mask], kind="stable")]
    kept_indices, row_counts = np.unique(trajectory_indices[order], return_counts=True)
    axis = TimeAxis(table, roles, order, times[order], row_counts, [labels[index] for index in kept_indices])
    axis.resolve_backward_steps(settings.options.get("clock"))
    axis.repair_stamps(measurements, time_unit)

    input_names = [name for name in roles if name.startswith("u")]
    inputs = [_fill_input(table, roles[name], signals[name][axis.order], axis) for name in input_names]
    constant_indices, constants = _read_constants(table, assigned_indices, {*roles, *space.names, "t"}, axis)
    table.indices = constant_indices | roles
    titles = {name: split_any_unit(table.header[index])[0] for name, index in table.indices.items()}
    units = {name: table.get_unit(index) for name, index in table.indices.items() if name != "trajectory"}
    units = {name: unit for name, unit in (units | {"t": time_unit}).items() if unit}
    data = Trajectories(
        axis.times,
        measurements[axis.order, : 2 * dof_count],
        axis.offsets,
        tuple(axis.labels),
        np.column_stack(inputs) if inputs else None,
        measurements[axis.order, 2 * dof_count :] if has_accelerations else None,
        constants,
        StateSpace(dof_count, has_momenta, titles, units),
    )

    role_note = "took " + ", ".join(f"{table.header[index]!r} as {name}" for name, index in roles.items())
    if constants:
        role_note += f", and {', '.join(constants)} as constant in each trajectory"
    routine_notes = [time_note] if time_note else []
    is_guess = assignment.inferred_indices.intersection(roles.values()) or input_names or constants
    (table.notes if is_guess else routine_notes).insert(0, role_note)
    used_indices = {*assigned_indices, *constant_indices.values()}
    if unused := [title for index, title in enumerate(table.header) if title and index not in used_indices]:
        table.add_note(f"not using the column(s) {format_titles(unused)}")
    notes = sorted(routine_notes + table.notes, key=lambda note: note != role_note)
    return Recording(
        table.name,
        Path(table.name).name,
        data,
        {name: table.header[index] for name, index in roles.items()},
        table.rows[axis.order],
        np.zeros(len(axis.order), int),
        (table.name,),
        notes=[f"{table.name}: {note}" for note in notes],
        routine_notes=frozenset(f"{table.name}: {note}" for note in routine_notes),
    )


def _read_labels(table: InputTable, column: int | None) -> tuple[list[str], np.ndarray]:
    """Return the labels in natural order, and each row's index (n,) among them, which is −1 without a label."""
    if column is None:
        return ["0"], np.zeros(len(table), int)
    cells = table.columns[column]
    starts = np.flatnonzero(np.r_[True, cells[1:] != cells[:-1]])
    run_lengths = np.diff(starts, append=len(cells))
    texts = [re.sub(r"^(\d+)[.,]0+$", r"\1", str(cell)) for cell in cells[starts].tolist()]
    labels = sorted(set(texts) - {*_MISSING_LABELS, DITTO_MARK}, key=make_natural_key)
    if not labels:
        return ["0"], np.zeros(len(table), int)
    index_by_label = {label: index for index, label in enumerate(labels)}
    indices = np.repeat([index_by_label.get(text, -1) for text in texts], run_lengths)
    has_merged_cells = (indices >= 0).sum() == len(labels)  # each label stands once, at the top of its block
    inherits_mask = indices < 0 if has_merged_cells else np.repeat([text == DITTO_MARK for text in texts], run_lengths)
    return labels, indices[np.maximum.accumulate(np.where(inherits_mask, 0, np.arange(len(indices))))]


def _fill_input(table: InputTable, column: int, values: np.ndarray, axis: TimeAxis) -> np.ndarray:
    """Return the input `values` (n,) with missing cells interpolated linearly within each trajectory."""
    if not (missing_mask := np.isnan(values)).any():
        return values
    for start, stop in pairwise(axis.offsets):
        times, observed_mask = axis.times[start:stop], ~missing_mask[start:stop]
        if not observed_mask.any():
            problem = "the input has no value in this trajectory; fill it in, or set columns.u=null to ignore it"
            raise table.make_cell_error(axis.order[start], column, problem)
        values[start:stop] = np.interp(times, times[observed_mask], values[start:stop][observed_mask])
    rows = format_rows(np.sort(table.rows[axis.order[missing_mask]]))
    table.add_note(f"interpolated the input {table.header[column]!r} in {rows}")
    return values


def _read_constants(
    table: InputTable, assigned_indices: set[int | None], reserved_names: set[str], axis: TimeAxis
) -> tuple[dict[str, int], dict[str, np.ndarray]]:
    """Return the index and the values (I,) of each other numeric column that has one value per trajectory."""
    indices: dict[str, int] = {}
    constants = {}
    for index, title in enumerate(table.header):
        if index in assigned_indices or not table.is_numeric(index):
            continue
        name = re.sub(r"\W+", "_", split_unit(title)[0]).strip("_")
        values = table.parse_valid_numbers(index)[axis.order]
        low, high = (extremum.reduceat(values, axis.offsets[:-1]) for extremum in (np.fmin, np.fmax))
        if (
            name.isidentifier()
            and name not in {*reserved_names, *indices}
            and np.isfinite(low).all()
            and (low == high).all()
        ):
            indices[name], constants[name] = index, low
    return indices, constants
