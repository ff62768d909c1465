"""A faulty link or board gives correct readings or a clear error. Virtual time makes each case deterministic."""

from dataclasses import replace
from math import inf

import numpy as np
import pytest

from devices import DeviceError
from devices.board import BoardDetector
from devices.firmware import wire
from firmware_sim import Faults, Rig, SimulatedCamera, simulate
from firmware_sim.bench import SimulatedBench
from firmware_sim.camera import SimulatedPort

NOISELESS_RIG = Rig(shot_noise=False, read_noise=0, drift=0)  # a repeated exposure gives the same reading
BYTE_FAULTS = Faults(flipped=1 / 6000, lost=1 / 6000, repeated=1 / 6000)
TRANSIENT_FAULTS = {
    "flipped": Faults(flipped=0.001),
    "lost": Faults(lost=0.001),
    "repeated": Faults(repeated=0.001),
    "late replies": Faults(late=0.002, delay=0.5),
    "stalls": Faults(stall_at=(1, 16, 40), outage=3),
    "a slow and noisy boot": Faults(boot_time=3, boot_noise=5000),
    "replugging": Faults(unplug_at=(5, 32), outage=2),
}


@pytest.mark.parametrize("rig", [Rig(), Rig(baud=9600, latency=0.016, memory=700)], ids=["fast", "slow and small"])
@pytest.mark.parametrize("faults", TRANSIENT_FAULTS.values(), ids=TRANSIENT_FAULTS)
def test_transient_fault_adds_latency_and_preserves_readings_and_exposure_count(scene, masks, rig, faults):
    clean = simulate(scene, rig)
    faulty = simulate(scene, rig, faults=faults)
    assert (faulty.measure(masks).values == clean.measure(masks).values).all()
    assert faulty.bench.board.exposure_count == len(masks)
    assert faulty.clock() > clean.clock() + 0.05


@pytest.mark.parametrize("seed", range(30))
def test_combined_faults_preserve_readings(scene, masks, seed):
    stall, unplug, reset = np.random.default_rng(seed).integers(1, 60, (3, 1)).tolist()
    faults = replace(
        BYTE_FAULTS, late=1e-4, stall_at=stall, unplug_at=unplug, boot_time=0.5, boot_noise=99, clock_wrap=0.3
    )
    camera = simulate(scene, NOISELESS_RIG, seed=seed, faults=replace(faults, reset_at=reset if seed % 2 else ()))
    readings = camera.measure(masks)
    assert (readings.values == simulate(scene, NOISELESS_RIG).measure(masks).values).all()
    assert (np.diff(readings.times) > 0).all()
    assert seed % 2 or camera.bench.board.exposure_count == len(masks)


def test_masks_are_uploaded_again_after_reset(scene, masks):
    camera = simulate(scene, NOISELESS_RIG, faults=Faults(reset_at=(80,), unplug_at=(80,), boot_time=1))
    expected = camera.measure(masks).values
    assert (camera.measure(masks[::-1]).values == expected[::-1]).all()
    assert camera.bench.board.exposure_count > 2 * len(masks)


@pytest.mark.parametrize(
    ("faults", "message"),
    [
        (Faults(unplug_at=(40,), outage=inf), "disconnected, and could not be reopened"),
        (Faults(stall_at=(40,), outage=inf), "stopped responding"),
        (Faults(reset_at=tuple(range(40, 200, 3))), "was reset 4 times"),
    ],
)
def test_permanent_fault_raises_after_yielding_valid_readings(scene, masks, faults, message):
    camera = simulate(scene, faults=faults)
    chunks = []
    with pytest.raises(DeviceError, match=message):
        for chunk in camera.expose(masks):
            chunks.append(chunk.values)
    assert (np.concatenate(chunks) == simulate(scene).measure(masks[:32]).values).all()
    assert camera.clock() < 10


def test_camera_recovers_after_long_outage(scene, masks):
    camera = simulate(scene, NOISELESS_RIG, faults=Faults(unplug_at=(3,), outage=20))
    with pytest.raises(DeviceError):
        camera.measure(masks)
    camera.wait(20)
    assert (camera.measure(masks[::-1]).values == simulate(scene, NOISELESS_RIG).measure(masks[::-1]).values).all()


def test_reconnection_rejects_different_board(scene, masks):
    camera = simulate(scene, faults=Faults(reset_at=(3,), unplug_at=(3,)))
    camera.bench.board.description["name"] = "the other board"
    for _ in range(2):
        with pytest.raises(DeviceError, match=r"has changed.*the other board"):
            camera.measure(masks)


