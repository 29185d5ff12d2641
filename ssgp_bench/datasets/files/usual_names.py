"""The names that experimenters and their instruments give to times, positions, velocities and inputs."""

import re
import unicodedata

from ssgp_bench.datasets.files.parsing.titles import is_unit, normalise_unit, split_any_unit

_TIME_WORDS = {"time", "timestamp", "datetime", "elapsed", "clock", "zeit", "temps", "tiempo", "tempo", "tijd"}
# T and P are also the symbols of temperature, pressure and power.
FOREIGN_UNITS = {
    "t": {"c", "°c", "degc", "k", "f", "°f", "degf", "celsius", "kelvin", "n", "nm"},
    "p": {"pa", "hpa", "kpa", "mpa", "bar", "mbar", "psi", "atm", "w", "mw", "kw"},
    "v": {"v", "mv", "j", "l", "ml", "m3"},
    "u": {"j", "mj"},
}
# In the order of precedence: `angle rate` is a velocity.
_WORDS_BY_KIND = {
    "acceleration": {"acceleration", "accel", "acc", "accelerometer", "ddot", "beschleunigung"},
    "p": {"momentum"},
    "v": {"velocity", "vel", "omega", "ω", "speed", "gyro", "gyroscope", "dot", "rate", "v", "geschwindigkeit"},
    "q": {"angle", "theta", "θ", "phi", "φ", "position", "pos", "displacement", "deflection", "elongation", "distance"}
    | {"height", "rotation", "winkel", "auslenkung", "ángulo", "angulo"},
}
_INPUT_WORDS = {"force", "torque", "input", "drive", "forcing", "excitation", "control", "kraft", "drehmoment"}
_INPUT_QUALIFIERS = {"applied", "external", "ext", "driving", "motor", "signal", "voltage"}
_DERIVED_WORDS = {"err", "error", "std", "sd", "sigma", "uncertainty", "fit", "model", "predicted", "absolute"}
_DERIVED_WORDS |= {"magnitude", "initial", "max", "min", "mean", "target", "setpoint", "sample", "sampling", "frame"}
_DERIVATIVE_NOTATION = re.compile(r"^d[_ ]?((?:[qxyzθφ]|theta|phi|angle)\d*)(?: ?/ ?dt)?$|^(\w+)['′]$")
_AXES = ("x", "y", "z")


def make_suffix_key(suffix: str) -> tuple[int, str]:
    """Return the sort key of a result of `get_suffix`."""
    return int(suffix.rstrip("xyz") or -1), suffix


def split_words(title: str) -> list[str]:
    """Return the lower-case words and numbers of a title without its unit. `velX2` and `vx2` end in `x`, `2`."""
    name = unicodedata.normalize("NFKC", split_any_unit(title)[0])
    name = _DERIVATIVE_NOTATION.sub(lambda match: f"{match[1] or match[2]} dot", name)
    name = re.sub(r"(?<=[a-z])(?=[A-Z])|(?<=[a-ce-z])(?=d?dot)|(?<=\b[avω])(?=[xyz]\d*\b)", " ", name)
    return re.findall(r"[^\W\d_]+|[0-9]{1,9}", name.casefold())


def get_suffix(title: str) -> str:
    """Return the number and the axis that a title contains: `theta2` gives `2`, and `x1` gives `1x`."""
    words = split_words(title)
    return "".join([word for word in words if word.isdecimal()][-1:] + [word for word in words if word in _AXES][-1:])


def classify_title(title: str, unit: str) -> tuple[str, str, str] | None:
    """Return the kind that a usual name implies, the name without its suffix, and the suffix; or None."""
    all_words, unit = split_words(title), normalise_unit(unit or split_any_unit(title)[1])
    words = [word for word in all_words if not word.isdecimal() and word not in _AXES]
    if _DERIVED_WORDS.intersection(words) or not all_words:
        return None
    kind = None
    if _INPUT_WORDS.intersection(words):
        kind = "u" if set(words) <= _INPUT_WORDS | _INPUT_QUALIFIERS else None  # not `friction force`
    elif (words == ["u"] and unit not in FOREIGN_UNITS["u"] and title[0] == "u") or (words == ["f"] and unit == "n"):
        kind = "u"
    elif is_unit(unit) and (unit.endswith(("/s", "/s2")) or unit == "rpm"):
        kind = "acceleration" if unit.endswith("2") else "v"
    elif words == ["a"] and (unit == "g" or all_words[1:2] in (["x"], ["y"], ["z"])):
        kind = "acceleration"
    elif words != ["v"] or (title[0] == "v" and unit not in FOREIGN_UNITS["v"]):
        kinds = (kind for kind, names in _WORDS_BY_KIND.items() if names.intersection(words))
        is_axis = any(word in _AXES for word in all_words) and (not words or unit in ("m", "cm", "mm", "px"))
        kind = next(kinds, "q" if is_axis or words == ["q"] else None)
    return (kind, " ".join(words), get_suffix(title)) if kind else None


def has_time_word(title: str) -> bool:
    """Whether a word of `title` means time, as in `Elapsed time`."""
    return not _TIME_WORDS.isdisjoint(split_words(title))
