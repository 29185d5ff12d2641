"""What a fit reports besides its posterior: the results of the algebra, and diagnostics."""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class BoundaryFit:
    """How well the posterior mean satisfies the boundary condition `condition`.

    Attributes:
        point_count: the number of collocation points; 0 if the condition holds exactly by reflection.
        rms_error, max_error: the residual at other points of the surface.
        relative_error: `rms_error` over the magnitude of the condition's terms.
        ranges: the least and greatest coordinate of the collocation points, for each input.
    """

    condition: str
    point_count: int = 0
    rms_error: float = 0.0
    max_error: float = 0.0
    relative_error: float = 0.0
    ranges: dict[str, list[float]] = field(default_factory=dict)


@dataclass(frozen=True)
class Findings:
    """The results of the algebra and the diagnostics of a fit. Formulas are text that a problem file accepts.

    Attributes:
        parametrisation: each output in terms of the free latent processes.
        mean: the prior mean of each output for which it is not 0.
        modes: the solutions that the parametrisation omits.
        poles: the poles of the parametrisation along the one input.
        notes: warnings.
        boundary: for a system without a parametrisation, one entry for each boundary condition.
        bounds, inequalities: for such a system, the region that its boundaries enclose: [low, high] for each input
            whose range is known, and formulas that are non-negative inside.
    """

    parametrisation: dict[str, str]
    mean: dict[str, str]
    modes: list[str]
    controllable: bool
    poles: list[float]
    notes: list[str]
    boundary: list[BoundaryFit] = field(default_factory=list)
    bounds: dict[str, list[float]] = field(default_factory=dict)
    inequalities: list[str] = field(default_factory=list)
