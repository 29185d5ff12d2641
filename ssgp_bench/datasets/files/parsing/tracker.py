"""The `.trk` files of the video analysis program Tracker."""

from pathlib import Path
lazy from xml.etree import ElementTree

import numpy as np

from ssgp_bench.datasets.files.parsing.layout import RawTable
from ssgp_bench.errors import InputError

_CALIBRATION_DEFAULTS = {"xorigin": 0.0, "yorigin": 0.0, "angle": 0.0, "xscale": 1.0, "yscale": 1.0}


def load_tracker(path: Path) -> RawTable:
    """Return the time and the calibrated x and y of each point mass. Row numbers are frame numbers.

    The file stores pixels, with y downwards. The result is in Tracker's world coordinates, with y upwards.
    """
    root = ElementTree.parse(path).getroot()
    tracks = [
        (track.findtext("property[@name='name']", "unnamed"), positions)
        for track in root.iterfind("property[@name='tracks']/property/object")
        if track.get("class", "").endswith(".PointMass")
        and (positions := _read_frames(track, {"x": np.nan, "y": np.nan}))
    ]
    if not tracks:
        raise InputError(f"{path} has no point mass with marked positions")
    frame_milliseconds = float(root.findtext("property[@name='clipcontrol']/object/property[@name='delta_t']", "nan"))
    frames = np.array(sorted({frame for _, positions in tracks for frame in positions}))

    coordinates = root.find("property[@name='coords']/object")
    key_frames = {} if coordinates is None else _read_frames(coordinates, _CALIBRATION_DEFAULTS)
    key_frames = dict(sorted(key_frames.items())) or {0: list(_CALIBRATION_DEFAULTS.values())}
    key_indices = (np.searchsorted(list(key_frames), frames, side="right") - 1).clip(0)
    x_origin, y_origin, degrees, x_scale, y_scale = np.array(list(key_frames.values()))[key_indices].T
    is_calibrated = (x_scale != 1).any()
    unit = root.findtext("property[@name='length_unit']", "") if is_calibrated else "px"

    table = RawTable([], [], frames)
    if frame_milliseconds > 0:
        table.header.append("t (s)")
        table.columns.append(frames * frame_milliseconds / 1000)
    for number, (track_name, positions) in enumerate(tracks, 1):
        x, y = np.array([positions.get(frame, [np.nan, np.nan]) for frame in frames.tolist()]).T
        world = ((x - x_origin) / x_scale + 1j * (y_origin - y) / y_scale) * np.exp(-1j * np.radians(degrees))
        names = [axis + str(number) * (len(tracks) > 1) for axis in "xy"]
        table.header += [f"{name} ({unit})" if unit else name for name in names]
        table.columns += [world.real, world.imag]
        if len(tracks) > 1:
            table.notes.append(f"{' and '.join(names)} are the track {track_name!r}")
    return table


def _read_frames(owner: ElementTree.Element, defaults: dict[str, float]) -> dict[int, list[float]]:
    """Return, by frame number, the properties of `owner`'s frame data that `defaults` names."""
    return {
        int(frame.get("name", "").strip("[]")): [
            float(frame.findtext(f"object/property[@name='{name}']", default)) for name, default in defaults.items()
        ]
        for frame in owner.iterfind("property[@name='framedata']/property")
    }
