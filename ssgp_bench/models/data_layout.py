"""The columns of the data that a model was trained on."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from ssgp_bench.datasets.trajectories import Trajectories
from ssgp_bench.dynamics.state_space import StateSpace, number_names
from ssgp_bench.errors import InputError


@dataclass(frozen=True)
class DataLayout:
    """The measurement columns, inputs and known parameters of training data."""

    space: StateSpace  # of the data; the model's own state may differ
    observed_mask: tuple[bool, ...]  # (C,): whether each column of `Trajectories.measurements` has any value
    input_count: int = 0
    constant_names: tuple[str, ...] = ()

    @classmethod
    def from_data(cls, data: Trajectories) -> DataLayout:
        observed_mask = tuple(np.isfinite(data.measurements).any(axis=0).tolist())
        return cls(data.space, observed_mask, data.input_count, tuple(data.constants))

    @classmethod
    def from_header(cls, header: dict[str, Any]) -> DataLayout:
        space = StateSpace(header["dof_count"], header["has_momenta"], header["titles"], header["units"])
        return cls(space, tuple(header["observed"]), header["input_count"], tuple(header["constants"]))

    def to_header(self) -> dict[str, Any]:
        return {
            "dof_count": self.space.dof_count,
            "has_momenta": self.space.has_momenta,
            "titles": dict(self.space.titles),
            "units": dict(self.space.units),
            "observed": list(self.observed_mask),
            "input_count": self.input_count,
            "constants": list(self.constant_names),
        }

    @property
    def measurement_names(self) -> list[str]:
        """The canonical name of each of the C measurement columns."""
        names = self.space.names
        return names + number_names("acceleration", len(self.observed_mask) - len(names))

    @property
    def input_names(self) -> list[str]:
        return number_names("u", self.input_count)

    @property
    def observed_indices(self) -> np.ndarray:
        """The indices of the measurement columns that have values."""
        return np.flatnonzero(self.observed_mask)

    def check_compatibility(self, data: Trajectories, name: str) -> None:
        """Raise `InputError` unless `data`, called `name` in the message, have these coordinates and inputs."""
        if data.space.dof_count != self.space.dof_count:
            raise InputError(
                f"{name} has {data.space.dof_count} position column(s), and the model {self.space.dof_count}"
            )
        if data.input_count != self.input_count:
            expected = ", ".join(get_title(self.space, input_name) for input_name in self.input_names)
            advice = f"takes {expected}" if expected else "was fitted without inputs; columns.u=null ignores them"
            raise InputError(f"{name} has {data.input_count} input column(s), and the model {advice}")


def get_title(space: StateSpace, name: str, with_unit: bool = False) -> str:
    """The user's name for the canonical column `name`, optionally followed by its unit."""
    title, unit = space.titles.get(name, name), space.units.get(name)
    return f"{title} ({unit})" if with_unit and unit else title


def list_aliases(space: StateSpace, names: list[str], headers: dict[str, str]) -> list[list[str]]:
    """The names under which a DataFrame may hold each canonical column, the user's own first.

    `headers` has the verbatim column headers of the training file. Positions alone once had the state (q, p) with p
    the velocity, so p is accepted for v.
    """
    aliases = []
    for name in names:
        momentum_name = f"p{name[1:]}" if name[0] == "v" else name
        numbered_name = name if name[-1].isdigit() else f"{name}1"
        own_names = [headers.get(name), space.titles.get(name), get_title(space, name, with_unit=True)]
        aliases.append([*(alias for alias in own_names if alias), name, numbered_name, momentum_name])
    return aliases
