"""The lossless encoding of masks that a run uses in memory and on disk."""

import zlib

import numpy as np

from devices.camera import Description
from devices.mask_bank import IndexedMasks, Masks
from devices.typing import Array

from ..banks.pairs import PairBank, get_packed_pair_size, unpack_pairs

_MAX_UNCOMPRESSED_PIXELS = 64 * 64  # up to this size, compression takes too long for the space it saves
_MIN_PAIRED_PIXELS = 8  # from this size, packed pairs are shorter than their plain levels
_PAIRS_MARKER = b"\0"  # no zlib stream begins with it


def pack_masks(masks: Masks, camera: Description) -> bytes | IndexedMasks:
    """Return the form that a run keeps: the indices of a bank's masks, or the encoded pixels of dense ones."""
    if not isinstance(masks, IndexedMasks):
        return encode_masks(masks, camera)
    if not isinstance(masks.bank, PairBank):
        return IndexedMasks(masks.bank, np.array(masks.indices, np.int64))
    indices = masks.indices.tolist()
    has_whole_pairs = indices[1::2] == [index + 1 for index in indices[::2] if index % 2 == 0] and len(indices) % 2 == 0
    is_small = _MIN_PAIRED_PIXELS <= camera.pixel_count <= _MAX_UNCOMPRESSED_PIXELS
    if has_whole_pairs and is_small and masks.bank.levels == camera.levels != 2:
        return b"".join([_PAIRS_MARKER, *(masks.bank.packed_pairs[index // 2].data for index in indices[::2])])
    return encode_masks(camera.render_masks(masks), camera)


def encode_masks(masks: Array, camera: Description) -> bytes:
    """Encode (exposures, rows, columns) masks that are already quantized to the camera's levels."""
    if camera.levels is None:
        codes = np.asarray(masks, "<f8")
    elif camera.levels == 2:
        codes = np.packbits(masks > 0.5)
    else:
        codes = np.empty(masks.shape, _get_code_type(camera))
        np.multiply(masks, camera.levels - 0.5, out=codes, casting="unsafe")  # one pass: the cast rounds down
    uncompressed = codes.tobytes()
    return (
        min(uncompressed, zlib.compress(uncompressed, 1), key=len)
        if _should_compress(masks[-1], camera)
        else uncompressed
    )


def decode_masks(data: bytes, count: int, camera: Description) -> Array:
    """Invert `encode_masks` or `pack_masks`, giving (count, rows, columns) masks."""
    shape = (count, *camera.shape)
    value_count = count * shape[1] * shape[2]
    code_type = _get_code_type(camera)
    size = -(-value_count // 8) if camera.levels == 2 else value_count * code_type.itemsize
    try:
        if len(data) == size:
            uncompressed = data
        elif data[:1] == _PAIRS_MARKER:
            pairs = np.frombuffer(data, np.uint8, offset=1).reshape(-1, get_packed_pair_size(camera.pixel_count))
            uncompressed = unpack_pairs(pairs, camera.pixel_count).tobytes()
        else:
            uncompressed = zlib.decompressobj().decompress(data, size)
        codes = np.frombuffer(uncompressed, code_type)
        masks = (np.unpackbits(codes, count=value_count) if camera.levels == 2 else codes).reshape(shape)
    except (zlib.error, ValueError) as error:
        raise ValueError("the run's masks are damaged") from error
    return masks.astype(float) if camera.levels is None else masks / (camera.levels - 1)


def _get_code_type(camera: Description) -> np.dtype:
    return np.dtype(float if camera.levels is None else np.min_scalar_type(camera.levels - 1)).newbyteorder("<")


def _should_compress(mask: Array, camera: Description) -> bool:
    if camera.levels is None and np.array_equal(mask, np.rint(mask)):
        return True  # float64 codes of small integers compress well at any size
    is_dense_atom = camera.signed and np.count_nonzero(mask) > mask.size / 2
    return mask.size > _MAX_UNCOMPRESSED_PIXELS and not is_dense_atom
