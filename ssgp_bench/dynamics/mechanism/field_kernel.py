"""The field of the terms in `dynamics/terms.py`, at eight states at a time.

`work` holds one vector of coordinates in each row, and `terms` two rows for each term. The last entry of every
row stays zero or is ignored, so that the index `NO_COORDINATE` (−1) needs no branch.
"""

from typing import Any, NamedTuple

import numpy as np

from ssgp_bench.dynamics.terms import Role
from ssgp_bench.solvers.jit import jit_entry, jit_kernel
from ssgp_bench.solvers.simd.sincos import sincos
from ssgp_bench.solvers.simd.vector_arrays import LANE_COUNT, select_less, view_vectors

# Rows of `work`. M⁻¹ takes N + 1 rows from _INVERSE on; then come two more such blocks, of ∂p′/∂(M⁻¹p) and ∂p′/∂q′.
STATE, INPUTS, DERIVATIVE, _ZERO, _BASE_VELOCITY, _VELOCITY, _FORCE, _ACCELERATION, _COLUMN, _SHIFT, _INVERSE = range(
    11
)
# Rows of `terms`: ∇b and the force per unit weight. Their entries before the last hold scalars.
_GRADIENT, UNIT_FORCE = range(2)
_VALUE, WEIGHT, _SLOPE = -2, -2, -3  # b; the weight; ∂force/∂s, or for dry friction 1 where it holds s at 0
_ROLE, _FIRST, _SECOND, _ADDED, _DEGREE, _HAS_WAVE, _RADIAL_POWER, _IS_SPEED, _FACTORS = range(9)
_ENERGY, _MASS, _INPUT, _VISCOUS, _QUADRATIC, _CUBIC, _DRY = map(int, Role)
_COUPLED_DRY_SWEEPS = 6  # of Gauss–Seidel, where the force that holds one joint acts on another
VALUES, STATE_JACOBIANS, PARAMETER_JACOBIANS = range(3)


class CompiledTerms(NamedTuple):
    """Encoded terms, with aligned scratch space."""

    codes: np.ndarray
    waves: np.ndarray
    has_momenta: bool
    relaxation_time: float  # in which dry friction stops a slow object
    work: np.ndarray  # (`count_work_rows(N)`, width, LANE_COUNT)
    terms: np.ndarray  # (P, 2, width, LANE_COUNT); width ≥ D + 2, N + 3 and U


def count_work_rows(dof_count: int) -> int:
    return _INVERSE + 3 * (dof_count + 1)


