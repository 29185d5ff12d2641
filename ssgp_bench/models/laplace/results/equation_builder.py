"""The equations of motion of the active terms, as formulas. Differentiating them here saves importing SymPy."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from ssgp_bench.dynamics.equations import Coefficient, Equation
from ssgp_bench.dynamics.mechanism.mechanism_field import MechanismField
from ssgp_bench.dynamics.state_space import StateSpace, number_names
from ssgp_bench.dynamics.terms import NO_COORDINATE, BasisFunction, Role, Term
from ssgp_bench.models.laplace.results.fit_export import FitExport
from ssgp_bench.models.laplace.results.fit_findings import list_sensor_coefficients

_LAWS = {Role.VISCOUS: "{0}", Role.QUADRATIC: "{0}*abs({1})", Role.CUBIC: "{0}**3", Role.DRY: "sign({1})"}
_LAW_DEGREES = {Role.VISCOUS: 1, Role.QUADRATIC: 2, Role.CUBIC: 3, Role.DRY: 0}

# A side of an equation, the names of further factors, and a basis function.
type Summand = tuple[tuple[int, bool], tuple[str, ...], BasisFunction]


def differentiate_basis(basis: BasisFunction, d: int, dof_count: int) -> Iterator[tuple[float, BasisFunction]]:
    """∂b/∂x[d] as a sum of multiples of basis functions."""
    for position, pair in enumerate(basis.factors):
        if d in pair:
            yield (
                1.0 if d == pair[0] else -1.0,
                replace(basis, factors=basis.factors[:position] + basis.factors[position + 1 :]),
            )
    if basis.frequencies and basis.frequencies[d]:
        yield basis.frequencies[d] * (1 if basis.phase else -1), replace(basis, phase=np.pi / 2 - basis.phase)
    if basis.radial_power and d < dof_count:
        yield (
            basis.radial_power,
            BasisFunction((*basis.factors, (d, NO_COORDINATE)), radial_power=basis.radial_power - 2),
        )


@dataclass(eq=False)
class EquationBuilder:
    """Equation i is that of the force on coordinate i. With momenta, N + i is that of dq and 2N + i that of v."""

    export: FitExport
    dynamics: MechanismField
    estimates: list[Coefficient] = field(default_factory=list)
    descriptions: dict[int, tuple[str, str, float]] = field(default_factory=dict)  # kind, formula and factor

    @cached_property
    def active_terms(self) -> dict[int, Term]:
        terms, fit = self.dynamics.terms, self.export.fit
        return {index: terms[index] for index in fit.active[: len(terms)].nonzero()[0].tolist()}

    @cached_property
    def space(self) -> StateSpace:
        return StateSpace(len(self.dynamics.scales) // 2, self.dynamics.has_momenta)

    def build_equations(self) -> list[Equation]:
        """Also fills `estimates` and `descriptions`."""
        count, fit = self.space.dof_count, self.export.fit
        sensors = list_sensor_coefficients(self.export)
        origins = {d: index for d, index in self.export.layout.origin_indices.items() if index in sensors}
        is_physical = (self.export.transform == np.eye(2 * count)).all()
        self.estimates += [sensors.pop(index) for index in origins.values()]
        shifted = {d: f"({self.space.names[d]} - {{{k}}})" for k, d in enumerate(origins) if is_physical}
        sides: dict[tuple[int, bool], list[str]] = defaultdict(list)
        for index, term in self.active_terms.items():
            summands = {key: number for key, number in self._expand_term(term).items() if abs(number) > 1e-12}
            (_, names, basis), leading = next(iter(summands.items()))
            is_unit_mass = term.is_diagonal_mass and fit.parameters[index] == 1
            for (side, other_names, other_basis), number in summands.items():
                ratio = number / leading
                factors = [_format_ratio(abs(ratio))] * (abs(abs(ratio) - 1) > 1e-12) + [
                    f"{{{len(self.estimates)}}}"
                ] * (not is_unit_mass)
                product = self._format_product(other_basis, other_names, shifted)
                sides[side].append(("- " if ratio < 0 else "+ ") + "*".join(factors + [product] * (product != "1")))
            if not is_unit_mass:
                self._add_estimate(index, term, names, basis, leading)
        self.estimates += sensors.values()
        for i in range(count if fit.kernel.components else 0):
            arguments = ", ".join(self.space.names if self.space.has_momenta else self.space.names[:count])
            sides[i, False].append(f"+ gaussian_force{i + 1 if count > 1 else ''}({arguments})")
            if any(component.depends_on_momenta for component in fit.kernel.components):
                sides[count + i, False].append(f"+ gaussian_velocity{i + 1 if count > 1 else ''}({arguments})")
        for i in range(count if self.space.has_momenta else 0):
            sides[i, True], sides[count + i, True] = [f"d{self.space.names[count + i]}"], [f"d{self.space.names[i]}"]
            if not self._has_constant_masses:
                sides[count + i, False].insert(0, self._name("v", i))
                sides[2 * count + i, False] = [shifted.get(count + i, self.space.names[count + i])]
        order = sorted({index for index, _ in sides}, key=lambda index: (-(index // count), index))
        return [
            Equation(*(" ".join(sides[i, left]).removeprefix("+ ") or "0" for left in (True, False))) for i in order
        ]

    @cached_property
    def _has_constant_masses(self) -> bool:
        return all(term.is_diagonal_mass for term in self.active_terms.values() if term.role == Role.MASS)

    def _name(self, stem: str, i: int) -> str:
        return number_names(stem, self.space.dof_count)[i]

    def _expand_term(self, term: Term) -> dict[Summand, float]:
        """The multiple of each summand per unit weight. The first one is that which names the coefficient."""
        count, has_momenta, i, j = self.space.dof_count, self.space.has_momenta, term.first, term.second
        result: dict[Summand, float] = defaultdict(float)

        def add_derivative(side: tuple[int, bool], d: int, number: float, *names: str) -> None:
            for slope, basis in differentiate_basis(term.basis, d, count):
                result[side, tuple(sorted(names)), basis] += number * slope

        if term.role == Role.ENERGY:
            for k in range(count):
                add_derivative((k, False), k, -1.0)
                add_derivative((count + k, False), count + k, 1.0)
        elif term.role == Role.INPUT:
            result[(i, False), (number_names("u", self.dynamics.input_count)[j],), term.basis] = 1.0
        elif term.is_friction:
            parts = (
                ("- " if sign < 0 else "+ ") + self._name("dq" if has_momenta else "v", k)
                for k, sign in term.direction.items()
            )
            speed = " ".join(parts).removeprefix("+ ")
            law = _LAWS[term.role].format(speed if len(term.direction) == 1 else f"({speed})", speed)
            result |= {((k, False), (law,), term.basis): -sign for k, sign in term.direction.items()}
        elif has_momenta and self._has_constant_masses:
            result[(count + i, False), (), BasisFunction(((count + i, NO_COORDINATE),))] = 1.0
        else:
            for row, column in dict.fromkeys([(i, j), (j, i)]):
                side, stem = ((2 * count + row, True), "v") if has_momenta else ((row, True), "a")
                result[side, (self._name(stem, column),), term.basis] = 1.0
                for k in range(count):
                    names = self._name("v", row), self._name("v", column)
                    add_derivative((k, not has_momenta), k, 0.5 if has_momenta else -0.5, *names)
                    if not has_momenta:
                        add_derivative(side, k, 1.0, self._name("v", k), names[1])
        return result

    def _add_estimate(
        self, index: int, term: Term, names: tuple[str, ...], basis: BasisFunction, factor: float
    ) -> None:
        kinds = {
            Role.ENERGY: "hamiltonian" if self.space.has_momenta else "potential",
            Role.MASS: "mass",
            Role.INPUT: "input",
        }
        text, note = self._format_product(basis, names, {}), ""
        if (
            term.role == Role.ENERGY
            and 0 < max(map(abs, basis.frequencies), default=0) < 0.5
            and not self.space.has_momenta
        ):
            note = f"{np.radians(factor * self.export.fit.parameters[index]):.5g} in radians"
        if term.role == Role.MASS and self._is_linear and not self.space.has_momenta:
            note = "rests on the preference for a diagonal mass matrix"
        options = {"unit_powers": self._compute_unit_powers(term, basis), "note": note}
        estimate = self.export.make_coefficient(index, text, kinds.get(term.role, "friction"), factor, **options)
        if term.role == Role.MASS and self.space.has_momenta and self._has_constant_masses:
            relative_error = (estimate.upper - estimate.value) / estimate.value
            value = 1 / estimate.value
            estimate = replace(
                estimate, value=value, lower=value * (1 - relative_error), upper=value * (1 + relative_error)
            )
            self.descriptions[index] = "mass", self.space.names[term.first], 1.0
        self.estimates.append(estimate)
        self.descriptions.setdefault(index, ("coefficient", text, factor))

    @cached_property
    def _is_linear(self) -> bool:
        bases = [term.basis for term in self.active_terms.values()]
        return not any(basis.frequencies or basis.radial_power or len(basis.factors) > 2 for basis in bases)

    def _compute_unit_powers(self, term: Term, basis: BasisFunction) -> dict[str, float]:
        """The unit of the summand's side of its equation, divided by that of the summand."""
        count, names, has_momenta = self.space.dof_count, self.space.names, self.space.has_momenta
        powers: dict[str, float] = defaultdict(float)

        def multiply(d: int, power: float, time_power: int = 0) -> None:
            is_velocity = d >= count and not has_momenta
            powers[names[d - count * is_velocity]] += power
            powers["t"] -= power * (time_power + is_velocity)

        if term.role == Role.MASS and has_momenta:
            sign = 1 if self._has_constant_masses else -1
            multiply(term.second, sign, 1)
            multiply(count + term.first, -sign)
            basis = term.basis
        elif term.role == Role.MASS:
            multiply(term.first, 1)
            multiply(term.second, -1)
        else:
            side = next(iter(self._expand_term(term)))[0][0]
            multiply(side + count if side < count else side - count, 1, 1)
        if term.role == Role.INPUT:
            powers[number_names("u", self.dynamics.input_count)[term.second]] -= 1
        multiply(term.first, -_LAW_DEGREES.get(term.role, 0), 1)
        multiply(0, -basis.radial_power)
        multiply(count, -basis.is_speed)
        for first, _ in basis.factors:
            multiply(first, -1)
        return {name: power for name, power in powers.items() if power}

    def _format_product(self, basis: BasisFunction, names: tuple[str, ...], shifted: dict[int, str]) -> str:
        coordinates = [shifted.get(d, name) for d, name in enumerate(self.space.names)]
        factors = [
            coordinates[a] if b == NO_COORDINATE else f"({coordinates[a]} - {coordinates[b]})" for a, b in basis.factors
        ]
        if basis.frequencies:
            angle = " ".join(_format_angle(value, coordinates[d]) for d, value in enumerate(basis.frequencies) if value)
            angle = angle.removeprefix("+ ")
            factors.append(f"{'sin' if basis.phase else 'cos'}({angle[1:-1] if angle in shifted.values() else angle})")
        if basis.radial_power:
            squares = " + ".join(f"{name}**2" for name in coordinates[: self.space.dof_count])
            factors.append(
                f"sqrt({squares})**({basis.radial_power})"
                if basis.radial_power % 2
                else f"({squares})**({basis.radial_power // 2})"
            )
        if basis.is_speed:
            factors.append(f"sqrt({' + '.join(f'{name}**2' for name in coordinates[self.space.dof_count :])})")
        return (
            "*".join(text if power == 1 else f"{text}**{power}" for text, power in Counter([*factors, *names]).items())
            or "1"
        )


def _format_ratio(ratio: float) -> str:
    """A factor that differentiation gives; with an angle in degrees it is a multiple of pi/180."""
    multiple = round(np.degrees(ratio), 9)
    return f"{ratio:.12g}" if 2 * multiple % 1 else f"{multiple:g}*pi/180".removeprefix("1*")


def _format_angle(frequency: float, name: str) -> str:
    sign, size = "- " if frequency < 0 else "+ ", abs(frequency)
    if abs(np.degrees(size) - round(np.degrees(size))) < 1e-9:
        size, name = np.degrees(size), f"pi*{name}/180"
    return sign + (name if abs(size - 1) < 1e-9 else f"{size:.6g}*{name}")
