import csv
import json
import subprocess
import sys
import time
from contextlib import ExitStack

import numpy as np
import pytest
from click.testing import CliRunner
from PIL import Image

import scenarios
from acquisition import acquire, samples
from acquisition.metrics import compute_psnr
from acquisition.strategies.baselines import trained
from firmware_sim import IdealSensor
from laser_cli.main import main
from scenarios.results import aggregate_trials
from scenarios.trials import Trial

SWEEP = 'training = { samples = "parts", count = 20 }\nsweep.bench.photons = [100, 1e4]'


def run_scenario(path, directory="out", **options):
    return scenarios.run(path, path.parent / directory, **{"processes": 1} | options)


def read_csv_bytes(outcome, name="trials.csv"):
    return outcome.report.with_name(name).read_bytes()


def test_run_command_writes_report_and_exits_1_on_failed_assertion(write_scenario, tmp_path):
    def invoke_run(lower_bound):
        path = write_scenario(f"""
title = "<script>"
strategies = [{{ name = "hadamard", label = "=1+1" }}]
expect = {{ column = "psnr_db", where.exposures = 64, over.exposures = 16, at_least = {lower_bound} }}
sweep.bench.photons = [1e4]""")
        return CliRunner().invoke(main, ["run", str(path), "-o", str(tmp_path / "out"), "--processes", "1"])

    assert invoke_run(1).exit_code == 0
    failed = invoke_run(50)
    assert failed.exit_code == 1 and "FAILED  psnr_db" in failed.output
    report = (tmp_path / "out/report.html").read_text("utf-8")
    assert "&lt;script&gt;" in report and "<script>" not in report and report.count("<img") == 3
    with (tmp_path / "out/results.csv").open(newline="") as file:
        rows = list(csv.DictReader(file))
    assert [(row["strategy"], row["taken"]) for row in rows] == [("'=1+1", "16"), ("'=1+1", "64")]


def test_results_depend_on_seed_but_not_process_count(write_scenario, skip_figures):
    expected = read_csv_bytes(run_scenario(write_scenario(SWEEP)))
    assert read_csv_bytes(run_scenario(write_scenario(SWEEP), "two", processes=2)) == expected
    assert read_csv_bytes(run_scenario(write_scenario(f"seed = 1\n{SWEEP}"), "other")) != expected


def test_dask_results_match_local_results(write_scenario, skip_figures, tmp_path):
    distributed = pytest.importorskip("distributed")
    file = tmp_path / "scheduler.json"
    common_options = ["--scheduler-file", str(file), "--host", "127.0.0.1", "--no-dashboard"]
    loopback = ["--dashboard-address", "127.0.0.1:0"]
    commands = [["scheduler", "--port", "0"], *[["worker", "--nthreads", "1", "--no-nanny"]] * 2]
    with ExitStack() as stack:
        for dask_command in commands:
            arguments = [sys.executable, "-m", "dask", *dask_command, *common_options, *loopback]
            stack.callback(stack.enter_context(subprocess.Popen(arguments, stderr=subprocess.DEVNULL)).kill)
        expected = read_csv_bytes(run_scenario(write_scenario(SWEEP)))
        deadline = time.monotonic() + 120
        while not (file.exists() and file.read_text().endswith("}")) and time.monotonic() < deadline:
            time.sleep(0.1)
        address = json.loads(file.read_text())["address"]
        with distributed.Client(address, set_as_default=False) as client:
            client.wait_for_workers(2, timeout=120)
            assert read_csv_bytes(run_scenario(write_scenario(SWEEP), "cluster", cluster=address)) == expected
            assert all(client.run(lambda dask_worker: dask_worker.state.executed_count).values())


def test_interrupted_sweep_resumes_from_journal(write_scenario, skip_figures, monkeypatch):
    expected = read_csv_bytes(run_scenario(write_scenario(SWEEP), "uninterrupted"))
    calls = []
    compute_metrics = Trial.compute_metrics

    def interrupt_sixth_trial(trial, *arguments):
        calls.append(trial)
        if len(calls) == 6:
            raise KeyboardInterrupt
        return compute_metrics(trial, *arguments)

    monkeypatch.setattr(Trial, "compute_metrics", interrupt_sixth_trial)
    with pytest.raises(KeyboardInterrupt):
        run_scenario(write_scenario(SWEEP))
    assert read_csv_bytes(run_scenario(write_scenario(SWEEP))) == expected
    assert len(calls) == 16 + 1


