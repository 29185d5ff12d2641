"""Left Gröbner bases and syzygies of submodules of free modules over an `OperatorRing` (Buchberger's algorithm).

The order is term over position, degree reverse lexicographic: position over term gives far larger bases for
boundary problems. Syzygies come from an elimination block.
"""

import heapq
from collections.abc import Iterable, Sequence
from functools import lru_cache
from operator import le, sub
from typing import Any

from ssgp_bench.operators.algebra.ring import ModuleTerm, Monomial, OperatorRing, Vector, add_terms


@lru_cache(maxsize=100_000)
def get_order_key(term: ModuleTerm) -> tuple[Any, ...]:
    """The sort key of `term` in the monomial order."""
    component, monomial = term
    return sum(monomial), tuple(-power for power in monomial), -component


class GroebnerBasis:
    """A Gröbner basis of the module that `vectors` generate in the first `width` components.

    Components with index `width` or above record the transformation from the generators. Elements whose first
    `width` components vanish are collected in `syzygies`.
    """

    def __init__(self, ring: OperatorRing, vectors: Iterable[Vector], width: int) -> None:
        self.ring, self.width = ring, width
        self.syzygies: list[Vector] = []
        self._elements: list[Vector] = []
        self._leading_terms: list[ModuleTerm] = []
        self._multiples: dict[tuple[int, Monomial], Vector] = {}
        self._pair_queue: list[tuple[Any, int, int, ModuleTerm]] = []
        self._pending_pairs: set[tuple[int, int]] = set()

        for vector in [*ring.list_relations(range(width)), *sorted(filter(None, vectors), key=get_leading_key)]:
            self._insert_vector(vector)
        while self._pair_queue:
            _, first, second, term = heapq.heappop(self._pair_queue)
            self._pending_pairs.remove((first, second))
            if not self._meets_chain_criterion(first, second, term):
                negated = ((other_term, -scalar) for other_term, scalar in self._compute_multiple(second, term).items())
                self._insert_vector(add_terms(dict(self._compute_multiple(first, term)), negated))

    def reduce_vector(self, vector: Vector) -> Vector:
        """The normal form of `vector`, which is empty if and only if it is in the module."""
        remainder, normal_form = dict(vector), {}
        while (term := self._find_leading_term(remainder)) is not None:
            divisor = next(
                (index for index, leading_term in enumerate(self._leading_terms) if _is_divisor(leading_term, term)),
                None,
            )
            if divisor is None:
                normal_form[term] = remainder.pop(term)
            else:
                factor = -remainder[term]
                add_terms(
                    remainder,
                    (
                        (other_term, factor * scalar)
                        for other_term, scalar in self._compute_multiple(divisor, term).items()
                    ),
                )
        return normal_form | remainder

    def get_reduced_basis(self) -> list[Vector]:
        """The reduced basis, in ascending order."""
        elements = []
        for leading_term, element in zip(self._leading_terms, self._elements, strict=True):
            if not any(other != leading_term and _is_divisor(other, leading_term) for other in self._leading_terms):
                tail = {term: scalar for term, scalar in element.items() if term != leading_term}
                elements.append({leading_term: element[leading_term]} | self.reduce_vector(tail))
        return sorted(elements, key=get_leading_key)

    def _find_leading_term(self, vector: Vector) -> ModuleTerm | None:
        return max((term for term in vector if term[0] < self.width), key=get_order_key, default=None)

    def _insert_vector(self, vector: Vector) -> None:
        vector = self.reduce_vector(vector)
        leading_term = self._find_leading_term(vector)
        if leading_term is None:
            self.syzygies += [vector] if vector else []
            return
        for index, other in enumerate(self._leading_terms):
            if other[0] == leading_term[0]:
                term = leading_term[0], tuple(map(max, leading_term[1], other[1], strict=True))
                heapq.heappush(self._pair_queue, (get_order_key(term), index, len(self._leading_terms), term))
                self._pending_pairs.add((index, len(self._leading_terms)))
        self._elements.append({term: scalar / vector[leading_term] for term, scalar in vector.items()})
        self._leading_terms.append(leading_term)

    def _compute_multiple(self, index: int, term: ModuleTerm) -> Vector:
        """The monic multiple of element `index` whose leading term is `term`."""
        key = index, tuple(map(sub, term[1], self._leading_terms[index][1], strict=True))
        if key not in self._multiples:
            self._multiples[key] = self.ring.multiply_left(key[1], self._elements[index])
        return self._multiples[key]

    def _meets_chain_criterion(self, first: int, second: int, term: ModuleTerm) -> bool:
        """Buchberger's chain criterion. The product criterion is invalid in a non-commutative ring."""
        return any(
            third not in (first, second)
            and _is_divisor(leading_term, term)
            and not any(
                (min(third, element_index), max(third, element_index)) in self._pending_pairs
                for element_index in (first, second)
            )
            for third, leading_term in enumerate(self._leading_terms)
        )


def compute_syzygies(ring: OperatorRing, vectors: Sequence[Vector], width: int) -> list[Vector]:
    """Generators of the module of weights w with Σ wᵢ · vectorsᵢ = 0."""
    augmented = [vector | {(width + index, ring.one): ring.field.one} for index, vector in enumerate(vectors)]
    relations = GroebnerBasis(ring, augmented, width).syzygies
    return [{(i - width, monomial): scalar for (i, monomial), scalar in vector.items()} for vector in relations]


def minimise_generators(ring: OperatorRing, vectors: Sequence[Vector], width: int) -> list[Vector]:
    """An irredundant set of low-order generators of the module that `vectors` generate."""
    relation_basis = GroebnerBasis(ring, [], width)
    generators: list[Vector] = []
    span = relation_basis
    for vector in GroebnerBasis(ring, vectors, width).get_reduced_basis():
        if span.reduce_vector(vector):
            generators.append(relation_basis.reduce_vector(vector))
            span = GroebnerBasis(ring, generators, width)
    for index in reversed(range(len(generators) - 1)):
        if not GroebnerBasis(ring, generators[:index] + generators[index + 1 :], width).reduce_vector(
            generators[index]
        ):
            del generators[index]
    return generators


def get_leading_key(vector: Vector) -> tuple[Any, ...]:
    return max(map(get_order_key, vector))


def _is_divisor(leading_term: ModuleTerm, term: ModuleTerm) -> bool:
    return leading_term[0] == term[0] and all(map(le, leading_term[1], term[1], strict=True))