@jit_kernel
def _evaluate_bases(codes: np.ndarray, waves: np.ndarray, work: Any, terms: Any) -> None:
    dimension, zero = waves.shape[1] - 1, work[_ZERO, 0]
    for t in range(len(codes)):
        value, slope = zero + 1.0, zero
        if codes[t, _HAS_WAVE]:
            angle = zero - waves[t, dimension]
            for d in range(dimension):
                angle += work[STATE, d] * waves[t, d]
            slope, value = sincos(angle)
        for d in range(dimension):
            terms[t, _GRADIENT, d] = slope * -waves[t, d]
        power = codes[t, _RADIAL_POWER]
        if power != 0:
            square = zero
            for d in range(dimension // 2):
                square += work[STATE, d] * work[STATE, d]
            radius = np.sqrt(square if power > 0 else 1.0 / square)
            for _ in range(abs(power)):
                value *= radius
            for d in range(dimension // 2):
                terms[t, _GRADIENT, d] = value / square * work[STATE, d] * float(power)
        if codes[t, _IS_SPEED]:
            square = zero
            for d in range(dimension // 2, dimension):
                square += work[STATE, d] * work[STATE, d]
            value = np.sqrt(square)
        for k in range(codes[t, _DEGREE]):
            first, second = codes[t, _FACTORS + 2 * k], codes[t, _FACTORS + 2 * k + 1]
            factor = work[STATE, first] - work[STATE, second]
            for d in range(dimension):
                terms[t, _GRADIENT, d] *= factor
            terms[t, _GRADIENT, first] += value
            terms[t, _GRADIENT, second] -= value
            value *= factor
        terms[t, _GRADIENT, _VALUE] = value


@jit_kernel
def _invert_mass_matrix(codes: np.ndarray, count: int, work: Any, terms: Any) -> None:
    """By Gauss–Jordan elimination, which needs no pivoting for a positive definite matrix."""
    zero, is_diagonal = work[_ZERO, 0], True
    for i in range(count):
        for j in range(count):
            work[_INVERSE + 1 + i, j] = zero
    for t in range(len(codes)):
        if codes[t, _ROLE] == _MASS:
            i, j = codes[t, _FIRST], codes[t, _SECOND]
            entry = work[_INVERSE + 1 + i, j] + terms[t, UNIT_FORCE, WEIGHT] * terms[t, _GRADIENT, _VALUE]
            work[_INVERSE + 1 + i, j] = work[_INVERSE + 1 + j, i] = entry
            is_diagonal &= i == j
    for k in range(count):
        pivot = 1.0 / work[_INVERSE + 1 + k, k]
        work[_INVERSE + 1 + k, k] = zero + 1.0
        for j in range(count):
            work[_INVERSE + 1 + k, j] *= pivot
        for i in range(0 if is_diagonal else count):
            if i != k:
                factor = work[_INVERSE + 1 + i, k]
                work[_INVERSE + 1 + i, k] = zero
                for j in range(count):
                    work[_INVERSE + 1 + i, j] -= factor * work[_INVERSE + 1 + k, j]


@jit_kernel
def _multiply_inverse(count: int, work: Any, source: Any, target: Any) -> None:
    for i in range(count):
        total = work[_ZERO, 0]
        for j in range(count):
            total += work[_INVERSE + 1 + i, j] * source[j]
        target[i] = total


@jit_kernel
def _compute_velocities(codes: np.ndarray, count: int, has_momenta: bool, work: Any, terms: Any) -> None:
    for i in range(count):
        work[_COLUMN, i] = work[_BASE_VELOCITY, i] = work[STATE, count + i]
    if has_momenta:
        _multiply_inverse(count, work, work[_COLUMN], work[_BASE_VELOCITY])
    for i in range(count):
        velocity = work[_BASE_VELOCITY, i]
        for t in range(len(codes) if has_momenta else 0):
            if codes[t, _ROLE] == _ENERGY:
                velocity += terms[t, UNIT_FORCE, WEIGHT] * terms[t, _GRADIENT, count + i]
        work[_VELOCITY, i] = velocity


@jit_kernel
def _sum_smooth_forces(codes: np.ndarray, count: int, has_momenta: bool, work: Any, terms: Any) -> None:
    zero = work[_ZERO, 0]
    for k in range(count):
        work[_FORCE, k] = zero
    for t in range(len(codes)):
        role, i, j, value = codes[t, _ROLE], codes[t, _FIRST], codes[t, _SECOND], terms[t, _GRADIENT, _VALUE]
        along_gradient, on_first, on_second = zero, zero, zero
        if role == _ENERGY:
            along_gradient = zero - 1.0
        elif role == _MASS:
            half = 0.5 if i == j else 1.0
            along_gradient = work[_BASE_VELOCITY, i] * work[_BASE_VELOCITY, j] * half
            rate = zero
            for k in range(0 if has_momenta else count):
                rate -= terms[t, _GRADIENT, k] * work[_VELOCITY, k] * half
            on_first, on_second = rate * work[_VELOCITY, j], rate * work[_VELOCITY, i]
        elif role == _INPUT:
            on_first, j = value * work[INPUTS, j], i
        elif role != _DRY:
            speed = work[_VELOCITY, i] - work[_VELOCITY, j]
            for k in range(count):
                if codes[t, _ADDED] >> k & 1:
                    speed += work[_VELOCITY, k]
            for _ in range(role - _VISCOUS):
                value *= np.maximum(speed, -speed)
            terms[t, UNIT_FORCE, _SLOPE] = value * float(1 + role - _VISCOUS)
            on_first, on_second = -value * speed, value * speed
        for k in range(count):
            terms[t, UNIT_FORCE, k] = on_first if codes[t, _ADDED] >> k & 1 else along_gradient * terms[t, _GRADIENT, k]
        terms[t, UNIT_FORCE, i] += on_first
        terms[t, UNIT_FORCE, j] += on_second
        for k in range(count):
            work[_FORCE, k] += terms[t, UNIT_FORCE, WEIGHT] * terms[t, UNIT_FORCE, k]


@jit_kernel
def _add_dry_friction(codes: np.ndarray, count: int, relaxation_time: float, work: Any, terms: Any) -> None:
    """Coulomb friction that sticks, as a Lipschitz function of the state.

    Where the other forces are within its limit, it cancels them and s decays in `relaxation_time`. Where they exceed
    it, it changes sign over the range of s that is crossed in that time, so a step of that size resolves it.
    """
    zero, dry_count = work[_ZERO, 0], 0
    one = zero + 1.0
    for t in range(len(codes)):
        dry_count += codes[t, _ROLE] == _DRY
    for _ in range(_COUPLED_DRY_SWEEPS if dry_count > 1 else dry_count):
        for t in range(len(codes)):
            if codes[t, _ROLE] != _DRY:
                continue
            i, j, weight = codes[t, _FIRST], codes[t, _SECOND], terms[t, UNIT_FORCE, WEIGHT]
            limit, previous = weight * _get_mobility(work, i, j), terms[t, UNIT_FORCE, i]
            free = work[_ACCELERATION, i] - work[_ACCELERATION, j] - limit * previous
            demand = (work[_VELOCITY, i] - work[_VELOCITY, j]) * (1 / relaxation_time)
            demand += np.minimum(np.maximum(free, -limit), limit)
            size = np.maximum(free, -free)
            ratio = demand / (np.maximum(size, limit) + 1e-300)
            force = -np.minimum(np.maximum(ratio, -one), one)
            terms[t, UNIT_FORCE, _SLOPE] = select_less(np.maximum(size, np.maximum(demand, -demand)), limit, one, zero)
            terms[t, UNIT_FORCE, i], terms[t, UNIT_FORCE, j] = force, -force
            change = weight * (force - previous)
            work[_FORCE, i] += change
            work[_FORCE, j] -= change
            for k in range(count):
                work[_ACCELERATION, k] += change * (work[_INVERSE + 1 + i, k] - work[_INVERSE + 1 + j, k])


@jit_kernel
def _get_mobility(work: Any, i: int, j: int) -> Any:
    """The acceleration of v[i] − v[j] per unit of force along that direction."""
    return work[_INVERSE + 1 + i, i] + work[_INVERSE + 1 + j, j] - 2.0 * work[_INVERSE + 1 + i, j]


@jit_kernel
def evaluate_lanes(table: CompiledTerms) -> None:
    """Write f to `work[DERIVATIVE]`, from `work[STATE]`, `work[INPUTS]` and the weights in `terms`."""
    work, terms = view_vectors(table.work), view_vectors(table.terms)
    count = table.waves.shape[1] // 2
    _evaluate_bases(table.codes, table.waves, work, terms)
    _invert_mass_matrix(table.codes, count, work, terms)
    _compute_velocities(table.codes, count, table.has_momenta, work, terms)
    _sum_smooth_forces(table.codes, count, table.has_momenta, work, terms)
    _multiply_inverse(count, work, work[_FORCE], work[_ACCELERATION])
    _add_dry_friction(table.codes, count, table.relaxation_time, work, terms)
    for i in range(count):
        work[DERIVATIVE, i] = work[_VELOCITY, i]
        work[DERIVATIVE, count + i] = work[_FORCE if table.has_momenta else _ACCELERATION, i]


@jit_kernel
def _differentiate_forces(codes: np.ndarray, count: int, work: Any, terms: Any) -> None:
    """The derivatives of p′ with respect to M⁻¹p, through the kinetic energy, and to q′, through the friction."""
    kinetic, friction = _INVERSE + count + 2, _INVERSE + 2 * count + 3
    for i in range(2 * count + 1):
        for j in range(count):
            work[kinetic + i, j] = work[_ZERO, 0]
    for t in range(len(codes)):
        role, i, j, weight = codes[t, _ROLE], codes[t, _FIRST], codes[t, _SECOND], terms[t, UNIT_FORCE, WEIGHT]
        if role == _MASS:
            for k in range(count):
                slope = weight * terms[t, _GRADIENT, k] * (0.5 if i == j else 1.0)
                work[kinetic + k, i] += slope * work[_BASE_VELOCITY, j]
                work[kinetic + k, j] += slope * work[_BASE_VELOCITY, i]
        elif _VISCOUS <= role < _DRY:
            slope = weight * terms[t, UNIT_FORCE, _SLOPE]
            for k in range(count):
                for d in range(count):
                    sign = (k == i) - (k == j) + (codes[t, _ADDED] >> k & 1)
                    sign *= (d == i) - (d == j) + (codes[t, _ADDED] >> d & 1)
                    work[friction + k, d] -= slope * float(sign)


@jit_kernel
def _compute_columns(table: CompiledTerms, dry_terms: np.ndarray) -> None:
    """After `evaluate_lanes`, overwrite each term's gradient with ∂f/∂weight. `dry_terms` are those that can stick."""
    work, terms = view_vectors(table.work), view_vectors(table.terms)
    codes, count, zero = table.codes, table.waves.shape[1] // 2, work[_ZERO, 0]
    if table.has_momenta:
        _differentiate_forces(codes, count, work, terms)
    kinetic, friction = _INVERSE + count + 2, _INVERSE + 2 * count + 3
    for t in range(len(codes)):
        role, i, j = codes[t, _ROLE], codes[t, _FIRST], codes[t, _SECOND]
        source = _BASE_VELOCITY if table.has_momenta else _ACCELERATION
        for k in range(count):
            work[_SHIFT, k] = terms[t, _GRADIENT, count + k] if role == _ENERGY and table.has_momenta else zero
            work[_COLUMN, k] = terms[t, UNIT_FORCE, k]
        if role == _MASS:
            value = terms[t, _GRADIENT, _VALUE] * (-0.5 if i == j else -1.0)
            on_first, on_second = value * work[source, j], value * work[source, i]
            if table.has_momenta:
                for k in range(count):
                    work[_SHIFT, k] = on_first * work[_INVERSE + 1 + i, k] + on_second * work[_INVERSE + 1 + j, k]
            else:
                work[_COLUMN, i] += on_first
                work[_COLUMN, j] += on_second
        for k in range(count if table.has_momenta and role <= _MASS else 0):
            for d in range(count):
                slope = work[friction + k, d] + (work[kinetic + k, d] if role == _MASS else zero)
                work[_COLUMN, k] += slope * work[_SHIFT, d]
        for dry in dry_terms:
            i, j, along = codes[dry, _FIRST], codes[dry, _SECOND], zero
            for k in range(count):
                along += (work[_INVERSE + 1 + i, k] - work[_INVERSE + 1 + j, k]) * work[_COLUMN, k]
            along *= terms[dry, UNIT_FORCE, _SLOPE] / _get_mobility(work, i, j)
            work[_COLUMN, i] -= along
            work[_COLUMN, j] += along
        for k in range(count):
            terms[t, _GRADIENT, k], terms[t, _GRADIENT, count + k] = work[_SHIFT, k], work[_COLUMN, k]
        if not table.has_momenta:
            _multiply_inverse(count, work, work[_COLUMN], terms[t, _GRADIENT, count:])


@jit_entry
def evaluate_batch(
    table: CompiledTerms,
    states: np.ndarray,
    inputs: np.ndarray,
    weights: np.ndarray,
    weight_rows: np.ndarray,
    mode: int,
    perturbations: np.ndarray,
    dry_terms: np.ndarray,
    out: np.ndarray,
) -> None:
    """Write to `out` (n, D, K) the field (K = 1), ∂f/∂x by forward differences, or ∂f/∂weight of the first K terms."""
    work, terms = table.work, table.terms
    row_count, dimension = states.shape
    for start in range(0, row_count, LANE_COUNT):
        lane_count = min(LANE_COUNT, row_count - start)
        for lane in range(lane_count):
            for d in range(dimension):
                work[STATE, d, lane] = states[start + lane, d]
            for d in range(inputs.shape[1]):
                work[INPUTS, d, lane] = inputs[start + lane, d]
            for t in range(len(terms) if start == 0 or len(weights) > 1 else 0):
                terms[t, UNIT_FORCE, WEIGHT, lane] = weights[weight_rows[start + lane], t]
        for column in range(dimension + 1 if mode == STATE_JACOBIANS else 1):
            for lane in range(lane_count if mode == STATE_JACOBIANS else 0):
                if column < dimension:
                    work[STATE, column, lane] += perturbations[column]
                if column > 0:
                    work[STATE, column - 1, lane] = states[start + lane, column - 1]
            evaluate_lanes(table)
            for lane in range(0 if mode == PARAMETER_JACOBIANS else lane_count):
                for d in range(dimension):
                    value = work[DERIVATIVE, d, lane]
                    if column < dimension:
                        out[start + lane, d, column] = value
                    for k in range(dimension if column == dimension else 0):
                        out[start + lane, d, k] = (out[start + lane, d, k] - value) / perturbations[k]
        if mode == PARAMETER_JACOBIANS:
            _compute_columns(table, dry_terms)
            for lane in range(lane_count):
                for d in range(dimension):
                    for t in range(out.shape[2]):
                        out[start + lane, d, t] = terms[t, _GRADIENT, d, lane]