def test_existing_results_require_overwrite_and_stale_trials_are_rerun(write_scenario, skip_figures, tmp_path):
    original_csv = read_csv_bytes(run_scenario(write_scenario("bench.photons = 10")))
    with pytest.raises(FileExistsError, match="another scenario"):
        run_scenario(write_scenario("bench.photons = 1000"))
    assert (tmp_path / "out/trials.csv").read_bytes() == original_csv
    assert read_csv_bytes(run_scenario(write_scenario("bench.photons = 1000"), overwrite=True)) != original_csv
    (tmp_path / "report.html").write_text("mine")
    with pytest.raises(FileExistsError):
        run_scenario(write_scenario(), ".")
    assert (tmp_path / "report.html").read_text() == "mine"


def test_relative_image_paths_resolve_and_training_overlap_is_reported(write_scenario, skip_figures, tmp_path):
    (tmp_path / "my pictures").mkdir()
    for index, image in enumerate(samples.photographs(3, (20, 30))):
        Image.fromarray(np.uint8(255 * image)).save(tmp_path / f"my pictures/{index}.png")
    outcome = run_scenario(write_scenario("scenes = { path = '.\\my pictures' }\ntraining.path = 'my pictures'"))
    assert read_csv_bytes(outcome).count(b"raster") == 2 * 3 and "also training images" in outcome.notes[-1]


def test_device_error_fails_trial_and_assertion(write_scenario):
    outcome = run_scenario(
        write_scenario('faults = { unplug_at = [20], outage = 1e6 }\nexpect = { column = "psnr_db", at_least = 0 }')
    )
    assert [row["completed"] for row in outcome.rows] == [1, 0, 1, 0]
    assert not outcome.passed and "Failed" in outcome.notes[0]


def test_preloaded_mask_bank_reduces_bench_time(write_scenario, skip_figures):
    empty_bank, _, _, _, preloaded_bank, *_ = run_scenario(
        write_scenario('bench.rig = "dmd"\nsweep.bench.preloaded = [false, true]')
    ).rows
    assert preloaded_bank["bench_time_s"] < empty_bank["bench_time_s"] / 5


def test_uncalibrated_image_is_scored_after_brightness_matching(write_scenario, skip_figures):
    text = 'strategies = "raster"\nexposures = 400\nsweep.bench.calibrate = [true, false]'
    assert all(row["psnr_db"] > 30 for row in run_scenario(write_scenario(text)).rows)


def test_recording_replaces_simulated_bench(skip_figures, tmp_path):
    acquire(IdealSensor(samples.photographs(1, (8, 8))[0], 0.01), strategy="hadamard", record=tmp_path / "scan.run")
    text = 'exposures = 128\nstrategies = "hadamard-plain"\nscenes.recording = "scan.run"\nsweep.bench.noise = [0, 0.1]'
    (tmp_path / "scenario.toml").write_text(text)
    clean, noisy = run_scenario(tmp_path / "scenario.toml").rows
    assert clean["psnr_db"] == 100 and noisy["psnr_db"] == pytest.approx(-20 * np.log10(0.1 * 2**0.5 / 8), abs=2)


def test_baselines_use_their_own_training_beside_learned_models(write_scenario, skip_figures):
    text = """
exposures = 32
strategies = ["adaptive", "queue", "raster", "hadamard", "pca", { name = "hadamard", trained = false }]
scenes = { samples = "parts", count = 1 }
training = { samples = "parts", count = 40, quick = true, depth = 4 }
bench.rig = "ideal"
"""
    psnrs = {row["strategy"]: row["psnr_db"] for row in run_scenario(write_scenario(text)).rows}
    training = samples.generated("parts", 40, (12, 12), seed=0)
    (scene,) = samples.generated("parts", 1, (12, 12), seed=1)
    baselines = {"hadamard, untrained": "hadamard"} | {name: trained(name, training) for name in ("hadamard", "pca")}
    for label, strategy in baselines.items():
        result = acquire(IdealSensor(scene), strategy=strategy, exposures=32)
        assert psnrs[label] == pytest.approx(compute_psnr(result.image, scene), abs=0.01)


def test_saving_interpolates_baseline_without_extrapolating():
    points = [("hadamard", 100, 20), ("hadamard", 400, 30), ("mine", 50, 25), ("mine", 100, 31)]
    trials = [{"strategy": name, "exposures": count, "taken": count, "psnr_db": psnr} for name, count, psnr in points]
    assert [row["saving"] for row in aggregate_trials(trials, []).rows] == [None, None, pytest.approx(4), None]
