"""What strategies would have saved on a real scan: SPIRIT's Haar scan of a Jaszczak target.

    python benchmarks/real_scan.py Jaszczak_Haar_4_128x128.mat OUTPUT_DIRECTORY

The file is in github.com/nducros/SPIRIT (Rousset et al., IEEE TCI 3(1), 2017; CC BY-SA 4.0). It is imported as masks
with readings, and then replaces the camera in a scenario. OUTPUT_DIRECTORY gets the run, scenario and report.
"""

import sys
from pathlib import Path

import numpy as np
from scipy.io import loadmat

import scenarios
from acquisition.recorded import import_recording

SIDE, COARSEST_SIDE = 64, 8
SCENARIO = """
title = "A real scan standing in for the camera"
exposures = [128, 256, 512, 1024]
strategies = ["adaptive", { name = "hadamard", exposures = [128, 256, 512, 1024, 2048, 4096, 8192] }]
scenes = { recording = "scan.run", count = 3 }
sweep.bench.noise = [0.03, 1]  # if all of the finest detail is read noise; if all of it is shot noise
"""


def make_haar_masks() -> np.ndarray:
    """The ±1 mask of each coefficient in Mallat's layout, with the file's signs: (SIDE, SIDE, SIDE, SIDE)."""
    masks, block_count = np.zeros((SIDE,) * 4, np.int8), COARSEST_SIDE
    while block_count < SIDE:
        scaling = np.kron(np.eye(block_count), np.ones(SIDE // block_count))
        wavelet = scaling * np.tile(np.repeat([-1, 1], SIDE // block_count // 2), block_count)
        basis = np.vstack([scaling, wavelet])
        coarser = masks[:block_count, :block_count].copy()
        masks[: 2 * block_count, : 2 * block_count] = np.einsum("ai,bj->abij", basis, basis)
        if block_count > COARSEST_SIDE:
            masks[:block_count, :block_count] = coarser
        block_count *= 2
    return masks


def main(file: Path, output_directory: Path) -> None:
    masks = make_haar_masks().reshape(-1, SIDE, SIDE)
    coefficients = loadmat(file, variable_names=["W"])["W"][:SIDE, :SIDE].ravel()
    readings = coefficients * np.sqrt(np.count_nonzero(masks, axis=(1, 2)))  # the coefficients are of unit atoms
    output_directory.mkdir(parents=True, exist_ok=True)
    result = import_recording(masks, readings)
    result.save(output_directory / "scan.run")
    (output_directory / "scenario.toml").write_text(SCENARIO)
    for row in scenarios.run(output_directory / "scenario.toml", output_directory, progress=True).rows:
        saving = "" if row["saving"] is None else f"saving {row['saving']:.2f}x"
        print(
            f"noise {row['bench.noise']:<5} {row['strategy']:9} {row['taken']:5.0f}  {row['psnr_db']:.1f} dB  {saving}"
        )


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
