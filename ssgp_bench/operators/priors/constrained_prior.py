"""A problem's prior, and the Gaussian process that it defines at given hyperparameters."""

import itertools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ssgp_bench.operators.kernels import BasicKernel, FiniteRankKernel, Kernel, Product, Sum, as_tensor
from ssgp_bench.operators.priors.components import (
    FreeComponent,
    ModeComponent,
    PriorComponent,
    PriorStructure,
    SpectralComponent,
)
from ssgp_bench.operators.priors.ode_modes import OdeModeKernel
from ssgp_bench.operators.priors.prior_process import FeatureBlock, PriorProcess, ReflectedTerm
from ssgp_bench.operators.priors.pushforward import Pushforward
from ssgp_bench.operators.problems.expression_tree import Tree, build_scope, evaluate_tree, evaluate_trees
from ssgp_bench.operators.spectral.exponential_kernel import ExponentialKernel

# Every learned quantity, by a name that saved models store: "amplitude" (per component), "noise" (per row), "offset"
# (per constant solution), "parameter.<name>", "level.<index>", "kernel.<kernel index>.<leaf index>.<name>" and
# "spectrum.<family index>.<name>".
type Hyperparameters = Mapping[str, Tensor]

MAX_MODE_GROWTH = 5.0  # an ODE mode that grows by more than exp(this) over the data is normalised at their end


@dataclass(frozen=True)
class Prior:
    """A `structure` with the settings that the problem and the observed inputs determine.

    Attributes:
        kernels: one that all free components share, or one for each.
        noise: the standard deviation for each row; None is learned.
        span: the range of the observations along the first input.
        hull_points: (P, D), points whose convex hull is the region on which exponential solutions are normalised.
        node_counts: the number of quadrature nodes of each spectral component, by its index.
    """

    structure: PriorStructure
    kernels: list[Kernel]
    noise: list[float | None]
    span: tuple[float, float]
    hull_points: np.ndarray | None = None
    node_counts: Mapping[int, int] = field(default_factory=dict)

    @property
    def row_count(self) -> int:
        return len(self.structure.mean)

    @property
    def is_finite_rank(self) -> bool:
        """Whether the process consists of explicit features alone."""
        return bool(self.structure.families) and not self.structure.find_indices(FreeComponent)

    def list_free_kernels(self, values: Hyperparameters) -> list[Kernel]:
        """The kernel of each free component, including its amplitude."""
        kernels, indices = self.build_kernels(values), self.structure.find_indices(FreeComponent)
        return [_scale_kernel(kernels[index], values["amplitude"][index] ** 2) for index in indices]

    def get_kernel_template(self, component: FreeComponent) -> Kernel:
        """The kernel of `component`, with None for the learned hyperparameters."""
        return self.kernels[component.kernel_index % len(self.kernels)]

    def build_kernels(self, values: Hyperparameters) -> list[Kernel]:
        """The latent kernel of each component at amplitude 1. Components that share a kernel get the same object."""
        parameters, (start, end) = get_parameters(values), self.span
        shared: dict[int, Kernel] = {}
        kernels: list[Kernel] = []
        for index, component in enumerate(self.structure.components):
            match component:
                case FreeComponent():
                    kernel_index = component.kernel_index % len(self.kernels)
                    if kernel_index not in shared:
                        fill = partial(_fill_hyperparameters, values, f"kernel.{kernel_index}", itertools.count())
                        shared[kernel_index] = self.kernels[kernel_index].map_basic_kernels(fill)
                    kernels.append(shared[kernel_index])
                case ModeComponent():
                    rate, *shape = (evaluate_tree(tree, parameters) for tree in (component.rate, *component.shape))
                    origin = end if rate * (end - start) > MAX_MODE_GROWTH else start
                    kernels.append(OdeModeKernel(rate, shape, component.multiplicity, origin, end - start or 1.0))
                case SpectralComponent(family_index=family_index, seed=seed):
                    family = self.structure.families[family_index]
                    spectrum = values[f"spectrum.{family_index}.lengthscale"], values[f"spectrum.{family_index}.tail"]
                    hull, node_count = as_tensor(self.hull_points), self.node_counts[index]
                    kernels.append(ExponentialKernel(family, parameters, *spectrum, hull, node_count, seed))
        return kernels

    def build_process(self, values: Hyperparameters, kernels: Sequence[Kernel] | None = None) -> PriorProcess:
        """The zero-mean process at `values`. `kernels` is the result of `build_kernels`, if already computed."""
        return self._assemble_process(values, values["amplitude"], kernels or self.build_kernels(values))

    def compute_component_variances(self, values: Hyperparameters, kernels: Sequence[Kernel], x: Tensor) -> Tensor:
        """(rows, components): the variance that each component at amplitude 1 gives each row, averaged over x."""
        count = len(self.structure.components)
        process = self._assemble_process(values, torch.ones(count, dtype=torch.float64), kernels)
        terms = [replace(term, output=term.output * count + term.latent) for term in process.pushforward.terms]
        separated = Pushforward(self.row_count * count, terms, kernels)
        variances = list(separated.compute_variance(x).mean(0).view(self.row_count, count).T)
        for index, block in zip(self.list_feature_components(), process.blocks, strict=True):
            features = block.evaluate_features(x, range(self.row_count))
            variances[index] = features.square().sum(1).view(self.row_count, -1).mean(1)
        return torch.stack(variances, 1)

    def list_feature_components(self) -> list[int]:
        """The indices of the components that the process represents by explicit features."""
        free_indices = self.structure.find_indices(FreeComponent)
        indices = range(len(self.structure.components)) if self.structure.families else []
        return [index for index in indices if index not in free_indices]

    def compute_mean(self, values: Hyperparameters, x: Tensor) -> Tensor:
        """The prior mean (n, rows) at x (n, D)."""
        mean = evaluate_trees(self.structure.mean, x, self.structure.inputs, get_parameters(values))
        return mean + self.evaluate_constants(values, x) @ values["offset"] if "offset" in values else mean

    def evaluate_constants(self, values: Hyperparameters, x: Tensor) -> Tensor:
        """The constant solutions (n, rows, constants) at x (n, D)."""
        inputs, parameters = self.structure.inputs, get_parameters(values)
        return torch.stack([evaluate_trees(trees, x, inputs, parameters) for trees in self.structure.constants], -1)

    def _assemble_process(self, values: Hyperparameters, amplitudes: Tensor, kernels: Sequence[Kernel]) -> PriorProcess:
        scope, feature_indices = {**values, **get_parameters(values)}, self.list_feature_components()
        kernel_terms, blocks = [], []
        for index, (component, kernel) in enumerate(zip(self.structure.components, kernels, strict=True)):
            terms = self._build_terms(index, component, amplitudes[index], scope)
            if index in feature_indices:
                assert isinstance(kernel, FiniteRankKernel)
                blocks.append(FeatureBlock(kernel, terms))
            else:
                kernel_terms += terms
        return PriorProcess(Pushforward(self.row_count, kernel_terms, kernels), blocks)

    def _build_terms(
        self, index: int, component: PriorComponent, amplitude: Tensor, scope: Hyperparameters
    ) -> list[ReflectedTerm]:
        inputs = self.structure.inputs

        def evaluate_coefficient(tree: Tree, x: Tensor) -> Tensor:
            return amplitude * evaluate_tree(tree, build_scope(x, inputs, scope))

        terms = []
        for term in component.terms:
            coefficient: Callable[[Tensor], Tensor] | Tensor = partial(evaluate_coefficient, term.coefficient)
            if term.names.isdisjoint(inputs):
                coefficient = amplitude * evaluate_tree(term.coefficient, scope)
            shift = term.shift if any(term.shift) else ()
            terms.append(ReflectedTerm(term.row, index, term.order, coefficient, shift, term.signs))
        return terms


