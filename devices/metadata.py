"""Validation of the metadata and wavelengths that a camera or a caller attaches to a run."""

import json
import os
from collections.abc import Mapping
from datetime import date, time
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from .nesting import validate_depth

MAX_METADATA_BYTES = 2**20


def normalize_metadata(metadata: Mapping[str, Any] | None) -> dict[str, Any]:
    """Return a copy as JSON stores it. NumPy values become numbers and lists; paths and dates become strings."""
    if metadata is None:
        return {}
    if not isinstance(metadata, Mapping) or not all(isinstance(key, str) for key in metadata):
        raise ValueError(f'metadata must be a dict with string keys, such as {{"sample": "A3"}}, not {metadata!r:.60}')
    validate_depth([[metadata]], "metadata")  # stored files nest it by up to two more levels
    normalized = {}
    byte_count = 0
    for key, value in metadata.items():
        try:
            text = json.dumps(value, default=_convert_value, allow_nan=False)
        except (TypeError, ValueError) as error:
            raise ValueError(f"metadata[{key!r}] can't be stored as JSON: {error}") from None
        if (byte_count := byte_count + len(key) + len(text)) > MAX_METADATA_BYTES:
            raise ValueError(f"metadata[{key!r}] exceeds the limit of {MAX_METADATA_BYTES:,} bytes for all metadata")
        normalized[str(key)] = json.loads(text)
    validate_depth([[normalized]], "metadata")  # arrays have become nested lists
    return normalized


def normalize_wavelengths(wavelengths: ArrayLike | None, channel_count: int) -> tuple[float, ...] | None:
    """Return one positive wavelength in nm for each of `channel_count` channels."""
    if wavelengths is None:
        return None
    values = np.atleast_1d(wavelengths)
    if values.dtype.kind not in "iuf" or not (np.isfinite(values) & (values > 0)).all():
        raise ValueError(f"wavelengths must be positive numbers, in nm, not {wavelengths!r:.60}")
    if values.shape != (channel_count,):
        raise ValueError(f"wavelengths must have one value for each of {channel_count} channel(s), not {values.size}")
    return tuple(values.astype(float).tolist())


def _convert_value(value: object) -> object:
    if isinstance(value, np.ndarray | np.generic):
        if value.size > MAX_METADATA_BYTES:
            raise ValueError(f"an array of {value.size:,} values exceeds the limit of {MAX_METADATA_BYTES:,} bytes")
        if value.dtype.kind in "fM":
            # The shortest decimal, so that float32(0.1) is stored as 0.1; ISO 8601 for dates.
            text = value.astype(str)
            return (text.astype(float) if value.dtype.kind == "f" else text).tolist()
        return value.tolist()
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, date | time):
        return value.isoformat()
    if isinstance(value, os.PathLike):
        return os.fsdecode(value)
    raise TypeError(f"it has a value of type {type(value).__name__}")
