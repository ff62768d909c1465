"""What a video shows, with spots (a quiet detector) and with multiplexed masks (a noisy one)."""

from dataclasses import replace

import numpy as np
import pytest
from support.moving_bench import MovingBench

from acquisition import Model, acquire_video, samples
from acquisition.metrics import compute_psnr, compute_rmse
from acquisition.priors.exemplars import Exemplars
from acquisition.priors.prior import load_generic_prior

SHAPE = 48, 48
SCENE, OTHER_SCENE = samples.photographs(2, SHAPE, seed=3, held_out=True)
with_each_detector = pytest.mark.parametrize("detector_std", [0.002, 0.3])


def record_frames(bench, frame_count, exposures_per_frame=200, **options):
    options = {"calibration": bench.calibration} | options
    return list(
        acquire_video(bench.camera, exposures_per_frame=exposures_per_frame, frame_count=frame_count, **options)
    )


@with_each_detector
def test_a_still_scene_sharpens_and_its_error_estimate_follows(detector_std):
    frames = record_frames(MovingBench(SCENE, detector_std), 25)
    errors = np.array([compute_rmse(frame.image, SCENE) for frame in frames])
    assert errors[24] < errors[8] < errors[0] and errors[24] < errors[0] / 3
    assert np.array([frame.expected_error for frame in frames[2:]]) / errors[2:] == pytest.approx(1.1, abs=0.6)


def draw_square(index):
    scene = SCENE.copy()
    scene[18:30, max(2 * index - 40, 0) : max(2 * index - 28, 0)] = 1
    return scene


@with_each_detector
def test_a_moving_object_leaves_no_trail(detector_std):
    image = record_frames(MovingBench(draw_square, detector_std), 36)[35].image
    assert compute_rmse(image[18:30, :26], SCENE[18:30, :26]) < 0.045
    assert image[19:29, 32:40].mean() > 0.95


def test_exposures_go_to_what_moves():
    bench = MovingBench(draw_square)
    record_frames(bench, 30)
    masks = np.array([bench.masks[index] for index in np.concatenate(bench.batches[24:])])
    spots = masks[masks.any(axis=(1, 2))]
    share = np.mean(spots[:, 16:32, :32].sum(axis=(1, 2)) / spots.sum(axis=(1, 2)))
    assert share > 2 * (16 * 32 / SCENE.size)


@with_each_detector
def test_the_third_frame_after_a_cut_is_as_good_as_a_new_videos_second(detector_std):
    frames = record_frames(MovingBench(lambda index: SCENE if index < 15 else OTHER_SCENE, detector_std), 18)
    new_frames = record_frames(MovingBench(OTHER_SCENE, detector_std), 2)
    assert compute_psnr(frames[17].image, OTHER_SCENE) > compute_psnr(new_frames[1].image, OTHER_SCENE) - 0.5


@with_each_detector
def test_dark_spiked_and_invalid_readings_leave_no_artefact(detector_std):
    rng = np.random.default_rng(0)

    def corrupt_readings(index, readings):
        readings[rng.choice(len(readings), 3, replace=False), 0] = 5, 5000, np.nan

    clean_frames, frames = (
        record_frames(MovingBench(SCENE, detector_std, fault), 20) for fault in (None, corrupt_readings)
    )
    losses = [
        compute_psnr(a.image, SCENE) - compute_psnr(b.image, SCENE) for a, b in zip(clean_frames, frames, strict=True)
    ]
    assert max(losses[2:]) < 2


@with_each_detector
def test_a_drifting_offset_and_a_lamp_step_keep_the_detail(detector_std):
    def corrupt_readings(index, readings):
        readings += 0.2 * (index + np.linspace(0, 1, len(readings))[:, None])

    frames = record_frames(
        MovingBench(lambda index: SCENE * (0.7 if index > 15 else 1), detector_std, corrupt_readings), 18
    )
    assert compute_psnr(frames[17].image / 0.7, SCENE) > compute_psnr(frames[15].image, SCENE) - 1


@with_each_detector
def test_a_closed_shutter_is_noted_and_the_video_recovers(detector_std):
    frames = record_frames(MovingBench(lambda index: SCENE * (index not in (3, 4, 5)), detector_std), 10)
    assert ["no signal" in " ".join(frame.notes) for frame in frames] == [index in (3, 4, 5) for index in range(10)]
    assert frames[5].image.mean() < 0.01
    assert compute_psnr(frames[9].image, SCENE) > compute_psnr(frames[1].image, SCENE)


