"""The built-in mask banks, which a run file stores by kind and parameters."""

from pkgutil import resolve_name

from devices.mask_bank import MaskBank
from devices.nesting import parse_json
from devices.typing import Shape

# `MaskBank.kind` -> "module:class", imported on use. Parameters come from files, so a constructor must raise
# ValueError for an invalid or oversized one before it allocates. Banks of other kinds are stored as pixels.
BANK_KINDS: dict[str, str] = {
    "random-binary": "acquisition.banks.random_binary:RandomBinaryBank",
    "pyramid spots": "acquisition.banks.pyramid:SpotBank",
    "pyramid multiplexed": "acquisition.banks.pyramid:MultiplexedBank",
    "fourier": "acquisition.banks.patterns:FourierBank",
    "raster": "acquisition.banks.patterns:RasterBank",
    "walsh": "acquisition.banks.patterns:WalshBank",
    "wavelet-groups": "acquisition.banks.wavelet_groups:WaveletGroupBank",
    "wavelet-spots": "acquisition.banks.wavelet_spots:WaveletSpotBank",
    "wavelet-tiles": "acquisition.banks.wavelet_groups:WaveletTileBank",
    "windowed-random": "acquisition.banks.random_binary:WindowedRandomBank",
}


def decode_bank(kind: str, shape: Shape, parameters_json: str) -> MaskBank:
    """Rebuild a stored bank. Raise ValueError if its kind is unknown or its parameters are invalid."""
    if kind not in BANK_KINDS:
        raise ValueError(f"unknown mask bank kind {kind!r:.40}: it may need a newer laser-acquisition")
    bank_type = resolve_name(BANK_KINDS[kind])
    try:
        bank: MaskBank = bank_type(shape, **parse_json(parameters_json))
        len(bank)
    except (ArithmeticError, AttributeError, LookupError, TypeError, ValueError) as error:
        raise ValueError(f"invalid parameters of the mask bank {kind}: {error}") from error
    return bank
