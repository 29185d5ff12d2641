"""The algebra, against SymPy's commutative modules, against Singular, and against known answers."""

import random
import shutil
import subprocess
import threading

import numpy as np
import pytest
import sympy

from ssgp_bench.errors import InputError
from ssgp_bench.operators.algebra import operator_matrices, smith
from ssgp_bench.operators.algebra.deadline import enforce_timeout
from ssgp_bench.operators.algebra.derivation import derive_solutions
from ssgp_bench.operators.algebra.ring import OperatorRing
from ssgp_bench.operators.problems.linear_operators import (
    Jet,
    OperatorParser,
    apply_column,
    apply_row,
    compose_operators,
    transpose_operators,
)
from ssgp_bench.operators.problems.problem import Problem, read_definition

X, Y, Z, T = sympy.symbols("x y z t")


def parse_rows(inputs, outputs, *formulas):
    parser = OperatorParser(inputs, outputs.split(), {})
    return [parser.split_affine(parser.parse_expression(text), text)[0] for text in formulas]


def make_random_rows(seed, inputs, row_count, output_count, degree, coefficients=(1,)):
    rng = random.Random(seed)
    rows = [{} for _ in range(row_count)]
    for row in rows:
        for component in [*range(output_count), rng.randrange(output_count)]:
            axes = rng.choices(range(len(inputs)), k=rng.randint(0, degree))
            jet = Jet.make_identity(component, len(inputs))._replace(order=tuple(map(axes.count, range(len(inputs)))))
            row[jet] = sympy.S(rng.choice([-2, -1, 1, 3]) * rng.choice(coefficients))
    return rows


def to_polynomials(operator, output_count, inputs):
    entries = [sympy.S.Zero] * output_count
    for jet, coefficient in operator.items():
        entries[jet.function] += coefficient * sympy.prod(x**n for x, n in zip(inputs, jet.order, strict=True))
    return entries


@pytest.mark.parametrize("seed", range(8))
def test_right_kernel_matches_sympy_syzygy_module(seed):
    inputs, row_count, output_count = [X, Y], 1 + seed % 2, 3
    rows = make_random_rows(seed, inputs, row_count, output_count, 2)
    ring = sympy.QQ.old_poly_ring(*inputs)
    columns = [to_polynomials(column, row_count, inputs) for column in transpose_operators(rows, output_count)]
    expected = ring.free_module(row_count).submodule(*columns).syzygy_module()
    actual = [
        to_polynomials(item, output_count, inputs)
        for item in operator_matrices.compute_right_kernel(OperatorRing(inputs, rows), rows, output_count)
    ]
    assert ring.free_module(output_count).submodule(*actual) == expected
    for index, column in enumerate(actual):
        others = actual[:index] + actual[index + 1 :]
        assert not others or not ring.free_module(output_count).submodule(*others).contains(column)


@pytest.mark.parametrize("seed", range(4))
def test_intersection_matches_sympy(seed):
    inputs = [X, Y]
    first, second = make_random_rows(seed, inputs, 2, 2, 1), make_random_rows(seed + 50, inputs, 1, 2, 2)
    actual = operator_matrices.intersect_columns(OperatorRing(inputs, first + second), first, second, 2)
    free = sympy.QQ.old_poly_ring(*inputs).free_module(2)
    first_module, second_module, intersection = (
        free.submodule(*(to_polynomials(c, 2, inputs) for c in m)) for m in (first, second, actual)
    )
    assert intersection == first_module.intersect(second_module)


# Each algebra: its inputs, Singular's variables, the non-zero commutators [later, earlier], and its relations.
ALGEBRAS = {
    "weyl": ([X, Y, Z], "x y z dx dy dz", {"dx x": "1", "dy y": "1", "dz z": "1"}, "0"),
    "waves": ([X, Y], "x y s c dx dy", {"dx x": "1", "dy y": "1", "dx s": "c", "dx c": "-s"}, "s^2+c^2-1"),
    "shifts": ([X], "x dx up down", {"dx x": "1", "up x": "up", "down x": "-down"}, "up*down-1"),
}
SYSTEMS = [
    ("weyl", 2, ["diff(u, x) - x^3*v"]),
    ("weyl", 3, ["x*u + y*v + z*w", "diff(u, x) + diff(v, y) + diff(w, z)"]),
    ("weyl", 3, ["diff(u, y) - diff(v, x) + z*w"]),
    ("weyl", 2, ["diff(x*u, x) + diff(v, y)"]),
    ("weyl", 2, ["x*diff(u, x) + y*diff(v, x, 2) - 2*v"]),
    ("waves", 2, ["diff(sin(x)*u, x) + diff(v, y)"]),
    ("waves", 3, ["diff(u, y) - (y^2 - sin(x)^4)*v", "diff(u, x) + (y^2 - sin(x)^4)*w"]),
    ("waves", 2, ["diff(u, x) - cos(x)*v"]),
    ("shifts", 2, ["u(x + 1) - x*u - v"]),
    ("shifts", 2, ["u(x + 1) - x*v(x - 1) + v"]),
    ("shifts", 2, ["diff(u, x) - v(x + 1) + v"]),
    *(("weyl", 3, seed) for seed in range(4)),
]


