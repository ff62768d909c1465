"""The ENVI format: band-sequential float32 values, and a text header beside them."""

import json
import string
from pathlib import Path
from urllib.parse import quote

from ..outcome import Outcome
from ..run import Run
from .annotations import describe_run, get_pixel_size, make_bands

SUFFIXES = (".hdr", ".img", ".bsq", ".envi")
_MAX_LINE_LENGTH = 2000  # GDAL rejects header lines of 10,000 characters
_UNRESERVED_CHARACTERS = " " + "".join(set(string.punctuation) - set("{}=;%"))


def get_paths(path: Path) -> tuple[Path, Path]:
    """Return the paths of the data file and of the header, given either."""
    if path.suffix.lower() != ".hdr":
        return path, path.with_suffix(".hdr")
    stem_path = path.with_suffix("")
    return stem_path if stem_path.suffix.lower() in SUFFIXES[1:] else path.with_suffix(".img"), path


def write_data(run: Run, outcome: Outcome, path: Path) -> None:
    path.write_bytes(make_bands(run, outcome).data)


def format_header(run: Run, outcome: Outcome) -> str:
    description = describe_run(run, outcome)
    wavelengths = description.pop("wavelengths")
    metadata = description.pop("metadata")
    fields = {
        "samples": outcome.image.shape[1],
        "lines": outcome.image.shape[0],
        "bands": outcome.image.shape[2] if outcome.image.ndim == 3 else 1,
        "header offset": 0,
        "file type": "ENVI Standard",
        "data type": 4,
        "interleave": "bsq",
        "byte order": 0,
        "run": _format_object(description),
        "metadata": _format_object(metadata),
    }
    if run.valid_pixels is not None:
        fields["data ignore value"] = 0
    if pixel_size := get_pixel_size(run.settings.metadata):
        fields["pixel size"] = f"{{{pixel_size}, {pixel_size}, units=Micrometers}}"
    if wavelengths:
        fields["wavelength units"] = "Nanometers"
        fields["wavelength"] = "{" + ",\n ".join(map(str, wavelengths)) + "}"
    return "ENVI\n" + "".join(f"{name} = {value}\n" for name, value in fields.items())


def _format_object(values: dict[str, object]) -> str:
    """Return a JSON object as one header value. The header has no escapes, so its delimiters are percent-encoded."""
    text = quote(json.dumps(values)[1:-1], _UNRESERVED_CHARACTERS)
    lines = [text[start : start + _MAX_LINE_LENGTH] for start in range(0, len(text), _MAX_LINE_LENGTH)]
    if len(lines) > 1:  # readers strip the spaces around a line break
        lines = [line.replace(" ", "%20") for line in lines]
    return "{" + "\n".join(lines) + "}"
