"""Import of explicit masks with their readings, from memory or from array, image or text files."""

import math
from itertools import product

import numpy as np

from devices.camera import Description
from devices.typing import Array, Shape, validate_shape

from ..measurement import get_max_batch_size
from ..model import Model
from ..runs.result import Result
from .array_files import NumericArray
from .import_run import build_result, make_readings
from .layouts import are_differences
from .mask_images import has_mask_images, read_mask_images, reduce_cells, validate_mask_size
from .sources import Source, VariableTable, get_path, open_table
from .text_tables import TextTable

_MIN_NEGATIVE_WEIGHT = 0.05  # of the masks' positive weight; less is noise in masks that a camera measured


def import_recording(
    masks: Source,
    readings: Source,
    *,
    shape: Shape | None = None,
    column: str | None = None,
    pairs: bool = False,
    bands: int | None = None,
    model: Model | None = None,
) -> Result:
    """Reconstruct a picture, in relative units, from masks and readings in any unit. `save` writes it as a run file.

    masks: (exposures, rows, columns), (rows, columns, exposures), or flattened, with their `shape`; or a stack or a
        directory of images. Enlarged masks are reduced to `shape`. A signed mask represents the difference of two
        exposures. Flattened masks in a .mat file are in column-major order.
    readings: (exposures,), (exposures, channels), or a matrix with an element for each mask. If a file has several
        candidates, `column` names the column or variable, or several, joined by commas. For a text file it may also be
        a 1-based index, or a range of channels such as "2-4".
    pairs: each mask has two readings, in consecutive rows or two columns: of its positive and its negative part, or of
        itself and its complement.
    bands: the number of channels into which adjacent ones are averaged.
    """
    masks_path, readings_path = get_path(masks), get_path(readings)
    is_matlab = masks_path is not None and masks_path.suffix.lower() == ".mat"
    shape = shape and validate_shape(shape)
    if masks_path is not None and has_mask_images(masks_path):
        masks = read_mask_images(masks_path, shape)
    mask_table = open_table(masks, may_have_columns=True)
    if isinstance(mask_table, TextTable):
        mask_array = mask_table.read_columns("1-")
    else:
        mask_array = mask_table.variables.pop(max(mask_table.variables, key=lambda key: mask_table.variables[key].size))
    if mask_array.ndim not in (2, 3):
        raise ValueError(
            f"masks must have shape (exposures, rows, columns) or (exposures, pixels), not {mask_array.shape}"
        )
    is_same_file = masks_path and readings_path and masks_path.resolve() == readings_path.resolve()
    table = mask_table if is_same_file else open_table(readings, may_have_columns=bool(column or pairs))
    values = _load_readings(table, column, mask_array.shape, pairs, is_matlab)
    mask_array, values = _align_axes(mask_array, values, shape, is_matlab)
    validate_mask_size(len(mask_array) * (1 + pairs), mask_array.shape[1:])

    low, high = float(mask_array.min()), float(mask_array.max())
    if not -np.inf < low < high < np.inf:
        raise ValueError(f"mask values must be finite and not all equal, but they range from {low:g} to {high:g}")
    peak = max(high, -low)
    is_signed = low < 0 and _has_negative_weight(mask_array)
    if pairs:
        values = _interleave_pairs(values)
    elif is_signed and values.shape[1] == 2 and not any(are_differences(channel) for channel in values.T):
        raise ValueError(
            "the masks are signed, but neither column of readings changes sign: "
            "if they are the positive and the negative exposure, set pairs (--pairs)"
        )

    def get_masks(span: slice) -> Array:
        if not pairs:
            return np.ascontiguousarray(mask_array[span], float) / peak
        rows, is_negative = np.divmod(np.arange(span.start, span.stop), 2)
        parts = mask_array[rows] / peak
        parts[is_negative > 0] = (not is_signed) - parts[is_negative > 0]
        return parts.clip(0)

    levels = None if low < 0 and not pairs else _infer_level_count(mask_array, peak)
    camera = Description("recording", mask_array.shape[1:], levels=levels, signed=is_signed and not pairs)
    return build_result(camera, get_masks, make_readings(values), model, bands)


