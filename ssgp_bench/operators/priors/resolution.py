"""The discretisation of the spectral components: their numbers of nodes, and the region that normalises them."""

import math
from collections.abc import Mapping, Sequence

import numpy as np
from scipy.stats import norm, qmc

from ssgp_bench.operators.priors.components import PriorStructure, SpectralComponent
from ssgp_bench.operators.spectral.families import ModeFamily
from ssgp_bench.operators.spectral.reflection import Reflection

INITIAL_FEATURE_COUNTS = (384, 768)  # in total, for at most one frequency dimension and for more
MAX_FEATURE_COUNT = 1280  # the cost of a likelihood evaluation is quadratic in this
MIN_NODE_COUNT = 24
# With fewer features for each effective degree of freedom, the posterior variance between the data collapses.
FEATURES_PER_DEGREE_OF_FREEDOM = 6
LATTICE_NODE_COUNTS = (128, 400)  # for one lattice axis and for more; see `MAX_POINTS_PER_CONDITION`
MAX_LATTICE_FEATURE_COUNT = 2048
HULL_DIRECTION_COUNT = 128


def choose_node_counts(structure: PriorStructure) -> dict[int, int]:
    """The initial number of nodes of each spectral component, by its index."""
    families = _get_families(structure)
    features_per_node = sum(family.features_per_node for family in families.values())
    node_counts = {}
    for index, family in families.items():
        dimension = family.continuous_dimension + len(family.lattices)
        if family.lattices:
            count = min(LATTICE_NODE_COUNTS[dimension > 1], MAX_LATTICE_FEATURE_COUNT // features_per_node)
        else:
            count = INITIAL_FEATURE_COUNTS[dimension > 1] // features_per_node
        node_counts[index] = max(count, MIN_NODE_COUNT)
    return node_counts


def refine_node_counts(
    structure: PriorStructure, node_counts: Mapping[int, int], degrees_of_freedom: Mapping[int, float]
) -> dict[int, int]:
    """`node_counts`, redistributed if a component's effective `degrees_of_freedom` need more features."""
    families = {index: family for index, family in _get_families(structure).items() if not family.lattices}
    required = {index: FEATURES_PER_DEGREE_OF_FREEDOM * degrees_of_freedom[index] for index in families}
    current = {index: node_counts[index] * family.features_per_node for index, family in families.items()}
    if all(required[index] <= current[index] for index in families):
        return dict(node_counts)
    # The degrees of freedom of an unresolved component are underestimated, so it gets half as many again.
    targets = {
        index: 1.5 * required[index] if required[index] > current[index] else current[index] for index in families
    }
    if sum(targets.values()) > MAX_FEATURE_COUNT:
        targets = {index: MAX_FEATURE_COUNT * required[index] / sum(required.values()) for index in families}
    counts = {index: math.ceil(targets[index] / family.features_per_node) for index, family in families.items()}
    return {**node_counts, **{index: max(count, MIN_NODE_COUNT) for index, count in counts.items()}}


def select_hull_points(points: np.ndarray, reflections: Sequence[Reflection]) -> np.ndarray:
    """Extreme points of `points` (n, D), with their images under `reflections`."""
    dimension, extents = points.shape[1], np.ptp(points, axis=0)
    directions = np.vstack([np.eye(dimension), norm.ppf(qmc.Sobol(dimension, rng=0).random(HULL_DIRECTION_COUNT))])
    projections = (points - points.min(0)) / np.where(extents > 0, extents, 1) @ directions.T
    hull = points[np.unique([projections.argmin(0), projections.argmax(0)])]
    for reflection in reflections:
        image = hull.copy()
        image[:, reflection.axis] = 2 * float(reflection.position) - image[:, reflection.axis]
        hull = np.vstack([hull, image])
    return hull


def _get_families(structure: PriorStructure) -> dict[int, ModeFamily]:
    components = enumerate(structure.components)
    return {i: structure.families[item.family_index] for i, item in components if isinstance(item, SpectralComponent)}
