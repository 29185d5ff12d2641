"""The file format of a constrained GP. Stored keys are mapped explicitly, so attributes can be renamed freely."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from ssgp_bench.operators.constraint_findings import BoundaryFit, Findings
from ssgp_bench.operators.inference.conditioning import FactorisationError, Posterior, compute_posterior
from ssgp_bench.operators.inference.observations import Observations
from ssgp_bench.operators.inference.parameter_uncertainty import Perturbation
from ssgp_bench.operators.kernels import as_tensor
from ssgp_bench.operators.priors.components import (
    ComponentTerm,
    FreeComponent,
    ModeComponent,
    PriorStructure,
    SpectralComponent,
)
from ssgp_bench.operators.priors.constrained_prior import Hyperparameters, Prior
from ssgp_bench.operators.problems.problem import Problem
from ssgp_bench.operators.spectral.families import ModeFamily, RootEquation
from ssgp_bench.storage.serialization import Arrays, DamagedFileError, Format, Header


@dataclass(frozen=True)
class _RecordSchema:
    """How a dataclass is stored: its "kind", and the attribute for each stored key."""

    kind: str
    attributes: Mapping[str, str]


def _define_schema(kind: str, same_names: str, **renamed: str) -> _RecordSchema:
    return _RecordSchema(kind, {**{key: key for key in same_names.split()}, **renamed})


_SCHEMAS: Mapping[type, _RecordSchema] = {
    PriorStructure: _define_schema("structure", "inputs components mean constants levels families"),
    ComponentTerm: _define_schema("term", "row order shift coefficient signs"),
    FreeComponent: _define_schema("free", "terms", kernel="kernel_index"),
    ModeComponent: _define_schema("mode", "terms rate shape multiplicity"),
    SpectralComponent: _define_schema("spectral", "terms seed", family="family_index"),
    ModeFamily: _define_schema("family", "equations groups metric lattices", part="part_index"),
    RootEquation: _define_schema("equation", "orders coefficients multiplicity axes"),
    Findings: _define_schema(
        "findings", "parametrisation mean modes controllable poles notes boundary bounds inequalities"
    ),
    BoundaryFit: _define_schema(
        "boundary", "condition rms_error max_error relative_error ranges", points="point_count"
    ),
}
_KIND_KEY = "@kind"  # not an identifier, so it cannot be the name of an input or output
_CLASSES = {schema.kind: record_class for record_class, schema in _SCHEMAS.items()}


def _migrate_version_1(header: Header, arrays: Arrays) -> tuple[Header, Arrays]:
    """Version 1 numbered its latent processes: `free` with a kernel, followed by the modes."""
    structure = header["structure"]
    free_count, terms = structure.pop("free"), structure.pop("terms")
    components = [{_KIND_KEY: "free", "kernel": index, "terms": []} for index in range(free_count)]
    components += [
        {_KIND_KEY: "mode", "rate": rate, "shape": shape, "multiplicity": multiplicity, "terms": []}
        for rate, shape, multiplicity in structure.pop("modes")
    ]
    for row, latent, order, shift, coefficient in terms:
        term = {_KIND_KEY: "term", "row": row, "order": order, "shift": shift, "coefficient": coefficient, "signs": []}
        components[latent]["terms"].append(term)
    structure |= {_KIND_KEY: "structure", "components": components, "families": []}
    header["findings"] |= {_KIND_KEY: "findings", "boundary": [], "bounds": {}, "inequalities": []}
    return {**header, "node_counts": []}, {**arrays, "weights": np.ones(len(arrays["x"]))}


MODEL_FORMAT = Format("constrained GP", 2, {1: _migrate_version_1})


def write_model(
    path: str | Path, problem: Problem, posterior: Posterior, perturbations: list[Perturbation], findings: Findings
) -> None:
    """Write all that `read_model` needs to rebuild the posterior."""
    prior, data = posterior.prior, posterior.data
    header = {
        "problem": problem.definition,
        "structure": _encode_node(prior.structure),
        "findings": _encode_node(findings),
        "noise": prior.noise,
        "span": prior.span,
        "node_counts": list(prior.node_counts.items()),
        "values": _encode_values(posterior.values),
        "alternatives": [(_encode_values(item.values), item.scale) for item in perturbations],
    }
    arrays = {"x": data.x, "y": data.y, "weights": data.weights}
    MODEL_FORMAT.write(path, header, arrays if prior.hull_points is None else {**arrays, "hull": prior.hull_points})


def read_model(path: str | Path) -> tuple[Problem, Posterior, list[Perturbation], Findings]:
    """The arguments of `write_model`. Neither the algebra nor the training is repeated."""
    header, arrays = MODEL_FORMAT.read(path)
    try:
        problem, structure = Problem(header["problem"]), _decode_node(header["structure"])
        node_counts = dict(header["node_counts"])
        prior = Prior(
            structure, problem.kernels, header["noise"], tuple(header["span"]), arrays.get("hull"), node_counts
        )
        data = Observations(arrays["x"], arrays["y"], len(problem.outputs), arrays["weights"])
        posterior = compute_posterior(prior, _decode_values(header["values"]), data)
        perturbations = [Perturbation(_decode_values(values), float(scale)) for values, scale in header["alternatives"]]
        return problem, posterior, perturbations, _decode_node(header["findings"])
    except LookupError, TypeError, ValueError, AttributeError, RuntimeError, FactorisationError:
        raise DamagedFileError(f"{path} is damaged") from None


def _encode_node(node: Any) -> Any:
    if schema := _SCHEMAS.get(type(node)):
        entries = {key: _encode_node(getattr(node, attribute)) for key, attribute in schema.attributes.items()}
        return {_KIND_KEY: schema.kind, **entries}
    return list(map(_encode_node, node)) if isinstance(node, list) else node


def _decode_node(node: Any) -> Any:
    if isinstance(node, dict) and _KIND_KEY in node:
        record_class = _CLASSES[node[_KIND_KEY]]
        fields = {attribute: _decode_node(node[key]) for key, attribute in _SCHEMAS[record_class].attributes.items()}
        if record_class is ComponentTerm:  # these are keys of caches
            fields |= {name: tuple(fields[name]) for name in ("order", "shift", "signs")}
        return record_class(**fields)
    return list(map(_decode_node, node)) if isinstance(node, list) else node


def _encode_values(values: Hyperparameters) -> dict[str, Any]:
    return {name: value.tolist() for name, value in values.items()}


def _decode_values(values: Mapping[str, Any]) -> Hyperparameters:
    return {name: as_tensor(value) for name, value in values.items()}
