"""The arrays of a calibration file. Format 2 adds optional keys to format 1."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from devices.camera import Description

from ..io.npz import Arrays
from ..measurement import Noise
from .balance import Balance
from .corrections import Coupling, DetectorCurve, Lag, Response
from .monitor import Monitor

VERSION = 2
# The file stores each of these records as one array. The order of the fields here is part of the format.
_RECORD_FORMATS: dict[str, tuple[type, tuple[str, ...]]] = {
    "noise": (Noise, ("floor", "shot")),
    "lag": (Lag, ("carryover", "decay", "period", "tolerance", "blanking_timeout")),
    "monitor": (Monitor, ("baseline", "offset_slope", "gain_slope")),
    "curve": (DetectorCurve, ("measured", "linear")),
    "coupling": (Coupling, ("rate", "period", "baseline")),
    "balance": (Balance, ("complement", "dark_level", "scale")),
}
_ARRAY_KEYS = "offset", "gain", "flat"
_SCALAR_TYPES = {"never_repeats": bool, "absolute": bool, "delay": int, "has_noisy_greys": bool, "target": str}


def encode_fields(fields: Mapping[str, Any]) -> dict[str, Any]:
    """The arrays that store the `fields` of a `Calibration`."""
    arrays = {key: fields[key] for key in (*_ARRAY_KEYS, *_SCALAR_TYPES)}
    for key, (_, names) in _RECORD_FORMATS.items():
        if fields[key] is not None:
            arrays[key] = np.array(np.broadcast_arrays(*(getattr(fields[key], name) for name in names)), float)
    arrays["camera"] = fields["camera"].to_json()
    arrays["flicker"] = float(fields["noise"].flicker)
    arrays["response"] = fields["response"] and fields["response"].table
    arrays["notes"] = np.array(fields["notes"], str)
    return {key: value for key, value in arrays.items() if value is not None}


def decode_fields(arrays: Arrays) -> dict[str, Any]:
    """The inverse of `encode_fields`. Raises KeyError, TypeError or ValueError if an array is missing or invalid."""
    fields: dict[str, Any] = {key: arrays[key] for key in _ARRAY_KEYS if key in arrays}
    fields |= {key: scalar_type(arrays[key]) for key, scalar_type in _SCALAR_TYPES.items() if key in arrays}
    for key, (record_type, names) in _RECORD_FORMATS.items():
        if key in arrays:
            values = arrays[key].tolist() if arrays[key].ndim == 1 else arrays[key]
            fields[key] = record_type(**dict(zip(names, values, strict=True)))
    fields["noise"] = Noise(fields["noise"].floor, fields["noise"].shot, float(arrays.get("flicker", 0)))
    if coupling := fields.get("coupling"):  # its scalars were broadcast over the channels
        fields["coupling"] = coupling._replace(rate=float(coupling.rate[0]), period=float(coupling.period[0]))
    if "response" in arrays:
        fields["response"] = Response(arrays["response"])
    return fields | {"camera": Description.from_json(str(arrays["camera"])), "notes": tuple(arrays["notes"].tolist())}
