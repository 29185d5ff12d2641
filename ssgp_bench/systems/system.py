"""A system given as formulas, with its symbolic and numerical equations of motion."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import sympy

from ssgp_bench.dynamics.state_space import StateSpace, number_names
from ssgp_bench.errors import InputError
from ssgp_bench.systems import mechanics
from ssgp_bench.systems.definition import build_definition, get_duration, to_list
from ssgp_bench.systems.expressions import (
    CompiledExpressions,
    compile_expressions,
    create_symbols,
    parse_mass_matrix,
    parse_scalar,
    parse_vector,
)
from ssgp_bench.systems.initial_states import InitialStateSampler
from ssgp_bench.systems.input_signals import InputSignal

MAX_DOF_COUNT = 12
MAX_INPUT_COUNT = 12
_FORMULA_KEYS = ("hamiltonian", "mass", "potential", "dissipation", "force")


@dataclass(frozen=True)
class System:
    """A mechanical system with viscous friction r, a dissipation law d and an applied force f.

    With momenta, q′ = v = ∂H/∂p and p′ = −∂H/∂q − r v − d(q, v) + f(q, v, u).
    With velocities, q′ = v and M(q) v′ + c(q, v) + ∇V(q) = −r v − d(q, v) + f(q, v, u).

    Either form of the energy works in either state space. The expressions are in `state_symbols`, `input_symbols`,
    `constant_symbols`, `parameters` and `friction_symbols`. `System(name, definition)` restores a stored system.
    """

    name: str
    definition: dict[str, Any]  # the validated keys of its file, as JSON values

    @classmethod
    def from_config(
        cls, name: str, content: Mapping[str, Any], protocol: str = "released", constants: Iterable[str] = ()
    ) -> System:
        """Validate the content of a system file.

        Args:
            name: The system's name, which seeds its generated data.
            content: The keys of its YAML file.
            protocol: Under "printed", the file's `printed` block replaces keys.
            constants: Names of known per-trajectory values that formulas may use. One that is also in
                `parameters` is known, and no longer a parameter.
        """
        try:
            definition = build_definition(content, protocol)
            identifiers = _find_identifiers(definition, _FORMULA_KEYS)
            if used := sorted(identifiers & set(constants)):
                unknown = {key: value for key, value in definition["parameters"].items() if key not in used}
                definition |= {"constants": used, "parameters": unknown}
            return cls(name, definition)._validate_formulas()
        except InputError as error:
            raise InputError(f"system {name}: {error}") from None

    def __reduce__(self) -> tuple[Any, ...]:
        return System, (self.name, self.definition)  # the cached functions are generated code, which pickle rejects

    def convert_space(self, has_momenta: bool) -> System:
        """The same system with states (q, p) or (q, v). Raises `InputError` if H is not quadratic in p for (q, v)."""
        observed = StateSpace(self.dof_count, has_momenta).names
        return System(self.name, self.definition | {"observed": observed})._validate_formulas()

    @property
    def noise(self) -> float:
        return self.definition["noise"]

    @property
    def duration(self) -> float:
        """The duration of a generated training trajectory."""
        return get_duration(self.definition)

    @cached_property
    def dof_count(self) -> int:
        """N: the largest coordinate index in the formulas."""
        count = max(self._find_max_index("[qpv]", _FORMULA_KEYS), len(to_list(self.definition.get("mass"))), 1)
        if count > MAX_DOF_COUNT:
            raise InputError(f"the formulas have {count} degrees of freedom; the limit is {MAX_DOF_COUNT}")
        return count

    @property
    def dimension(self) -> int:
        return 2 * self.dof_count

    @cached_property
    def space(self) -> StateSpace:
        """The coordinates of a state: momenta if any are observed, and otherwise velocities."""
        if "observed" not in self.definition:
            return self._formula_space
        return StateSpace(
            self.dof_count, any(str(name).startswith("p") for name in to_list(self.definition["observed"]))
        )

    @cached_property
    def observed_mask(self) -> np.ndarray:
        """(D,): whether each coordinate of `space` is observed in generated data."""
        observed = to_list(self.definition.get("observed", self.space.names))
        if not observed or any(name not in self.space.names for name in observed):
            raise InputError(f"`observed` must list coordinates among {', '.join(self.space.names)}, not {observed!r}")
        return np.isin(self.space.names, observed)

    @cached_property
    def state_symbols(self) -> list[sympy.Symbol]:
        return create_symbols(self.space.names)

    @cached_property
    def input_symbols(self) -> list[sympy.Symbol]:
        """`u`, or `u1, u2, ...`: one for each formula of `input`, or without that key those that the forces name."""
        count = len(to_list(self.definition.get("input"))) or self._find_max_index("u", ("dissipation", "force"))
        if count > MAX_INPUT_COUNT:
            raise InputError(f"the formulas have {count} inputs; the limit is {MAX_INPUT_COUNT}")
        return create_symbols(number_names("u", count))

    @cached_property
    def constant_symbols(self) -> list[sympy.Symbol]:
        """The known per-trajectory values that the formulas use, named as in `Trajectories.constants`."""
        return create_symbols(self.definition.get("constants", []))

    @cached_property
    def parameters(self) -> dict[sympy.Symbol, float]:
        """The true values in generated data, and the initial guesses in a fit."""
        values = self.definition["parameters"]
        return dict(zip(create_symbols(values), values.values(), strict=True))

    @cached_property
    def friction_symbols(self) -> list[sympy.Symbol]:
        """The viscous coefficients r (N,), which a cell's `friction` sets. As dummies they equal no parameter."""
        return [sympy.Dummy(name, real=True) for name in number_names("friction", self.dof_count)]

    @property
    def energy(self) -> sympy.Expr:
        """H, or vᵀMv/2 + V."""
        return self._dynamics.energy

    @property
    def mass_matrix(self) -> sympy.Matrix | None:
        """M (N, N), or None if the state holds momenta."""
        return self._dynamics.mass_matrix

    @cached_property
    def dissipation(self) -> list[sympy.Expr]:
        """The dissipation law d (N,), without the viscous term r v. Zeros if the file gives none."""
        return self._parse_forces("dissipation", [0] * self.dof_count)

    @cached_property
    def forces(self) -> list[sympy.Expr]:
        """(N,): p′, or M v′."""
        terms = zip(self._restoring_forces, self.friction_symbols, self._dynamics.velocities, strict=True)
        return [-restoring_force - friction * velocity for restoring_force, friction, velocity in terms]

    @cached_property
    def derivatives(self) -> list[sympy.Expr]:
        """(D,): the time derivative of each of `state_symbols`.

        A dense M is inverted symbolically, so beyond about four coordinates use `mass_matrix` and `forces`.
        """
        if self.mass_matrix is None:
            return [*self._dynamics.velocities, *self.forces]
        return [*self._dynamics.velocities, *mechanics.solve_mass_matrix(self.mass_matrix, sympy.Matrix(self.forces))]

    @cached_property
    def equations(self) -> list[sympy.Eq]:
        """For printing: `dq = ...` and `dp = ...` with momenta, and `M a = ...` with velocities."""
        if self.mass_matrix is None:
            sides = zip(create_symbols(f"d{name}" for name in self.space.names), self.derivatives, strict=True)
        else:
            accelerations = sympy.Matrix(create_symbols(number_names("a", self.dof_count)))
            sides = zip(self.mass_matrix * accelerations, self.forces, strict=True)
        return [sympy.Eq(left, right, evaluate=False) for left, right in sides]

    @cached_property
    def input_signal(self) -> InputSignal | None:
        """The input of generated trajectories, or None if the file gives none."""
        return InputSignal(self.definition) if "input" in self.definition else None

    def compute_energy(self, x: np.ndarray) -> np.ndarray:
        """The energy (...) at states (..., D)."""
        return self._energy_function(x, self._parameter_values)[..., 0]

    def field(self, x: np.ndarray, friction: float | np.ndarray, u: np.ndarray | None = None) -> np.ndarray:
        """x′ (..., D) at states (..., D), with viscous `friction` (a number or (N,)) and inputs `u` (..., U)."""
        values = self._force_function(x if u is None else np.concatenate([x, u], axis=-1), self._parameter_values)
        restoring_forces, velocities = values[..., : self.dof_count], values[..., self.dof_count :]
        forces = -restoring_forces - friction * velocities
        if self.has_mass_matrix:
            forces = np.linalg.solve(self.compute_mass_matrix(x), forces[..., None])[..., 0]
        return np.concatenate([velocities, forces], axis=-1)

    @cached_property
    def has_mass_matrix(self) -> bool:
        """Whether the state holds velocities and M is not the identity."""
        return self.mass_matrix is not None and self.mass_matrix != sympy.eye(self.dof_count)

    def compute_mass_matrix(self, x: np.ndarray) -> np.ndarray:
        """M (..., N, N) at states (..., D) that hold velocities."""
        return self._mass_function(x, self._parameter_values).reshape(*x.shape[:-1], self.dof_count, self.dof_count)

    def draw_initial_states(self, count: int, rng: np.random.Generator) -> np.ndarray:
        """States (count, D) in `space`. `starts` is stated in the coordinates of the energy's formula."""
        if self.space == self._formula_space:
            sampler = InitialStateSampler.from_config(self.definition["starts"], self.space.names, self.compute_energy)
            return sampler.draw_states(count, rng)
        source = self.convert_space(self._formula_space.has_momenta)
        rates = source._dynamics.momenta if self.space.has_momenta else source._dynamics.velocities
        convert_states = source._compile_expressions([*source.state_symbols[self.space.positions], *rates])
        return convert_states(source.draw_initial_states(count, rng), self._parameter_values)

    def _validate_formulas(self) -> System:
        variables = {*self.state_symbols, *create_symbols(self._formula_space.names), *self.input_symbols}
        for symbol in variables & {*self.parameters, *self.constant_symbols}:
            raise InputError(f"parameter {symbol} has the name of a coordinate or an input")
        try:
            _ = self.observed_mask, self.input_signal
            if sympy.Tuple(*self.forces).has(sympy.DiracDelta):
                raise InputError("the energy must be continuous; sign() belongs in `dissipation` or `force`")
            if self.mass_matrix is not None and _is_singular(self.mass_matrix):
                raise InputError("the mass matrix is singular")
        except RecursionError:
            raise InputError("a formula is nested too deeply to differentiate") from None
        except sympy.matrices.exceptions.NonInvertibleMatrixError:
            raise InputError("the mass matrix is singular") from None
        return self

    def _find_max_index(self, stem_pattern: str, keys: Iterable[str]) -> int:
        """The largest index among the variables that match `stem_pattern`. No index counts as 1, no variable as 0."""
        names = _find_identifiers(self.definition, keys) - self._parameter_namespace.keys()
        matches = (re.fullmatch(rf"{stem_pattern}([1-9]\d{{0,8}})?", name) for name in names)
        return max((int(match[1] or 1) for match in matches if match), default=0)

    @cached_property
    def _formula_space(self) -> StateSpace:
        return StateSpace(self.dof_count, self.definition["hamiltonian"] is not None)

    @cached_property
    def _parameter_namespace(self) -> dict[str, sympy.Symbol]:
        return {symbol.name: symbol for symbol in [*self.parameters, *self.constant_symbols]}

    @cached_property
    def _dynamics(self) -> mechanics.ConservativeDynamics:
        q, rates = self.state_symbols[self.space.positions], self.state_symbols[self.space.rates]
        namespace = {symbol.name: symbol for symbol in q} | self._parameter_namespace
        if self._formula_space.has_momenta:
            p = create_symbols(number_names("p", self.dof_count))
            text = self.definition["hamiltonian"]
            hamiltonian = parse_scalar("hamiltonian", text, {symbol.name: symbol for symbol in p} | namespace)
            if not hamiltonian.has(*p):
                raise InputError(f"the hamiltonian {text!r} has no momentum in it")
            if self.space.has_momenta:
                return mechanics.derive_from_hamiltonian(hamiltonian, q, p)
            return mechanics.derive_from_lagrangian(*mechanics.split_hamiltonian(hamiltonian, p), q, rates)
        mass_matrix = parse_mass_matrix(self.definition.get("mass", 1), self.dof_count, namespace)
        potential = parse_scalar("potential", self.definition.get("potential", 0), namespace)
        if not all(mass_matrix.diagonal()):
            raise InputError("the mass matrix is singular")
        if self.space.has_momenta:
            kinetic_energy = (mechanics.invert_mass_matrix(mass_matrix) * sympy.Matrix(rates)).dot(rates) / 2
            return mechanics.derive_from_hamiltonian(kinetic_energy + potential, q, rates)
        return mechanics.derive_from_lagrangian(mass_matrix, potential, sympy.zeros(self.dof_count, 1), q, rates)

    def _parse_forces(self, key: str, default: list[Any]) -> list[sympy.Expr]:
        namespace = {symbol.name: symbol for symbol in [*self.state_symbols, *self.input_symbols]}
        for stem, expressions in ("v", self._dynamics.velocities), ("p", self._dynamics.momenta):
            namespace |= zip(number_names(stem, self.dof_count), expressions, strict=True)
        namespace |= self._parameter_namespace
        return list(parse_vector(key, self.definition.get(key, default), self.dof_count, namespace))

    @cached_property
    def _restoring_forces(self) -> list[sympy.Expr]:
        """(N,): the negative of `forces` at zero viscous friction."""
        # Without `force`, each input acts on the coordinate with its index.
        input_names = [symbol.name for symbol in self.input_symbols] if "input" in self.definition else []
        applied_forces = self._parse_forces("force", input_names or [0] * self.dof_count)
        terms = zip(self._dynamics.restoring_forces, self.dissipation, applied_forces, strict=True)
        return [conservative + dissipative - applied for conservative, dissipative, applied in terms]

    def _compile_expressions(
        self, expressions: list[sympy.Expr], inputs: Iterable[sympy.Symbol] = ()
    ) -> CompiledExpressions:
        return compile_expressions(expressions, [*self.state_symbols, *inputs], list(self.parameters))

    @cached_property
    def _parameter_values(self) -> np.ndarray:
        return np.array(list(self.parameters.values()))

    @cached_property
    def _energy_function(self) -> CompiledExpressions:
        return self._compile_expressions([self.energy])

    @cached_property
    def _force_function(self) -> CompiledExpressions:
        return self._compile_expressions([*self._restoring_forces, *self._dynamics.velocities], self.input_symbols)

    @cached_property
    def _mass_function(self) -> CompiledExpressions:
        return self._compile_expressions(sympy.flatten(self.mass_matrix))


def _is_singular(matrix: sympy.Matrix) -> bool:
    """Whether a matrix of numbers is singular. One with symbols is checked at the states that are simulated."""
    return not matrix.free_symbols and np.linalg.matrix_rank(np.array(matrix, float)) < matrix.rows


def _find_identifiers(definition: Mapping[str, Any], keys: Iterable[str]) -> set[str]:
    """The identifiers in the formulas under `keys`."""
    formulas = [formula for key in keys for row in to_list(definition.get(key)) for formula in to_list(row)]
    return set(re.findall(r"\b[^\W\d]\w*", " ".join(map(str, formulas))))
