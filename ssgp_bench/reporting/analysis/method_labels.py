"""Methods (a model at given settings): their identity, training category, order and labels."""

from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Any

from ssgp_bench.benchmark.store.records import METHOD_COLUMNS
from ssgp_bench.reporting.analysis import paper_results
from ssgp_bench.reporting.analysis.varying_keys import get_sort_key

type Row = Mapping[str, Any]
type Method = tuple[str, ...]  # the values of METHOD_COLUMNS

# In the order of legends.
DISPLAY_NAMES = {
    "ssgp_laplace": "SSGP-Laplace",
    "ssgp_shooting": "SSGP-shooting",
    "rff_shooting": "RFF-shooting",
    "dsymoden_shooting": "D-SymODEN-shooting",
    "node_shooting": "NODE-shooting",
    "delan": "DeLaN",
    "ssgp": "SSGP",
    "rff": "RFF",
    "sympgpr": "SympGPR",
    "dsymoden": "D-SymODEN",
    "symoden": "SymODEN",
    "node": "NODE",
    "dhnn": "D-HNN",
    "hnn": "HNN",
    "sindy": "SINDy",
    "oracle": "Oracle",
}
SHOOTING_TRAINING = "Trained by shooting"
PAPER_TRAINING = "As the paper trains them"
OTHER_TRAINING = "Other training"
BOUND_TRAINING = "Given the true formula"
TRAINING_CATEGORIES = (SHOOTING_TRAINING, PAPER_TRAINING, OTHER_TRAINING, BOUND_TRAINING)
HASH_LENGTH = 6  # hexadecimal digits shown; enough to separate the versions in one directory


def get_method(row: Row) -> Method:
    return tuple(row[name] for name in METHOD_COLUMNS)


def get_display_name(model: str) -> str:
    return DISPLAY_NAMES.get(model, model)


def get_training_category(row: Row) -> str:
    """One of `TRAINING_CATEGORIES`, for a row of `annotate_fits`."""
    if row["bound"]:
        return BOUND_TRAINING
    if row["latent_states"]:
        return SHOOTING_TRAINING
    return PAPER_TRAINING if row["model"] in paper_results.MODELS else OTHER_TRAINING


def get_method_order(row: Row) -> tuple[Any, ...]:
    """The sort key of legends: by training category, then by model, then by variant in natural order."""
    model = row["model"]
    model_index = list(DISPLAY_NAMES).index(model) if model in DISPLAY_NAMES else len(DISPLAY_NAMES)
    category_index = TRAINING_CATEGORIES.index(get_training_category(row))
    return category_index, model_index, model, get_sort_key(row["variant"]), row["settings_hash"]


def find_versions(methods: Iterable[Method]) -> dict[Method, str]:
    """A short hash for each method whose model and variant occur with several hashes, and "" for the others.

    That happens when a model's code or defaults changed between fits.
    """
    distinct = set(methods)
    counts = Counter(method[:2] for method in distinct)
    return {method: f"#{method[2][:HASH_LENGTH]}" if counts[method[:2]] > 1 else "" for method in distinct}


def format_method_label(name: str, bound: bool, variant: str, version: str) -> str:
    """A label such as `HNN (width=8, #3fa2c1)`."""
    qualifiers = ", ".join(filter(None, ["bound" if bound else "", variant, version]))
    return f"{name} ({qualifiers})" if qualifiers else name
