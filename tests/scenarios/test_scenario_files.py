import pytest

import scenarios
from scenarios.loading import expand_sweep, load_scenario
from scenarios.schema import Scenario


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("exposure = 3", 'unknown key "exposure": did you mean "exposures"'),
        ("bench.photon = 3", 'unknown key "bench.photon": did you mean "photons"'),
        ("faults.fliped = 0.1", 'did you mean "flipped"'),
        ("bench.photons = -3", "photons is a number from 1e-06"),
        ("faults.lost = 2", "lost is a number from 0 to 1"),
        ('bench.rig = "projecter"', 'did you mean "projector"'),
        ('strategies = ["hadamar"]', 'did you mean "hadamard"'),
        ('strategies = [{ name = "pca", treshold = 1 }]', 'did you mean "threshold"'),
        ('strategies = [{ name = "pca", threshold = 1 }]', "threshold is an option of .*not of pca"),
        ('strategies = ["pca", "pca"]', "give each a label"),
        ('strategies = ["queue"]', r"add a \[training\] table"),
        ('strategies = [{ name = "adaptive", reference = true }]', r"add a \[revisit\] table"),
        ("exposures = [0]", "exposures.0 = 0"),
        ("shape = 64", 'such as "64x64"'),
        ('shape = "64x5000"', "shape.1.*256"),
        ("scenes = { samples = 'parts', path = 'a' }", "exactly one of samples, path, recording"),
        ('shape = "256x256"\ntraining = { samples = "parts", count = 20000 }', "lower a count"),
        ("bench.noise = 1", "read_noise or photons"),
        ('bench = { rig = "ideal", gamma = 2 }', "remove bench.gamma"),
        ("sweep.photons = [1, 2]", 'did you mean "bench.photons"'),
        ("sweep.bench.photon = [1, 2]", 'did you mean "photons"'),
        ("sweep.bench.photons = 5", "must be a list"),
        ("sweep.bench.levels = [2, 1]", "levels is a whole number from 2"),
        (f"sweep.seed = {list(range(50))}\nsweep.bench.gamma = {list(range(50))}", "2,500 combinations"),
        ('expect = { column = "psnr_db" }', "at_least, at_most"),
        ('expect = { column = "psnr", at_least = 1 }', 'did you mean "psnr_db"'),
        ('expect = { column = "taken", where.exposures = 17, at_least = 1 }', "no row has exposures = 17"),
        ('expect = { column = "taken", where.stratgy = "pca", at_least = 1 }', 'did you mean "strategy"'),
        ('expect = { column = "taken", over.strategy = "raster", at_least = 1 }', "narrow it with where"),
        ('paper.experiment = "synthetic"', 'unknown key "shape"'),
    ],
)
def test_invalid_scenario_is_rejected_with_a_hint_before_any_output(text, message, write_scenario, tmp_path):
    with pytest.raises(ValueError, match=message):
        scenarios.run(write_scenario(text), tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_bom_and_crlf_are_accepted(write_scenario):
    path = write_scenario('title = "Café"')
    expected = load_scenario(path)
    path.write_bytes(b"\xef\xbb\xbf" + path.read_text("utf-8").replace("\n", "\r\n").encode())
    assert load_scenario(path) == expected


def test_scene_count_alone_takes_photographs(write_scenario):
    scenes = load_scenario(write_scenario("scenes = { count = 2 }")).scenes
    assert (scenes.samples, scenes.count) == ("photographs", 2)


def test_sweep_expands_to_cartesian_product(write_scenario):
    sweep_points = expand_sweep(
        load_scenario(write_scenario('bench.rig = "pico"\n[sweep]\n"bench.gamma" = [1, 2]\nbench.levels = [2, 4]')), ""
    )
    rigs = [point.scenario.bench.make_rig() for point in sweep_points]
    assert [(rig.gamma, rig.levels) for rig in rigs] == [(1, 2), (1, 4), (2, 2), (2, 4)]
    assert {rig.baud for rig in rigs} == {115_200}


@pytest.mark.parametrize("name", scenarios.BUNDLED)
def test_bundled_scenarios_are_valid_and_have_assertions(name):
    scenario = load_scenario(scenarios.BUNDLED[name])
    assert scenario.expect and (not isinstance(scenario, Scenario) or expand_sweep(scenario, name))


def test_an_unknown_name_suggests_a_bundled_one(tmp_path):
    with pytest.raises(FileNotFoundError, match='did you mean "dim-light"'):
        scenarios.run("dimlight", tmp_path)
