"""The whole run as HDF5."""

import json
from pathlib import Path

import numpy as np

from ...io.hdf5 import create_hdf5
from ..outcome import Outcome
from ..run import MaskSequence, Run

MAX_MASK_VALUES = 2**34  # exposures × pixels
_BLOCK_VALUES = 2**22  # mask values that are decoded at once


def write_hdf5(run: Run, outcome: Outcome, path: Path) -> None:
    if run.exposures * run.camera.pixel_count > MAX_MASK_VALUES:
        raise ValueError(
            f"the run's masks exceed the limit of {MAX_MASK_VALUES:,} values in HDF5: export it as .tif or .npy"
        )
    shape = run.camera.shape
    readings = run.get_readings()
    datasets = {
        "image": outcome.image,
        "error_map": outcome.error_map,
        "valid_pixels": np.ones(shape, bool) if run.valid_pixels is None else run.valid_pixels,
        "wavelengths": run.settings.wavelengths or None,
        "visited": np.array(outcome.visited, np.int64),
        "readings": readings.values,
        "times": readings.times,
        "valid": readings.valid,
    }
    with create_hdf5(path) as (file, raise_write_error):
        file.update({name: array for name, array in datasets.items() if array is not None})
        file.attrs.update(
            ending=outcome.ending,
            bench_time=outcome.bench_time,
            calibrated=run.calibrated,
            unit=run.unit,
            settings=json.dumps(run.settings.to_dict()),
            metadata=json.dumps(run.settings.metadata),
            notes="\n".join(outcome.notes),
        )
        layout = {"chunks": (1, *shape), "maxshape": (None, *shape), "compression": "gzip", "compression_opts": 1}
        dataset = file.create_dataset("masks", (run.exposures, *shape), np.float32, **layout)
        masks = MaskSequence(run)
        block_size = _BLOCK_VALUES // run.camera.pixel_count
        for start in range(0, run.exposures, block_size):
            raise_write_error()
            dataset[start : start + block_size] = masks[start : start + block_size]
