"""A bench script: calibrate, learn from earlier pictures, take a recorded picture, and save it.

    python examples/bench_script.py [OUTPUT_DIRECTORY]

To use your own bench, put your mask and detector calls in `measure`, and load your sample in `set_scene`.
"""

import sys
import tempfile
from pathlib import Path

import numpy as np

from acquisition import acquire, calibrate, learn, samples
from acquisition.views import report
from devices import CallbackCamera

SHAPE = (32, 32)
rng = np.random.default_rng(0)
current_scene = np.ones(SHAPE)  # the white target


def measure(mask):
    """Show a mask, whose values run from 0 to 1, and return the detector's reading in any unit."""
    return 0.2 + 0.001 * np.vdot(mask, current_scene) + rng.normal(0, 2e-5)


def set_scene(sample):
    current_scene[:] = sample


output_directory = Path(sys.argv[1] if len(sys.argv) > 1 else tempfile.mkdtemp(prefix="laser-"))
output_directory.mkdir(parents=True, exist_ok=True)
*training_images, new_part = samples.generated("parts", 301, SHAPE, seed=0)

camera = CallbackCamera(measure, SHAPE)
calibration = calibrate(camera)
model = learn(np.array(training_images), quick=True)  # without `quick`: a minute, and a better model

set_scene(new_part)
result = acquire(camera, model, exposures=128, calibration=calibration, record=output_directory / "part.run")
result.save(output_directory / "part.png")
report(result, output_directory / "part.html", scene=new_part)

rmse = np.sqrt(np.mean((result.image - new_part) ** 2))
print(f"{result.exposures} exposures: rms error {rmse:.3f}, expected {result.expected_error:.3f}")
print(f"The run, its picture and its report are in {output_directory}")
