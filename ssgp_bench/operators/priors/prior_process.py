"""A zero-mean Gaussian process as the sum of a kernel part and a part with explicit features."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache

import torch
from torch import Tensor

from ssgp_bench.operators.kernels import FiniteRankKernel, Order, as_tensor
from ssgp_bench.operators.priors.pushforward import OperatorTerm, Pushforward, Shift, accumulate_product, shift_points


@dataclass(frozen=True)
class ReflectedTerm(OperatorTerm):
    """A term whose latent process is evaluated at signs∘x + shift. Empty `signs` stand for all ones."""

    signs: tuple[int, ...] = ()


@dataclass(frozen=True)
class FeatureBlock:
    """The basis functions of `kernel`, each mapped to the rows by the operator with the terms `terms`."""

    kernel: FiniteRankKernel
    terms: Sequence[ReflectedTerm]

    def evaluate_features(self, x: Tensor, rows: Sequence[int]) -> Tensor:
        """(len(rows) · n, features) at x (n, D), ordered by row and then by point."""

        @cache
        def get_basis(signs: tuple[int, ...], shift: Shift) -> Callable[[Order], Tensor]:
            return self.kernel.make_basis(shift_points(x * as_tensor(signs) if signs else x, shift))

        totals: dict[int, Tensor | None] = defaultdict(lambda: None)
        for term in (term for term in self.terms if term.output in rows):
            coefficient = term.evaluate_coefficient(x)
            coefficient = coefficient[..., None] if isinstance(coefficient, Tensor) else coefficient
            basis = get_basis(term.signs, term.shift)(term.order)
            totals[term.output] = accumulate_product(totals[term.output], coefficient, basis)
        template = next(iter(totals.values()), None)
        template = get_basis((), ())((0,) * x.shape[1]) if template is None else template
        blocks = [torch.zeros_like(template) if (total := totals[row]) is None else total for row in rows]
        return blocks[0] if len(blocks) == 1 else torch.cat(blocks)


@dataclass(frozen=True)
class PriorProcess:
    """The process with covariance `pushforward` + Φ Φᵀ, where Φ concatenates the features of `blocks`."""

    pushforward: Pushforward
    blocks: Sequence[FeatureBlock]

    def compute_features(self, x: Tensor, rows: Sequence[int]) -> Tensor:
        """Φ, of shape (len(rows) · n, features), at x (n, D)."""
        features = [block.evaluate_features(x, rows) for block in self.blocks]
        return features[0] if len(features) == 1 else torch.cat([x.new_zeros(len(rows) * len(x), 0), *features], 1)

    def compute_variance(self, x: Tensor) -> Tensor:
        """The marginal variances (n, rows) at x (n, D)."""
        features = self.compute_features(x, range(self.pushforward.output_count))
        return self.pushforward.compute_variance(x) + features.square().sum(1).view(-1, len(x)).T
