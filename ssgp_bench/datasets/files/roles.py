"""Assignment of a table's columns to roles: `trajectory`, `t`, `q`, `p`, `v`, `acceleration` and `u`."""

import re
import shlex
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np

from ssgp_bench.datasets.files.parsing.titles import (
    TIME_UNITS,
    do_units_conflict,
    is_unit,
    normalise_name,
    normalise_unit,
    split_any_unit,
)
from ssgp_bench.datasets.files.table import InputTable, format_titles
from ssgp_bench.datasets.files.usual_names import (
    FOREIGN_UNITS,
    classify_title,
    get_suffix,
    has_time_word,
    make_suffix_key,
)
from ssgp_bench.dynamics.state_space import number_names
from ssgp_bench.errors import InputError

type Columns = Mapping[str, Any]
type Group = dict[str, int]  # the columns of one kind, by suffix: "" for `q`, "1" for `q1`, "x" for `vx`

MEASURED_KINDS = ("q", "p", "v", "acceleration")

_ROLE = re.compile(r"(trajectory|t)|(q|p|v|acceleration|u)(\d{0,2})")
_OPTION_CHOICES = {
    "clock": ("wrap", "restart", "unordered"),
    "date_order": ("dmy", "mdy", "ymd"),
    "decimal": ("point", "comma"),
}
_OPTIONS = ("sampling_rate", "time_unit", "sheet", *_OPTION_CHOICES)
_LABEL_NAMES = ("trajectory", "traj", "run", "trial", "segment", "take")
_TIME_NAMES = ("t", "time", "timestamp")
_ROW_COUNTER_NAMES = {"", "index", "frame", "sample", "row", "n", "no", "i", "step", "unnamed:0"}


@dataclass(frozen=True)
class ColumnSettings:
    """The validated content of the `columns` argument."""

    references: dict[str, dict[str, str | None]]  # by kind and suffix: a title or a column number; {} disables a kind
    options: dict[str, Any]
    known: dict[str, dict[str, str]]  # by kind and suffix: the titles of an earlier recording

    def is_expected(self, title: str) -> bool:
        """Whether `title` could have a role, which identifies the header row."""
        name = normalise_name(title)
        titles: list[Mapping[str, str | None]] = [*self.references.values(), *self.known.values()]
        return (
            any(name == normalise_name(each) for group in titles for each in group.values() if each)
            or (bool(_ROLE.fullmatch(name)) and title != "V")
            or self.is_label(title)
            or has_time_word(title)
            or (not is_unit(title) and classify_title(title, "") is not None)
        )

    def is_label(self, title: str) -> bool:
        """Whether `title` names the column of trajectory labels."""
        given = self.references.get("trajectory", {}).get("") or self.known.get("trajectory", {}).get("") or "traj"
        return normalise_name(title) in (*_LABEL_NAMES, normalise_name(given))


def parse_column_settings(columns: Columns | None, known: Mapping[str, str] | None = None) -> ColumnSettings:
    """Validate `columns`, and group its references and the `known` titles by kind."""
    if not isinstance(columns := {} if columns is None else columns, Mapping):
        raise InputError(f"columns must map roles to column names, as in columns.q=angle; got {columns!r}")
    settings = ColumnSettings({}, {key: columns[key] for key in _OPTIONS if columns.get(key) is not None}, {})
    for key, value in columns.items():
        if key in _OPTIONS or (key == "t" and value is None):
            continue
        if not (match := _ROLE.fullmatch(str(key))):
            keys = ", ".join(["trajectory", "t", *MEASURED_KINDS, "u", *_OPTIONS])
            raise InputError(f"columns has the key {key!r}; its keys are {keys}, as in columns.q=angle")
        group = settings.references.setdefault(match[1] or match[2], {})
        if isinstance(value, Sequence) and not isinstance(value, str):
            if match[1] or match[3]:
                raise InputError(f"columns.{key} must name one column; got {list(value)}")
            suffixes = number_names("", len(value))
            group |= {suffix: None if item is None else str(item) for suffix, item in zip(suffixes, value, strict=True)}
        elif value is not None:
            group[match[3] or ""] = str(value)
    for key, choices in _OPTION_CHOICES.items():
        if settings.options.get(key, choices[0]) not in choices:
            raise InputError(f"columns.{key} must be one of {', '.join(choices)}; got {settings.options[key]!r}")
    rate = settings.options.get("sampling_rate", 1)
    if isinstance(rate, bool) or not isinstance(rate, Real) or not 0 < float(rate) < np.inf:
        raise InputError(f"columns.sampling_rate must be a positive number of rows per second; got {rate!r}")
    for role, title in (known or {}).items():
        if match := _ROLE.fullmatch(role):
            settings.known.setdefault(match[1] or match[2], {})[match[3] or ""] = title
    return settings


