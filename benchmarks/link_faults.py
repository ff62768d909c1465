"""Seeded runs on a faulty link and board, each beside the same run on a fault-free one. Fails on any wrong outcome."""

import argparse
from collections import Counter
from dataclasses import replace

import numpy as np

from acquisition import acquire, samples
from devices import DeviceError
from devices.typing import Array
from firmware_sim import RIGS, Faults, Rig, SimulatedCamera, simulate
from firmware_sim.bench import SimulatedBench

SHAPE = (16, 16)
EXPOSURES = 200
HANG_TIMEOUT = 3600  # seconds of bench time that count as a hang
BYTE_FAULTS = Faults(flipped=1 / 6000, lost=1 / 6000, repeated=1 / 6000)
BENCHES = [Rig(), Rig(baud=1_000_000, latency=0.016, memory=2000), RIGS["pico"], RIGS["dmd"]]
FAILURES = "wrong readings accepted", "hangs", "runs that took an exposure twice with no reset"


def draw_faults(rng: np.random.Generator) -> Faults:
    flipped, lost, repeated, late = 10 ** rng.uniform(-5, -3, 4)
    stall_at, reset_at, unplug_at = (tuple(rng.integers(1, EXPOSURES, rng.integers(3))) for _ in range(3))
    return Faults(
        flipped=flipped,
        lost=lost,
        repeated=repeated,
        late=late / 10,
        delay=rng.uniform(0, 1),
        stall_at=stall_at,
        reset_at=reset_at if rng.random() < 0.5 else (),
        unplug_at=unplug_at,
        outage=rng.exponential(2),  # sometimes exceeds the host's timeout
        boot_time=rng.uniform(0, 3),
        boot_noise=rng.integers(500),
        clock_wrap=rng.uniform(0, 2),
    )


def draw_batches(rng: np.random.Generator) -> list[Array]:
    bank = rng.random((EXPOSURES // 2, *SHAPE))
    bank[::2] = bank[::2].round()
    split_indices = np.unique(rng.integers(1, EXPOSURES, 8))
    return np.split(bank[rng.integers(len(bank), size=EXPOSURES)], split_indices)


def run_trial(seed: int) -> Counter[str]:
    rng = np.random.default_rng(seed)
    scene, batches, faults = rng.random(SHAPE), draw_batches(rng), draw_faults(rng)
    rig = BENCHES[seed % len(BENCHES)]
    if faults.reset_at:  # exposures are then taken again, and only without noise do they read the same
        rig = replace(rig, shot_noise=False, read_noise=0, drift=0)
    expected = simulate(scene, rig, seed=seed).measure(np.concatenate(batches)).values[:, 0]

    bench, values = SimulatedBench(scene, rig, faults, seed), []
    bench.env.timeout(HANG_TIMEOUT).callbacks.append(raise_timeout)
    try:
        camera = SimulatedCamera(bench)
        for batch in batches:
            for readings in camera.expose(batch):
                values += list(readings.values[:, 0])
        status = "completed"
    except DeviceError as error:
        status = f"ended with: {error}"
    except RuntimeError:
        status = "hangs"
    mismatch_count = int(np.sum(values != expected[: len(values)])) + (status == "completed") * (
        EXPOSURES - len(values)
    )
    has_duplicates = not faults.reset_at and bench.board.exposure_count > EXPOSURES
    return Counter({status: 1, "readings": len(values), FAILURES[0]: mismatch_count, FAILURES[2]: has_duplicates})


def raise_timeout(_: object) -> None:
    raise RuntimeError(f"the run exceeded {HANG_TIMEOUT} s of bench time")


def check_full_acquisition(strategy: str | None) -> bool:
    scene = samples.photographs(1, (64, 64), 0, held_out=True)[0]
    clean, faulty = (
        acquire(simulate(scene, faults=faults), exposures=1024, strategy=strategy) for faults in (Faults(), BYTE_FAULTS)
    )
    is_identical = np.array_equal(clean.readings.values, faulty.readings.values)
    print(
        f"64x64, 1,024 exposures, one byte in 2,000 damaged: {'the same' if is_identical else 'OTHER'} readings, "
        f"in {faulty.bench_time:.1f} s against {clean.bench_time:.1f} s"
    )
    return is_identical


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=1000)
    parser.add_argument("--strategy", help="of the 64x64 run")
    options = parser.parse_args()
    totals = sum(map(run_trial, range(options.runs)), Counter[str]())
    for name in sorted({*totals, *FAILURES}):
        print(f"{totals[name]:8,}  {name}")
    is_identical = check_full_acquisition(options.strategy)
    raise SystemExit(not is_identical or any(totals[name] for name in FAILURES))


if __name__ == "__main__":
    main()
