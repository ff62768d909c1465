"""Plan and run a scenario's trials: one for each sweep point, strategy, budget and scene."""

from collections import Counter
from collections.abc import Callable
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from .inputs import InputLoader, Inputs
from .jobs import Job, JobRunner
from .journal import Journal, compute_digest
from .loading import SweepPoint, expand_sweep
from .results import TRIAL_METRICS, ResultTable, Row, aggregate_trials, normalize_cell
from .schema import Scenario
from .trials import Trial, calibrate_rig, get_training_method, train_model

MAX_TRIAL_COUNT = 100_000
_MAX_NOTE_COUNT = 8


class _PlannedTrial(NamedTuple):
    trial: Trial
    model_key: str | None  # of its setup jobs
    calibration_key: str | None


class Sweep:
    def __init__(self, scenario: Scenario, path: Path) -> None:
        self.points = expand_sweep(scenario, str(path))
        self.inputs: list[Inputs] = []  # one for each point
        self._rows: list[tuple[str, Row]] = []  # one for each trial, with its journal key
        self._trials: dict[str, _PlannedTrial] = {}
        self._setup_jobs: dict[str, Job] = {}  # training and calibration, shared between trials
        self._array_digests: dict[int, str] = {}  # by id; `inputs` keeps the arrays alive
        loader = InputLoader(path.parent)
        for point in self.points:
            self.inputs.append(loader.load_inputs(point.scenario))
            self._plan_trials(point, self.inputs[-1])

    def run(self, runner: JobRunner, journal: Journal) -> None:
        """Run the trials that are missing from `journal`, and only the setup jobs that they depend on."""
        pending = {key: planned for key, planned in self._trials.items() if journal.get_result(key) is None}
        required_keys = {key for _, *setup_keys in pending.values() for key in setup_keys}
        setup_jobs = {key: job for key, job in self._setup_jobs.items() if key in required_keys}
        setup: dict[str | None, Any] = {None: None, **dict(runner.run("Learning and calibrating", setup_jobs))}
        jobs = {
            key: partial(trial.compute_metrics, setup[model_key], setup[calibration_key])
            for key, (trial, model_key, calibration_key) in pending.items()
        }
        for key, result in runner.run("Sensing", jobs, len(self._trials) - len(pending)):
            journal.store_result(key, result)
        for key, row in self._rows:
            row.update(journal.get_result(key))

    def get_trials(self) -> ResultTable:
        keys = [*self.points[0].values, "strategy", "exposures", "scene"]
        return ResultTable(keys, TRIAL_METRICS, [row for _, row in self._rows])

    def get_results(self) -> ResultTable:
        return aggregate_trials(self.get_trials().rows, list(self.points[0].values))

    @property
    def notes(self) -> list[str]:
        """The runs' most frequent notes, failures first, and a warning if scenes are in the training set."""
        counts = Counter((row["completed"], row["strategy"], note) for _, row in self._rows for note in row["notes"])
        ranked = sorted(counts.items(), key=lambda item: (item[0][0], -item[1]))[:_MAX_NOTE_COUNT]
        notes = [f"{strategy}, in {count} of the trials: {note}" for (_, strategy, note), count in ranked]
        scenes, training, *_ = self.inputs[0]
        if training is not None:
            training_digests = set(map(compute_digest, training.astype("f4")))
            if not training_digests.isdisjoint(map(compute_digest, scenes.astype("f4"))):
                notes.append("Some scenes are also training images, which inflates the PSNR of trained strategies.")
        return notes

    def _plan_trials(self, point: SweepPoint, inputs: Inputs) -> None:
        scenario = point.scenario
        scenes, training, reference_images, recording = inputs
        seed = scenario.seed
        calibration_key = None
        if scenario.is_simulated and scenario.bench.calibrate:
            calibration_key = self._add_setup_job(calibrate_rig, scenario.bench.make_rig(), scenes.shape[1:], seed)
        recording_noise = recording and recording.noise
        point_key = compute_digest(seed, scenario.bench, scenario.faults, recording_noise, self._get_digest(scenes))
        swept_values = {name: normalize_cell(value) for name, value in point.values.items()}
        for strategy in scenario.strategies:
            budgets = sorted(set(strategy.exposures or scenario.exposures))
            if len(self._rows) + len(budgets) * len(scenes) > MAX_TRIAL_COUNT:
                raise ValueError(f"the scenario exceeds the limit of {MAX_TRIAL_COUNT:,} trials: sweep fewer values")
            model_key = None
            if scenario.training is not None and (method := get_training_method(strategy)):
                depth = scenario.training.depth if method == "laser" else None
                quick = scenario.training.quick and method == "adaptive"
                model_key = self._add_setup_job(train_model, method, training, depth, quick, seed)
            references = reference_images if strategy.reference else None
            strategy_key = compute_digest(
                point_key, model_key, strategy.name, strategy.options, self._get_digest(references)
            )
            for budget, index in product(budgets, range(len(scenes))):
                key = compute_digest(strategy_key, budget, index)
                trial = Trial(
                    scenario,
                    strategy,
                    budget,
                    scenes[index],
                    seed=(seed + 1) * 100_000 + index,
                    reference_image=None if references is None else references[index],
                    recording=recording,
                    with_preview=index == 0,
                )
                self._trials[key] = _PlannedTrial(trial, model_key, calibration_key)
                row = {**swept_values, "strategy": strategy.title, "exposures": budget, "scene": index}
                self._rows.append((key, row))

    def _add_setup_job(self, function: Callable[..., Any], *arguments: Any) -> str:
        """Returns the job's key. Equal calls have equal keys, and run once."""
        key = compute_digest(function.__name__, *map(self._get_digest, arguments))
        self._setup_jobs[key] = partial(function, *arguments)
        return key

    def _get_digest(self, value: object) -> str:
        if not isinstance(value, np.ndarray):
            return repr(value)
        if id(value) not in self._array_digests:
            self._array_digests[id(value)] = compute_digest(value)
        return self._array_digests[id(value)]
