"""Each row's pattern index, from a table's label columns or from the order of its rows."""

import numpy as np

from devices.mask_bank import Indices
from devices.typing import Array, Shape

_MAX_LOST_ROWS = 3  # a scan that is this little short of complete has probably lost rows, and was not stopped early


def validate_labels(labels: Array, row_count: int) -> Array:
    if len(labels) != row_count or not np.isfinite(labels).all():
        complete_count = np.isfinite(labels.reshape(len(labels), -1)).all(axis=1).sum()
        raise ValueError(f"an index, polarity, frequency or phase has {complete_count:,} values for {row_count:,} rows")
    return labels


def convert_to_integers(labels: Array, selector: str) -> Indices:
    if not (is_integer := (np.abs(labels - np.rint(labels)) < 1e-6) & (np.abs(labels) < 2**31)).all():
        raise ValueError(f'"{selector}" must hold integer indices or cycles per field, not {labels[~is_integer][0]:g}')
    return np.rint(labels).astype(np.int64)


def flatten_indices(labels: Indices, shape: Shape) -> Indices:
    """(rows, 1) indices are unchanged. (rows, 2) are a row and a column, which count from 1 if neither is ever 0."""
    if labels.shape[1:] == (1,):
        return labels[:, 0]
    if labels.shape[1:] != (2,):
        raise ValueError(f"index_column must select one column, or two for a row and a column, not {labels.shape[1]}")
    coordinates = labels - (labels.min() == 1)
    if coordinates.min() < 0 or np.any(coordinates.max(axis=0) >= shape):
        raise ValueError(
            f"rows and columns from {labels.min(axis=0).tolist()} to {labels.max(axis=0).tolist()} "
            f"don't fit the shape {shape[0]}x{shape[1]}"
        )
    return coordinates @ [shape[1], 1]


def validate_pattern_count(count: int, shape: Shape, excludes_pairs: bool) -> None:
    if count > shape[0] * shape[1]:
        advice = "" if excludes_pairs else "set pairs (--pairs) if each has two exposures, "
        raise ValueError(
            f"there are readings for {count:,} patterns, but {shape[0]}x{shape[1]} has {shape[0] * shape[1]:,}: "
            f"{advice}check the shape, or give an index column if patterns repeat"
        )
    if 0 < shape[0] * shape[1] - count <= min(_MAX_LOST_ROWS, count // 32):
        raise ValueError(
            f"there are readings for {count:,} of {shape[0] * shape[1]:,} patterns, and a lost row would shift all "
            "later ones: write NaN for a missing reading, or give an index column"
        )


def rebase_indices(indices: Indices, signal: Array, count: int, is_raster: bool) -> tuple[Indices, tuple[str, ...]]:
    """Return indices from 0, and a note if they are taken to count from 1."""
    first, last = indices.min(), indices.max()
    if first < 0 or last > count or (first, last) == (0, count):
        raise ValueError(f"pattern indices must be from 0 to {count - 1}, or 1 to {count}, not from {first} to {last}")
    if last == count:
        return indices - 1, ()
    deviations = np.nan_to_num(np.abs(signal - np.median(np.nan_to_num(signal))))
    if first == 1 and not is_raster and deviations[indices == 1].max() >= deviations.max():
        return indices - 1, ("Index 1 has the most extreme reading, so it was taken as the uniform pattern.",)
    return indices, ()