def test_handshake_timeout_reports_received_bytes(scene):
    with pytest.raises(DeviceError, match=r"no response.*laser flash"):
        simulate(scene, faults=Faults(lost=1))
    with pytest.raises(DeviceError, match="is not this protocol"):
        simulate(scene, faults=Faults(boot_noise=50, boot_time=100))


@pytest.mark.parametrize("wrap", [0.01, 0.03, 0.0505, 2**30 / 1e6])
def test_clock_wraparound_preserves_timestamps(scene, masks, wrap):
    camera = simulate(scene, faults=Faults(clock_wrap=wrap))
    first = camera.measure(masks).times
    np.testing.assert_allclose(np.diff(first), 0.001, atol=2e-6)
    camera.wait(2500)  # two more wraps
    assert camera.measure(masks).times[0] - first[-1] == pytest.approx(2500, abs=0.01)


def test_duplicate_handshake_replies_are_not_parsed_as_readings(scene, masks):
    camera = simulate(scene, Rig(baud=9600, latency=0.5))
    start = camera.clock()
    readings = camera.measure(masks)
    assert (readings.values == simulate(scene).measure(masks).values).all()
    assert start < readings.times[0] < readings.times[-1] < camera.clock()


def test_new_session_ignores_interrupted_session_replies(scene, masks):
    old_camera = simulate(scene, NOISELESS_RIG)
    read = old_camera._session.port.read

    def read_or_interrupt(timeout):
        if old_camera.bench.board.exposure_count > 10:
            raise KeyboardInterrupt
        return read(timeout)

    old_camera._session.port.read = read_or_interrupt
    with pytest.raises(KeyboardInterrupt):
        old_camera.measure(masks)
    old_camera.bench.send(wire.frame(1, 9, wire.WRITE, bytes(100))[:50])
    new_camera = SimulatedCamera(old_camera.bench)
    assert (new_camera.measure(masks[::-1]).values == simulate(scene, NOISELESS_RIG).measure(masks[::-1]).values).all()


def test_session_takeover_raises_in_first_host(scene, masks):
    first = simulate(scene)
    SimulatedCamera(first.bench)
    with pytest.raises(DeviceError, match="another program"):
        first.measure(masks)


def test_mask_is_blanked_on_idle_timeout_and_on_close(scene, masks):
    camera = simulate(scene)
    bench = camera.bench
    camera.measure(masks)
    camera.wait(1.9)
    assert bench.optics.mask
    camera.wait(0.7)
    assert not bench.optics.mask

    camera.show(masks[0])
    camera.wait(60)
    assert bench.optics.mask
    bench.advance_time(camera.clock() + 2.6)  # as if the host had died
    assert not bench.optics.mask

    camera.show(masks[0])
    camera.close()
    assert not bench.optics.mask
    with pytest.raises(DeviceError, match="closed"):
        camera.read()


def test_long_exposure_triggers_no_timeout(scene, masks):
    rig = replace(NOISELESS_RIG, integration_time=30)
    camera = simulate(scene, rig, faults=Faults(lost=0.002))
    assert (camera.measure(masks[:20]).values == simulate(scene, NOISELESS_RIG).measure(masks[:20]).values).all()
    assert camera.bench.board.exposure_count == 20


def take_triggered_readings(pulse_delays, count=5):
    """The scene's value is k / 10 from the k-th pulse on, as if a DMD had displayed its next mask."""
    bench = SimulatedBench(
        np.zeros((2, 2)), replace(NOISELESS_RIG, contrast=1, white_level=0.5, dark_offset=0), Faults(), 0
    )

    def emit_pulses():
        for pulse_count, delay in enumerate(pulse_delays, 1):
            yield bench.env.timeout(delay)
            bench.board.pulses += 1
            bench.optics.set_scene(np.full((2, 2), pulse_count / 10))

    bench.board.pulses = 3  # stale count from an earlier sequence
    return BoardDetector(SimulatedPort(bench), triggered=True).read_triggered(
        count, lambda: bench.env.process(emit_pulses())
    )


def test_triggered_readings_are_synchronized_with_pulses():
    np.testing.assert_allclose(take_triggered_readings([0.01] * 5)[:, 0], np.arange(1, 6) / 20, atol=1e-6)


@pytest.mark.parametrize(
    ("pulse_delays", "message"),
    [
        ([0.002, 0.008] + [0.01] * 4, "counted 6 trigger pulses for 5 masks"),
        ([0.01] * 4, "timeout waiting for trigger pulse 5"),
        ([0.0005] * 5, "arrived during a reading"),
    ],
)
def test_missing_extra_or_early_trigger_pulse_raises(pulse_delays, message):
    with pytest.raises(DeviceError, match=message):
        take_triggered_readings(pulse_delays)