def get_time_unit(table: InputTable, index: int) -> str:
    """Return the column's unit if it is one of time, or ''. The whole title may be the unit, as in `millis`."""
    title = table.header[index]
    unit = table.get_unit(index) or (normalise_unit(title) if len(title) > 1 else "")
    return unit if normalise_unit(unit) in TIME_UNITS else ""


class RoleAssignment:
    """The roles of one table's columns.

    For each kind, the first of these that applies is used: the user's reference, an earlier recording's title, the
    canonical name, a usual name. Failing all, the only column that varies besides the time is the position.
    """

    def __init__(self, table: InputTable, settings: ColumnSettings) -> None:
        self._table, self._settings = table, settings
        self._groups: dict[str, Group] = {}
        self._trajectory_indices = np.zeros(len(table), int)
        for kind, references in settings.references.items():
            self._groups[kind] = {}
            for suffix, reference in references.items():
                if reference is not None:
                    self._groups[kind][suffix] = self._resolve_reference(reference)
        self.inferred_indices: set[int] = set()  # the columns whose role is a guess that the user should see
        for kind, titles in settings.known.items():
            self._apply_known_titles(kind, titles)
        self.label_index = self._assign_single("trajectory", self._find_label_column)
        self.time_index = self._assign_single("t", self._find_time_column)

    def assign_signals(self, trajectory_indices: np.ndarray) -> tuple[int, dict[str, int]]:
        """Return the number of degrees of freedom, and the column index of each canonical name that is present."""
        self._trajectory_indices = trajectory_indices
        groups, settings = self._groups, self._settings
        # A model that was fitted without inputs or accelerations takes none from a later file.
        groups |= {kind: {} for kind in ("u", "acceleration") if settings.known and kind not in settings.known | groups}
        if groups.get("p") and groups.get("v"):
            raise InputError("columns names both momenta (p) and velocities (v); give one of the two")
        for kind in (*MEASURED_KINDS, "u"):
            if kind not in groups and not (kind in "pv" and (groups.get("p") or groups.get("v"))):
                self._assign_group(kind, self._find_canonical_group(kind))
                if not groups[kind]:
                    self._assign_group(kind, self._find_usual_group(kind))
        if not any(groups.get(kind) for kind in ("q", "v", "acceleration")):
            self._assign_lone_column()
        suffixes = self._align_suffixes()
        roles = {kind: groups[kind][""] for kind in ("trajectory", "t") if groups.get(kind)}
        for kind in MEASURED_KINDS:
            names = zip(number_names(kind, len(suffixes)), suffixes, strict=True)
            roles |= {name: groups[kind][suffix] for name, suffix in names if suffix in groups.get(kind, {})}
        inputs = [groups["u"][suffix] for suffix in sorted(groups.get("u", {}), key=make_suffix_key)]
        return len(suffixes), roles | dict(zip(number_names("u", len(inputs)), inputs, strict=True))

    def _is_varying(self, index: int) -> bool:
        """Whether the numeric column `index` changes within some trajectory."""
        values = self._table.parse_valid_numbers(index)
        rows = np.flatnonzero(np.isfinite(values) & (self._trajectory_indices >= 0))
        representatives = np.empty(self._trajectory_indices.max() + 1)
        representatives[self._trajectory_indices[rows]] = values[rows]
        return bool((values[rows] != representatives[self._trajectory_indices[rows]]).any())

    @property
    def _free_indices(self) -> list[int]:
        assigned = {index for group in self._groups.values() for index in group.values()}
        return [index for index in range(len(self._table.header)) if index not in assigned]

    def _resolve_reference(self, reference: str) -> int:
        table = self._table
        index = table.find_column(reference)
        if index is None and reference.isdecimal():
            if not 1 <= int(reference) <= len(table.header):
                raise InputError(f"{table.name} has no column {reference}; its columns are 1 to {len(table.header)}")
            index = int(reference) - 1
        if index is None:
            raise table.make_missing_column_error(reference)
        if index not in self._free_indices:
            raise InputError(f"columns names {reference!r} twice")
        return index

    def _apply_known_titles(self, kind: str, titles: dict[str, str]) -> None:
        table = self._table
        if kind in self._groups or (kind in ("p", "v") and any(map(self._settings.references.get, "pv"))):
            return
        free_indices = self._free_indices
        group = {
            suffix: index
            for suffix, title in titles.items()
            if (index := table.find_column(title)) is not None and index in free_indices
        }
        # An earlier `t` must not claim the temperature `T (C)` of a file whose time has another name.
        is_foreign = kind == "t" and any(
            normalise_unit(table.get_unit(i)) in FOREIGN_UNITS[kind] for i in group.values()
        )
        if len(group) == len(titles) and not is_foreign:
            self._groups[kind] = group

    def check_known_units(self, roles: Mapping[str, int]) -> None:
        """Raise `InputError` if a column's unit differs from the earlier recording's for the same role."""
        for kind, titles in self._settings.known.items():
            for suffix, title in titles.items():
                index = roles.get(kind + suffix)
                if index is not None and do_units_conflict(split_any_unit(title)[1], self._table.get_unit(index)):
                    raise InputError(
                        f"{self._table.name}: column {self._table.header[index]!r} has another unit than {title!r}, "
                        "which the model is fitted to; convert it"
                    )

    def _assign_single(self, kind: str, find_column: Callable[[], int | None]) -> int | None:
        if kind not in self._groups and (index := find_column()) is not None:
            self._groups[kind] = {"": index}
        return self._groups.get(kind, {}).get("")

    def _find_named_columns(self, name: str) -> list[int]:
        """Return the free columns called `name`, without those whose unit shows another quantity."""
        table, foreign_units = self._table, FOREIGN_UNITS.get(name.rstrip("0123456789"), ())
        indices = [
            index
            for index in self._free_indices
            if normalise_name(table.header[index]) == name
            and normalise_unit(table.get_unit(index)) not in foreign_units
        ]
        for is_preferred in (lambda title: title == name), (lambda title: title.startswith(name)):
            indices = [index for index in indices if is_preferred(table.header[index])] or indices
        if len(indices) > 1:
            raise InputError(f"{table.name}: columns {indices[0] + 1} and {indices[1] + 1} are both named {name!r}")
        return indices

    def _find_label_column(self) -> int | None:
        return next((index for name in _LABEL_NAMES for index in self._find_named_columns(name)), None)

    def _find_time_column(self) -> int | None:
        table = self._table
        named = [index for name in _TIME_NAMES for index in self._find_named_columns(name)]
        capital_t = [index for index in named if split_any_unit(table.header[index])[0] == "T"]
        if preferred := [index for index in named if index not in capital_t]:
            return preferred[0]
        candidates = [index for index in self._free_indices if has_time_word(table.header[index])]
        candidates += [index for index in self._free_indices if get_time_unit(table, index)]
        candidates += [index for index in self._free_indices if table.is_temporal(index)]
        if not table.has_header and len(table.header) == 2 and 0 in self._free_indices:
            candidates.append(0)
        clock_indices = [index for index in dict.fromkeys(candidates) if self._is_advancing(index)]
        if len({get_suffix(table.header[index]) for index in clock_indices} - {""}) > 1:
            raise self._make_side_by_side_error(clock_indices)
        for index in clock_indices:
            if index not in capital_t:
                self.inferred_indices.add(index)
            return index
        return next(filter(self._is_capital_t_the_time, capital_t), None)

    def _is_capital_t_the_time(self, index: int) -> bool:
        """Whether the other titles are in capitals too, or `T` has a unit, or no unknown column could be the time."""
        table = self._table
        if table.get_unit(index) or "".join(split_any_unit(title)[0] for title in table.header).isupper():
            return True
        self.inferred_indices.add(index)
        rivals = [
            other
            for other in self._free_indices
            if not self._settings.is_expected(table.header[other])
            and normalise_name(table.header[other]) not in _ROW_COUNTER_NAMES
        ]
        return self._is_advancing(index) and (len(table) == 1 or not any(map(self._is_advancing, rivals)))

    def _is_advancing(self, index: int) -> bool:
        """Whether the column could be a clock: it holds differing times, or numbers that rarely decrease."""
        table = self._table
        if table.is_temporal(index):
            return len(table) == 1 or bool((table.columns[index] != table.columns[index][0]).any())
        if not table.is_numeric(index):
            return False
        values = table.parse_valid_numbers(index)
        steps = np.diff(values[np.isfinite(values)])
        if self.label_index is not None:
            labels = table.columns[self.label_index][np.isfinite(values)]
            steps = steps[labels[1:] == labels[:-1]]
        return not len(steps) or bool((steps > 0).sum() > 4 * (steps < 0).sum())

    def _is_signal(self, index: int, may_be_constant: bool = False) -> bool:
        """Whether the column can hold a signal. A constant column, such as `omega`, is usually a parameter."""
        if not self._table.is_numeric(index):
            return False
        value_count = np.isfinite(self._table.parse_valid_numbers(index)).sum()
        is_initial_state = bool(self._settings.known) and value_count <= self._trajectory_indices.max() + 1
        return bool(value_count) and (may_be_constant or is_initial_state or self._is_varying(index))

    def _make_side_by_side_error(self, indices: list[int]) -> InputError:
        return InputError(
            f"{self._table.name}: {format_titles([self._table.header[index] for index in indices])} seem to be runs "
            "side by side; stack them with a trajectory column, save one file per run, or choose one run with "
            "columns.t=NAME columns.q=NAME"
        )

    def _find_canonical_group(self, kind: str) -> Group:
        table = self._table
        matches = (_ROLE.fullmatch(normalise_name(table.header[index])) for index in self._free_indices)
        suffixes = {match[3] for match in matches if match and match[2] == kind}
        group = {suffix: index for suffix in sorted(suffixes) for index in self._find_named_columns(kind + suffix)}
        if kind in ("q", "p"):
            return group
        # V and U usually mean a voltage or an energy, unless the other titles are in capitals too.
        position_titles = [table.header[index] for index in self._groups.get("q", {}).values()]
        allows_capital = len(kind) > 1 or any(title.startswith("Q") for title in position_titles)
        return {
            suffix: index
            for suffix, index in group.items()
            if (allows_capital or table.header[index][0].islower())
            and self._is_signal(index, kind == "u" or bool(self._settings.known))
        }

    def _find_usual_group(self, kind: str) -> Group:
        """Return the columns with a usual name for `kind`, if they form one family such as `theta1, theta2`."""
        table = self._table
        families: dict[str, list[tuple[str, int]]] = defaultdict(list)
        for index in self._free_indices:
            match = classify_title(table.header[index], table.get_unit(index))
            if table.header[index] == "a" and self._groups.get("v"):
                match = "acceleration", "a", ""
            if match and match[0] == kind and self._is_signal(index, kind == "u"):
                is_magnitude = "speed" in match[1] and not (table.parse_valid_numbers(index) < 0).any()
                if not (is_magnitude and self._groups.get("q")):
                    families[match[1]].append((match[2], index))
        members = [member for family in families.values() for member in family]
        indices = sorted(index for _, index in members)
        if kind == "q" and len(members) > 1 and set(" ".join(families).split()) & set(_LABEL_NAMES):
            raise self._make_side_by_side_error(indices)
        is_ambiguous = len(families) > 1 or len(dict(members)) < len(members)
        if kind == "u" and is_ambiguous:
            members = [(str(number), index) for number, index in enumerate(indices, 1)]
        elif is_ambiguous or (len(members) > 1 and "" in dict(members) and kind == "q"):
            if any(self._groups.get(other) for other in ("q", "v")):
                return {}
            titles = [table.header[index] for index in indices]
            numbers = ",".join(str(index + 1) for index in indices)
            raise InputError(
                f"{table.name}: each of {format_titles(titles)} could be {kind}; choose one by name or number, as in "
                f"columns.{kind}={indices[0] + 1}, or several, as in {shlex.quote(f'columns.{kind}=[{numbers}]')}"
            )
        self.inferred_indices.update(indices)
        return {suffix: index for suffix, index in members if suffix or len(members) == 1}

    def _assign_group(self, kind: str, group: Group) -> None:
        """Assign a group that was found by name. A derivative is used only if its coordinate can be identified."""
        reference = self._groups.get("q") or self._groups.get("v")
        if kind in ("v", "acceleration") and reference and group:
            table = self._table
            title_suffixes = {get_suffix(table.header[index]): suffix for suffix, index in reference.items()}
            if len(reference) == len(group) == 1 and "" in (*group, *title_suffixes):
                has_other_position = any(map(self._is_signal, self._find_position_names()))
                is_canonical = normalise_name(table.header[next(iter(reference.values()))]) == "q"
                matched = dict(zip(reference, group.values(), strict=True))
                group = matched if is_canonical or not has_other_position else {}
            elif len(title_suffixes) == len(reference) and "" not in title_suffixes:
                group = {title_suffixes[suffix]: index for suffix, index in group.items() if suffix in title_suffixes}
            else:
                group = {suffix: index for suffix, index in group.items() if suffix and suffix in reference}
        self._groups[kind] = group

    def _find_position_names(self) -> list[int]:
        """Return the free columns that have a usual name of a position."""
        table = self._table
        matches = {index: classify_title(table.header[index], table.get_unit(index)) for index in self._free_indices}
        return [index for index, match in matches.items() if match and match[0] == "q"]

    def _assign_lone_column(self) -> None:
        table, groups = self._table, self._groups
        guessed_inputs = [index for index in groups.get("u", {}).values() if index in self.inferred_indices]
        free_signals = [
            index
            for index in self._free_indices
            if normalise_name(table.header[index]) not in _ROW_COUNTER_NAMES
            and self._is_signal(index)
            and not has_time_word(table.header[index])
        ]
        # A force sensor alone measures the response. An empty or constant `angle` is refused later, with that cause.
        candidates = free_signals or guessed_inputs or self._find_position_names()
        if len(candidates) != 1 or groups.get("p") or "q" in self._settings.references:
            advice = "; name the position by its title or number, as in columns.q="
            raise table.make_missing_column_error("q", advice + (str(candidates[0] + 1) if candidates else "NAME"))
        groups["q"] = {"": candidates[0]}
        groups["u"] = {suffix: index for suffix, index in groups.get("u", {}).items() if index != candidates[0]}
        self.inferred_indices.add(candidates[0])

    def _align_suffixes(self) -> list[str]:
        """Return the suffix of each degree of freedom, after checking that the kinds agree on them."""
        table, references = self._table, self._settings.references
        groups = {kind: self._groups[kind] for kind in MEASURED_KINDS if self._groups.get(kind)}
        declared = {suffix for kind in MEASURED_KINDS for suffix in references.get(kind, {})}
        if len(declared) < 2 and all(len(group) == 1 for group in groups.values()):
            suffixes = {suffix for group in groups.values() for suffix in group}
            if len(suffixes - {""}) < 2:
                self._groups |= {kind: {"": next(iter(group.values()))} for kind, group in groups.items()}
                return [""]
        ordered = sorted(declared.union(*groups.values()), key=make_suffix_key)
        listed = format_titles([table.header[index] for group in groups.values() for index in group.values()])
        if "" in ordered:
            raise InputError(
                f"{table.name} has the state columns {listed}; use either q, p or q1, q2, ..., p1, p2, ..."
            )
        for kind in "qp" if "p" in groups else ():
            for suffix in ordered:
                if suffix not in groups.get(kind, {}) and suffix not in references.get(kind, {}):
                    raise InputError(
                        f"{table.name} has the state columns {listed} but no {kind + suffix!r}: positions and momenta "
                        "come in pairs, or else give positions alone"
                    )
        return ordered