@with_each_detector
def test_a_frame_of_invalid_readings_is_noted(detector_std):
    def corrupt_readings(index, readings):
        readings[: len(readings) * (index in (0, 5))] = np.nan

    frames = record_frames(MovingBench(SCENE, detector_std, corrupt_readings), 8)
    assert [index for index, frame in enumerate(frames) if frame.notes] == [0, 5]
    assert not frames[0].image.any()
    assert compute_psnr(frames[7].image, SCENE) > compute_psnr(frames[3].image, SCENE)


def test_a_bead_on_a_dark_field_is_no_outlier():
    def draw_bead(index):
        rows, columns = np.indices(SHAPE)
        return np.exp(-((rows - 20) ** 2 + (columns - 5 - 1.5 * index) ** 2) / 4)

    frames = record_frames(MovingBench(draw_bead), 20)
    assert max(compute_rmse(frame.image, draw_bead(frame.index)) for frame in frames[4:]) < draw_bead(9).std() / 2


@with_each_detector
def test_a_region_of_interest_gets_all_the_exposures(detector_std):
    roi = np.hypot(*(np.indices(SHAPE) - np.array([20, 27])[:, None, None])) < 13
    bench = MovingBench(SCENE, detector_std)
    image = record_frames(bench, 6, roi=roi)[-1].image
    whole_image = record_frames(MovingBench(SCENE, detector_std), 6)[-1].image
    assert not image[~roi].any() and not np.array(list(bench.masks.values()))[:, ~roi].any()
    assert compute_rmse(image[roi], SCENE[roi]) < compute_rmse(whole_image[roi], SCENE[roi])


@pytest.mark.parametrize("shape", [(1, 40), (4, 4), (37, 22)])
@with_each_detector
def test_any_shape_converges(shape, detector_std):
    scene = SCENE[: shape[0], : shape[1]]
    frame = record_frames(MovingBench(scene, detector_std * scene.size**0.5 / 48), 12, exposures_per_frame=150)[-1]
    assert frame.image.shape == shape and compute_psnr(frame.image, scene) > 30


def test_channels_keep_their_colours_and_the_flat_field_is_divided_out():
    scene = np.dstack([SCENE, OTHER_SCENE, 0.1 * SCENE])[:24, :24]
    flat_field = np.linspace(0.5, 1.5, 24) * np.ones((24, 1))
    bench = MovingBench(scene * flat_field[..., None])
    frame = record_frames(bench, 8, calibration=replace(bench.calibration, flat=flat_field))[-1]
    assert compute_psnr(frame.image, scene) > 33


def test_without_a_calibration_the_unit_is_relative_and_the_budget_holds():
    bench = MovingBench(SCENE)
    image = record_frames(bench, 10, calibration=None)[-1].image
    assert sum(map(len, bench.batches)) == 2000
    assert compute_psnr(image * SCENE.mean() / 0.5, SCENE) > 28


def test_a_model_of_similar_images_improves_the_first_frame():
    rng = np.random.default_rng(0)
    images = (SCENE[:32, :32] * rng.uniform(0.8, 1, (41, 1, 1)) + rng.normal(0, 0.01, (41, 32, 32))).clip(0, 1)
    exemplars = Exemplars(np.moveaxis(images[1:], 0, 2), np.eye(40), np.array(1.0), np.array(0.1))
    model = Model((32, 32), prior=replace(load_generic_prior(), exemplars=exemplars))
    with_model, without_model = (record_frames(MovingBench(images[0]), 1, 64, model=m)[0] for m in (model, None))
    assert compute_psnr(with_model.image, images[0]) > compute_psnr(without_model.image, images[0]) + 3


def test_a_delayed_detector_is_realigned_within_the_budget():
    def delay_readings(index, readings):
        readings[:] = np.roll(readings, 2, axis=0)

    bench = MovingBench(SCENE, corrupt_readings=delay_readings)
    image = record_frames(bench, 10, calibration=replace(bench.calibration, delay=2))[-1].image
    assert [len(indices) for indices in bench.batches] == [200] * 10
    assert compute_psnr(image, SCENE) > 28


def test_without_a_calibration_a_coarse_adc_is_detected():
    def quantize_readings(index, readings):
        readings[:] = 4 * np.rint(readings / 4)  # a step of two white pixels

    image = record_frames(MovingBench(SCENE, corrupt_readings=quantize_readings), 10, calibration=None)[-1].image
    assert compute_psnr(image * SCENE.mean() / 0.5, SCENE) > 22