def get_parameters(values: Hyperparameters) -> dict[str, Tensor]:
    """The physical parameters in `values`, by their names in the problem."""
    return {name.removeprefix("parameter."): value for name, value in values.items() if name.startswith("parameter.")}


def has_learned_scale(kernel: Kernel) -> bool:
    """Whether the overall variance of `kernel` is learned."""
    if isinstance(kernel, Sum | Product):
        return (all if isinstance(kernel, Sum) else any)(map(has_learned_scale, (kernel.left, kernel.right)))
    return isinstance(kernel, BasicKernel) and kernel.variance is None


def _fill_hyperparameters(
    values: Hyperparameters, prefix: str, leaf_indices: itertools.count[int], kernel: BasicKernel
) -> BasicKernel:
    prefix = f"{prefix}.{next(leaf_indices)}."
    learned: dict[str, Any] = {n: values[prefix + n] for n, fixed in kernel.hyperparameters.items() if fixed is None}
    return replace(kernel, **learned)


def _scale_kernel(kernel: Kernel, factor: Tensor) -> Kernel:
    if isinstance(kernel, Product):
        return _scale_kernel(kernel.left, factor) * kernel.right
    if isinstance(kernel, Sum):
        return _scale_kernel(kernel.left, factor) + _scale_kernel(kernel.right, factor)
    return kernel.map_basic_kernels(lambda basic: replace(basic, variance=factor * as_tensor(basic.variance)))
