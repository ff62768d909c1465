"""Diagnostics of a bench: one finding for each topic."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

import numpy as np
from tqdm import tqdm

from devices import Camera, DeviceError

from .calibration import Calibration
from .detector import calibrate_detector
from .errors import SATURATION_ADVICE, BenchFaultError
from .noise_model import measure_noise
from .procedure import correct_detector, describe_unusable
from .response import measure_response
from .sampler import Sampler
from .summary import describe_corrections

type Verdict = Literal["ok", "warning", "FAILED", "not checked"]

TOPICS = ("link", "signal", "noise", "saturation", "linearity", "settling", "drift", "outliers")
_BATCH_SIZE = 16
# Drift is measured until the first of these limits is reached.
_MAX_DRIFT_EXPOSURES = 1024
_MAX_DRIFT_SECONDS = 10.0


class Finding(NamedTuple):
    topic: str
    verdict: Verdict
    message: str = ""


@dataclass(frozen=True)
class DiagnosticReport:
    findings: dict[str, Finding]  # by topic

    @property
    def ready(self) -> bool:
        return all(finding.verdict in ("ok", "warning") for finding in self.findings.values())

    def __str__(self) -> str:
        lines = [f"{topic:11} {verdict:8} {message}".rstrip() for topic, verdict, message in self.findings.values()]
        return "\n".join([*lines, "The bench is ready." if self.ready else "The bench is not ready."])


def check(camera: Camera, *, progress: bool = False) -> DiagnosticReport:
    """Diagnose a camera that faces a white target. A DeviceError is reported as a failed finding, not raised."""
    findings = {topic: Finding(topic, "not checked") for topic in TOPICS}
    with tqdm(desc="checking", unit=" exposures", disable=not progress, leave=False) as progress_bar:
        try:
            for finding in _run_checks(Sampler(camera, progress_bar.update)):
                findings[finding.topic] = finding
        except DeviceError as error:
            topic = error.topic if isinstance(error, BenchFaultError) else "link"
            findings[topic] = Finding(topic, "FAILED", str(error))
    return DiagnosticReport(findings)


def _run_checks(sampler: Sampler) -> Iterator[Finding]:
    yield _check_link(sampler)
    linear = calibrate_detector(sampler)
    yield _check_signal(sampler, linear)
    yield _check_noise(linear)
    yield _check_settling(linear)
    calibration = correct_detector(sampler, linear if linear.balance else measure_noise(sampler, linear))
    yield _check_signal(sampler, calibration)
    if calibration.balance is not None:
        yield _check_noise(calibration)
    yield _check_saturation(calibration)
    yield _check_linearity(replace(calibration, response=measure_response(sampler, calibration)))
    yield _check_drift(sampler, calibration)
    yield _check_outliers(sampler)
    sampler.measure_raw([0.0])  # leave the mask closed


def _get_verdict(value: float, warning_threshold: float, failure_threshold: float) -> Verdict:
    return "FAILED" if value > failure_threshold else "warning" if value > warning_threshold else "ok"


def _check_link(sampler: Sampler) -> Finding:
    camera = sampler.description
    start_time = sampler.camera.clock()
    sampler.measure_raw([0.0] * _BATCH_SIZE)
    period = (sampler.camera.clock() - start_time) / _BATCH_SIZE
    rows, columns = camera.shape
    details = f"{rows}x{columns}, {camera.channels} channel(s), {period * 1e3:.3g} ms per exposure"
    return Finding("link", "ok", f"{camera.name} responds: {details}")


def _check_signal(sampler: Sampler, calibration: Calibration) -> Finding:
    channel = calibration.picture_channels[np.argmax(calibration.channel_weights)]
    off, on = calibration.offset[channel], calibration.white_level[channel]
    message = f"the detector reads {off:.4g} with the mask closed, and {on:.4g} with it open"
    notes = describe_unusable(sampler, calibration)
    return Finding("signal", "warning" if notes else "ok", ". ".join([message, *notes]))


def _check_noise(calibration: Calibration) -> Finding:
    noise = calibration.relative_noise
    verdict = _get_verdict(noise, 1 / 300, 1 / 20)
    message = f"{100 * noise:.2g}% of the all-on signal, or {noise * calibration.camera.pixel_count:.3g} white pixels"
    if verdict != "ok":
        message += ". Increase the light or the integration time, block ambient light, or add a monitor channel"
    return Finding("noise", verdict, message)


def _check_settling(calibration: Calibration) -> Finding:
    faults = _list_corrections(calibration, "lag", "delay", "coupling")
    if not faults:
        return Finding("settling", "ok", "readings are independent of the previous mask")
    return Finding("settling", "warning", f"{faults}. Use a calibration to correct this")


def _check_linearity(calibration: Calibration) -> Finding:
    faults = _list_corrections(calibration, "detector", "response")
    if not faults:
        return Finding("linearity", "ok", "the detector and the mask's response are linear")
    return Finding("linearity", "warning", f"{faults}. Use a calibration to correct this")


def _list_corrections(calibration: Calibration, *labels: str) -> str:
    rows = describe_corrections(calibration)
    return ", and ".join(rows[label] for label in labels if rows.get(label, "none") not in ("none", "linear"))


def _check_saturation(calibration: Calibration) -> Finding:
    full_scale = calibration.camera.full_scale
    if full_scale is None:
        message = "none on the white target. The full scale is unknown, so a brighter sample could clip undetected"
        return Finding("saturation", "ok", message)
    peak_fraction = np.abs([calibration.white_level, calibration.offset])[:, calibration.gain != 0].max() / full_scale
    message = f"readings reach {peak_fraction:.0%} of full scale"
    if peak_fraction > 0.95:
        return Finding("saturation", "warning", f"{message}. {SATURATION_ADVICE}")
    if peak_fraction < 0.1:
        message += ". Increase the light or the gain"
    return Finding("saturation", "ok", message)


def _check_drift(sampler: Sampler, calibration: Calibration) -> Finding:
    start_time = sampler.camera.clock()
    batch_means: list[float] = []
    while len(batch_means) < 4 or (
        _BATCH_SIZE * len(batch_means) < _MAX_DRIFT_EXPOSURES
        and sampler.camera.clock() < start_time + _MAX_DRIFT_SECONDS
    ):
        intensity = sampler.measure_intensity([1.0] * _BATCH_SIZE, calibration) @ calibration.channel_weights
        batch_means.append(np.mean(intensity[~sampler.find_outliers(intensity)]) / sampler.description.pixel_count)
    # Noise alone gives means of 16 readings a range of up to 1.5 standard deviations of one reading.
    drift = max(np.ptp(batch_means) - 1.5 * calibration.relative_noise, 0)
    verdict = _get_verdict(drift, 0.02, 0.1)
    duration = sampler.camera.clock() - start_time
    message = f"the intensity drifted by {drift:.2%} in {_BATCH_SIZE * len(batch_means)} exposures ({duration:.2g} s)"
    if verdict != "ok":
        message += ". Let the lamp warm up, and block ambient light"
    return Finding("drift", verdict, message)


def _check_outliers(sampler: Sampler) -> Finding:
    counts = {"dropout(s), in which light is missing": sampler.dropout_count, "spike(s)": sampler.spike_count}
    if not any(counts.values()):
        return Finding("outliers", "ok", f"no dropouts or spikes in {sampler.exposure_count:,} exposures")
    found = " and ".join(f"{count} {name}" for name, count in counts.items() if count)
    advice = "Runs measure these again. Check the lamp's supply, the trigger and the cables"
    return Finding("outliers", "warning", f"at least {found}, in {sampler.exposure_count:,} exposures. {advice}")