def format_singular_module(operators, inputs):
    def format_term(jet, coefficient):
        coefficient = sympy.expand(coefficient).subs({sympy.sin(X): sympy.Symbol("s"), sympy.cos(X): sympy.Symbol("c")})
        terms = (item.as_coeff_Mul() for item in sympy.Add.make_args(coefficient))
        text = "+".join(f"({index})*{rest}" for index, rest in terms).replace("**", "^")
        factors = [f"d{x}^{n}" for x, n in zip(inputs, jet.order, strict=True) if n]
        factors += [f"{'up' if step > 0 else 'down'}^{abs(step)}" for step in jet.shift if step]
        return "*".join([f"({text})", *factors, f"gen({jet.function + 1})"])

    return ",".join("+".join(format_term(*item) for item in operator.items()) or "0" for operator in operators) or "0"


@pytest.mark.skipif(shutil.which("Singular") is None, reason="Singular is not installed")
@pytest.mark.parametrize(("kind", "output_count", "system"), SYSTEMS)
def test_left_and_right_kernels_match_singular(kind, output_count, system):
    inputs, variables, commutators, relation = ALGEBRAS[kind]
    if isinstance(system, int):
        rows = make_random_rows(system, inputs, 1, output_count, 1, coefficients=(1, X, Y))
    else:
        rows = parse_rows(inputs, "u v w", *system)
    ring = OperatorRing(inputs, rows)
    columns = operator_matrices.compute_right_kernel(ring, rows, output_count)
    left_kernel = operator_matrices.compute_left_kernel(ring, columns, output_count)
    names = variables.split()
    pairs = {tuple(names.index(name) + 1 for name in reversed(pair.split())): v for pair, v in commutators.items()}
    # The relations are added by hand, because Singular's `syz` misses syzygies in a non-commutative quotient ring.
    script = f"""
        ring R = 0, ({",".join(names)}), dp; matrix D[{len(names)}][{len(names)}];
        {" ".join(f"D[{i},{j}] = {value};" for (i, j), value in pairs.items())}
        def W = nc_algebra(1, D); setring W; poly relation = {relation};
        proc zero(int n) {{ return(relation * freemodule(n)); }}
        proc within(module a, module b)
            {{ return(size(reduce(a, std(b + zero({output_count})))) == 0); }}
        proc same(module a, module b) {{ return(within(a, b) and within(b, a)); }}
        module rowsB = {format_singular_module(transpose_operators(columns, output_count), inputs)};
        module left = {format_singular_module(left_kernel, inputs)};
        same(modulo(rowsB, zero({len(columns)})), left);
        module A = {format_singular_module(transpose_operators(rows, output_count), inputs)};
        module B = {format_singular_module(columns, inputs)};
        def P = opposite(W); setring P; module A = oppose(W, A); module B = oppose(W, B);
        poly relation = oppose(W, relation); module right = modulo(A, zero({len(rows)}));
        same(right, B); same(right, var(1)*B); quit;
    """
    process = subprocess.run(["Singular", "-q", "--no-rc"], input=script, capture_output=True, text=True, check=True)
    # The third comparison, with a smaller module unless the variable is invertible, shows that they can fail.
    assert process.stdout.split()[:2] == ["1", "1"], process.stdout
    assert kind == "shifts" or process.stdout.split()[2:] == ["0"]


