"""Mean PSNR of held-out scenes on simulated non-ideal projector rigs, with and without full calibration."""

import argparse
from dataclasses import replace
from math import inf

import numpy as np

from acquisition import Calibration, acquire, calibrate, samples
from firmware_sim import RIGS, Rig, simulate

SHAPE = (64, 64)
PROJECTOR = RIGS["projector"]  # gamma 2.2, 100:1 contrast, a detector with a time constant of 40 ms
BENCHES = {
    "flawless": replace(PROJECTOR, gamma=1, contrast=inf, lag=0),
    "projector": PROJECTOR,
    "with a 100 ms detector": replace(PROJECTOR, lag=0.1),
    "with corners 40 % darker": replace(PROJECTOR, vignetting=0.4),
    "with 1 % flicker and a monitor": replace(PROJECTOR, flicker=0.01, monitor=True),
}


def keep_offset_and_gain(calibration: Calibration) -> Calibration:
    return replace(calibration, response=None, flat=None, lag=None, monitor=None)


def measure_mean_psnr(rig: Rig, scenes: np.ndarray, corrected: bool, options: argparse.Namespace) -> float:
    errors = []
    for seed, scene in enumerate(scenes):
        camera = simulate(np.ones(SHAPE), rig, seed=seed)
        calibration = calibrate(camera) if corrected else keep_offset_and_gain(calibrate(camera))
        camera.place(scene)
        result = acquire(camera, exposures=options.exposures, calibration=calibration, strategy=options.strategy)
        errors.append(np.mean((result.image - scene) ** 2))
    return float(np.mean(-10 * np.log10(errors)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--exposures", type=int, default=1024)
    parser.add_argument("--scenes", type=int, default=6)
    parser.add_argument("--strategy")
    options = parser.parse_args()
    scenes = samples.photographs(options.scenes, SHAPE, seed=0, held_out=True)
    print(f"{'rig':32} {'calibrated':>10} {'offset and gain only':>22}")
    for name, rig in BENCHES.items():
        calibrated_psnr, linear_psnr = (
            measure_mean_psnr(rig, scenes, corrected, options) for corrected in (True, False)
        )
        print(f"{name:32} {calibrated_psnr:7.2f} dB {linear_psnr:19.2f} dB", flush=True)


if __name__ == "__main__":
    main()
