"""Video on a simulated 20 kHz DMD: quality beside a Hadamard scan of frozen frames, and host time beside bench time.

python benchmarks/video.py [--detector-noise] [--animation docs/video.webp]
"""

import tempfile
import time
from pathlib import Path

import click
import numpy as np

from acquisition import acquire, acquire_video, calibrate, samples
from acquisition.metrics import compute_exposure_saving, compute_psnr
from acquisition.video.export import write_animation
from devices import CallbackCamera
from firmware_sim import MovingScene

SHAPE = 128, 128
EXPOSURES_PER_FRAME = 600
EXPOSURE_SECONDS = 50e-6
BATCH_SECONDS = 2e-3
PHOTONS = 1e4  # from one white pixel in one exposure
CLIP_FRAME_COUNT = 150
WARMUP_FRAME_COUNT = 30


class Dmd:
    """Stores binary masks. The scene is linear in time within a batch."""

    def __init__(self, detector_std: float) -> None:
        self.time = self.cpu_seconds = 0.0
        self.scene = MovingScene(np.ones((1, *SHAPE)))
        self._detector_std = detector_std
        self._memory = np.zeros((40_000, SHAPE[0] * SHAPE[1] // 8), np.uint8)
        self._rng = np.random.default_rng(0)
        self.camera = CallbackCamera(
            shape=SHAPE,
            levels=2,
            load_masks=self._load_masks,
            measure_indices=self._measure_indices,
            stored_masks=len(self._memory),
            clock=lambda: self.time,
        )

    def _load_masks(self, first_index: int, masks: np.ndarray) -> None:
        self._memory[first_index : first_index + len(masks)] = np.packbits(masks.reshape(len(masks), -1) > 0, axis=1)

    def _measure_indices(self, indices: np.ndarray) -> np.ndarray:
        start = time.thread_time()
        times = self.time + BATCH_SECONDS + EXPOSURE_SECONDS * np.array([0, len(indices)])
        images = np.array([self.scene.get_image(moment).ravel() for moment in times])
        first, last = np.hstack(
            [
                images @ np.unpackbits(part, axis=1).T.astype(np.float32)
                for part in np.array_split(self._memory[indices], 1 + len(indices) // 32)
            ]
        )
        light = first + (last - first) * np.linspace(0, 1, len(indices))
        self.time = times[1]
        self.cpu_seconds += time.thread_time() - start
        return self._rng.normal(light, np.sqrt(self._detector_std**2 + light / PHOTONS))


@click.command()
@click.option("--detector-noise", is_flag=True, help="Add noise of 1e-4 of the white target's reading.")
@click.option("--animation", type=Path, help="Write the scene beside the video.")
def main(detector_noise: bool, animation: Path | None) -> None:
    dmd = Dmd(1e-4 * SHAPE[0] * SHAPE[1] if detector_noise else 0.002)
    calibration = calibrate(dmd.camera)
    options = {"exposures_per_frame": EXPOSURES_PER_FRAME, "calibration": calibration}
    list(acquire_video(dmd.camera, frame_count=1, **options))  # uploads the bank
    frame_seconds = BATCH_SECONDS + EXPOSURES_PER_FRAME * EXPOSURE_SECONDS
    scene = dmd.scene = MovingScene(samples.moving(CLIP_FRAME_COUNT, SHAPE), 1 / frame_seconds)
    dmd.time = 0
    start = time.process_time() - dmd.cpu_seconds
    with tempfile.TemporaryDirectory() as directory:
        frames = list(
            acquire_video(dmd.camera, frame_count=CLIP_FRAME_COUNT, record=Path(directory, "a.run"), **options)
        )
    host_load = (time.process_time() - dmd.cpu_seconds - start) / dmd.time
    psnr = float(
        np.mean([compute_psnr(frame.image, scene.get_image(frame.time)) for frame in frames[WARMUP_FRAME_COUNT:]])
    )

    frozen_image = scene.frames[CLIP_FRAME_COUNT // 2]
    dmd.scene = MovingScene([frozen_image])
    budgets = [EXPOSURES_PER_FRAME * factor for factor in (1, 4, 16, 32)]
    scans = [acquire(dmd.camera, exposures=budget, strategy="hadamard", calibration=calibration) for budget in budgets]
    scan_psnrs = [compute_psnr(scan.image, frozen_image) for scan in scans]
    saving, bound = compute_exposure_saving(psnr, EXPOSURES_PER_FRAME, scan_psnrs, budgets)
    print(f"video {psnr:.1f} dB, scan {scan_psnrs[0]:.1f} dB, saving {bound or ''}{saving:.1f}x")
    print(f"host CPU time over bench time, recording included: {host_load:.2f}")
    if animation:
        pairs = (np.hstack([scene.get_image(frame.time), np.ones((SHAPE[0], 4)), frame.image]) for frame in frames)
        write_animation(pairs, frame_seconds, animation)


if __name__ == "__main__":
    main()
