"""Column titles: their names, their units, and the keys by which they are compared."""

import re
import unicodedata

MAX_TITLE_LENGTH = 200  # bounds the cost of the regular expressions

TIME_UNITS = frozenset({"s", "ms", "us", "ns", "min", "h", "d"})
_UNIT_SPELLINGS = {
    "s": "sec secs second seconds",
    "ms": "msec millis millisecond milliseconds",
    "us": "μs usec micros microsecond microseconds",
    "min": "mins minute minutes",
    "h": "hr hrs hour hours",
    "d": "day days",
    "deg": "° degree degrees grad",
    "deg/s": "dps",
    "rad": "radian radians",
    "m": "meter meters metre metres",
    "px": "pixel pixels",
    "v": "volt volts",
}
_CANONICAL_UNITS = {spelling: unit for unit, spellings in _UNIT_SPELLINGS.items() for spelling in spellings.split()}
_BASE_UNITS = TIME_UNITS | {"deg", "rad", "m", "cm", "mm", "μm", "um", "nm", "px", "v", "mv", "n", "kg", "g", "rpm"}
_BRACKETED_UNIT = re.compile(r"(?<=\S)\s*(?:\(([^()]*)\)|\[([^\[\]]*)\])$")
_UNIT_SEPARATOR = re.compile(r"\s+in\s+|\s*[/_,]\s*|\s+")


def split_unit(title: str) -> tuple[str, str]:
    """Return the name and the bracketed unit of `title`: `Angle (deg)` gives `("Angle", "deg")`."""
    title = title[:MAX_TITLE_LENGTH].replace("（", "(").replace("）", ")")
    match = _BRACKETED_UNIT.search(title)
    return (title[: match.start()], (match[1] or match[2] or "").strip()) if match else (title, "")


def split_any_unit(title: str) -> tuple[str, str]:
    """Like `split_unit`, but also recognise a known unit without brackets: `time_ms`, `t/s`, `angle in deg`."""
    name, unit = split_unit(title)
    for separator in () if unit else _UNIT_SEPARATOR.finditer(name):
        suffix = name[separator.end() :].replace("_per_", "/").replace("_", "/")
        if separator.start() and is_unit(suffix):
            return name[: separator.start()], suffix
    return name, unit


def normalise_name(title: str) -> str:
    """Return `title` without its unit, letter case, spaces, underscores and `#`."""
    return re.sub(r"[\s_#]", "", unicodedata.normalize("NFKC", split_unit(title)[0])).casefold()


def normalise_unit(unit: str) -> str:
    """Return one spelling of `unit`: `°/sec` and `deg s^-1` both give `deg/s`, and `m/s²` gives `m/s2`."""
    text = unicodedata.normalize("NFKC", unit).casefold().replace("^", "").replace("−", "-").strip()
    text = re.sub(r"[\s·*.]+s-([12])$", r"/s\1", text).replace("/s1", "/s").replace("/s/s", "/s2")
    return "/".join(_CANONICAL_UNITS.get(part.strip(), part.strip()) for part in text.split("/"))


def is_unit(text: str) -> bool:
    """Whether `text` is a common unit of a mechanical recording, or such a unit per second or second squared."""
    numerator, _, denominator = normalise_unit(text).partition("/")
    return denominator in ("", "s", "s2") and (numerator in _BASE_UNITS or (numerator == "1" and bool(denominator)))


def do_units_conflict(first: str, second: str) -> bool:
    """Whether both units are given and differ."""
    return bool(first and second) and normalise_unit(first) != normalise_unit(second)


def make_natural_key(label: str) -> tuple[str, str]:
    """Return a sort key under which `run2` precedes `run10`."""
    return re.sub(r"\d+", lambda match: match[0].zfill(20), label), label