def _has_negative_weight(masks: NumericArray) -> bool:
    sample = masks[:: 1 + masks.size // 2**22 | 1].astype(float)
    return bool(-sample.clip(max=0).sum() > _MIN_NEGATIVE_WEIGHT * sample.clip(0).sum())


def _load_readings(
    table: TextTable | VariableTable, column: str | None, masks_shape: tuple[int, ...], pairs: bool, is_matlab: bool
) -> Array:
    """Return a 2-D array with an axis for the masks, if the table has one. With `pairs`, a row has both exposures."""
    mask_counts = {masks_shape[0], masks_shape[-1]}
    row_counts = mask_counts | {2 * count for count in mask_counts if pairs}
    unrelated: tuple[str, ...] = ()
    if isinstance(table, VariableTable):
        unrelated = tuple(
            name for name, array in table.variables.items() if not row_counts & {*array.shape, array.size}
        )
        unrelated = unrelated if len(unrelated) < len(table.variables) else ()
    elif column is None and any(table.is_matrix(count) for count in mask_counts):
        column = "1-"
    elif column is None and pairs:
        column = table.find_pair_columns()
    values = table.read_columns(column, unrelated)
    if values.ndim > 2:
        raise ValueError(f"readings must have shape (exposures,) or (exposures, channels), not {values.shape}")
    is_ambiguous = masks_shape in (
        (values.size, *values.shape),
        (*values.shape, values.size),
    )  # masks of the matrix's own shape
    if values.size in mask_counts and (is_ambiguous or not row_counts & {*values.shape}):
        return values.reshape(-1, 1, order="F" if is_matlab else "C")
    has_pair_columns = values.shape[1] == 2 and len(values) in mask_counts
    if pairs and not has_pair_columns and len(values) / 2 in mask_counts:
        return values.reshape(len(values) // 2, -1)
    return values


def _interleave_pairs(values: Array) -> Array:
    """(masks, 2 × channels), the positive exposure first, to (2 × masks, channels)."""
    if values.shape[1] % 2:
        raise ValueError(f"with pairs, each of the {len(values):,} masks needs two readings, not {values.shape[1]}")
    return values.reshape(2 * len(values), -1)


def _align_axes(masks: NumericArray, values: Array, shape: Shape | None, is_matlab: bool) -> tuple[NumericArray, Array]:
    """(exposures, rows, columns) masks and (exposures, channels) readings.

    If both fit, the exposure axis is the last of a 3-D MATLAB array, and the first of any other.
    """
    transposed = np.moveaxis(masks, -1, 0)
    candidates = [transposed, masks] if is_matlab and masks.ndim == 3 else [masks, transposed]
    for readings, stack in product((values, values.T), candidates):
        if len(stack) == len(readings) and (shape is None or stack.ndim == 3 or stack[0].size == shape[0] * shape[1]):
            break
    else:
        shape_text = "" if shape is None else " of {}x{}".format(*shape)
        raise ValueError(
            f"{len(values)} readings don't match masks{shape_text} in an array of shape {masks.shape}: "
            "each mask needs one reading"
        )
    if stack.ndim == 3:
        return reduce_cells(stack, shape), readings
    rows, columns = shape or (math.isqrt(stack.shape[1]),) * 2
    if rows * columns != stack.shape[1]:
        raise ValueError(f"flattened masks of {stack.shape[1]} pixels are not square: give their shape")
    if is_matlab:
        return stack.reshape(-1, columns, rows).swapaxes(1, 2), readings
    return stack.reshape(-1, rows, columns), readings


def _infer_level_count(masks: NumericArray, peak: float) -> int | None:
    """The first of 2, 256 and `peak` + 1 levels that represents `masks` exactly, for a compact run file; or None."""
    batch_size = get_max_batch_size(masks[0].size)
    for max_level in (1, 255, peak):
        if max_level % 1 == 0 and max_level < 2**16:
            batches = (masks[start : start + batch_size] / peak for start in range(0, len(masks), batch_size))
            if all(np.array_equal(np.rint(batch * max_level) / max_level, batch) for batch in batches):
                return int(max_level) + 1
    return None