@pytest.mark.parametrize("rational", [False, True])
def test_right_kernel_solves_the_equations_for_any_function(rational):
    rows = parse_rows([T], "u v", "(1 + t^2)*diff(u, t) - t*u - (t + 2)*diff(v, t)")
    columns = operator_matrices.compute_right_kernel(OperatorRing([T], rows, rational), rows, 2)
    assert columns
    for column in columns:
        solution = apply_column(column, sympy.Function("g")(T), 2, [T])
        assert sympy.simplify(apply_row(rows[0], solution, [T])) == 0


@pytest.mark.parametrize(
    ("inputs", "formulas", "controllable"),
    [
        ([X, Y], ["diff(u, x) + diff(v, y)"], True),
        ([X, T], ["diff(u, t) - diff(u, x, 2) - v"], True),
        ([X, Y], ["diff(u, x) + diff(v, y)", "diff(u, y) - diff(v, x)"], False),
        ([X, Y], ["diff(u, x, y) - diff(v, x)"], False),
        ([T], ["diff(u, t) - t^3*v"], True),
        ([T], ["u(t + 1) - u - v(t + 2) + v"], False),
    ],
)
def test_controllability_is_detected(inputs, formulas, controllable):
    rows = parse_rows(inputs, "u v", *formulas)
    ring = OperatorRing(inputs, rows)
    assert (
        not operator_matrices.find_autonomous_rows(ring, rows, operator_matrices.compute_right_kernel(ring, rows, 2), 2)
    ) == controllable


@pytest.mark.parametrize("seed", range(12))
def test_smith_form_spans_all_solutions(seed):
    row_count, output_count = 2 + seed % 2, 3
    rows = make_random_rows(seed, [T], row_count, output_count, 2)
    if seed % 4 == 0:  # a common factor makes a system with a free column uncontrollable too
        rows[0] = compose_operators(parse_rows([T], "u", "diff(u, t, 2) + 2*diff(u, t) + u")[0], rows, [T])
    ring = OperatorRing([T], rows)
    free, modes = smith.solve_ode_system(ring, rows, output_count)
    kernel = operator_matrices.compute_right_kernel(ring, rows, output_count)
    assert len(free) == len(kernel)
    assert (
        operator_matrices.find_columns_outside(ring, free, kernel, output_count)
        == operator_matrices.find_columns_outside(ring, kernel, free, output_count)
        == []
    )

    # The modes are as many as the degree of the greatest common divisor of the largest minors, and solve A f = 0.
    matrix = sympy.Matrix([to_polynomials(row, output_count, [T]) for row in rows])
    minors = (
        [matrix.det()] if row_count == output_count else [matrix[:, [i, j]].det() for i, j in ((0, 1), (0, 2), (1, 2))]
    )
    assert sum(len(mode.shape) * mode.multiplicity for mode in modes) == sympy.degree(sympy.gcd_list(minors), T)
    for mode in modes:
        root = complex(mode.rate) + np.roots([1, *map(float, mode.shape[::-1])])[0]
        h = T ** (mode.multiplicity - 1) * sympy.exp(root * T)
        solution = apply_column(mode.column, h, output_count, [T])
        magnitude = max(abs(complex(f.subs(T, 0.3))) for f in solution)
        assert all(abs(complex(apply_row(row, solution, [T]).subs(T, 0.3))) < 1e-9 * magnitude for row in rows)


@pytest.mark.parametrize(
    ("name", "parameters", "shapes"),
    [
        ("heating", {"a": None, "b": None}, []),
        ("heating", {"a": 3, "b": 0}, [(0,)]),
        ("bipendulum", {"g": 9.81, "l1": 1, "l2": 2}, []),
        ("bipendulum", {"g": 9.81, "l1": 2, "l2": 2}, [(4.905, 0)]),
    ],
)
def test_controllability_depends_on_the_values_of_parameters(name, parameters, shapes):
    solutions = derive_solutions(Problem({**read_definition(name), "parameters": parameters}), np.zeros((0, 1)))
    assert len(solutions.columns) == 1
    assert [tuple(map(float, mode.shape)) for mode in solutions.modes] == [pytest.approx(item) for item in shapes]


def test_timeout_interrupts_worker_thread():
    errors = []

    def expand_forever():
        try:
            with enforce_timeout(0.05):
                while True:
                    sympy.expand((X + Y + random.randrange(10**9)) ** 9)
        except InputError as error:
            errors.append(str(error))

    thread = threading.Thread(target=expand_forever, daemon=True)
    thread.start()
    thread.join(120)
    assert "took more than 0.05 s" in errors[0]
