import re
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image
from support import acquire_until_interrupted

from acquisition import Model, ResultWarning, acquire, views
from acquisition.metrics import compute_psnr
from acquisition.strategies.baselines import trained
from acquisition.views import plots, style
from acquisition.views import tree as tree_view
from acquisition.views.display import make_log_spaced_integers
from acquisition.views.page import Page
from devices import CallbackCamera
from firmware_sim import IdealSensor, simulate


def render_report(result, directory, **options):
    views.report(result, directory / "report.html", **options)
    return (directory / "report.html").read_text(encoding="utf-8")


def find_headings(html):
    return re.findall("<h2>(.*)</h2>", html)


def parse_true_psnr(html):
    return float(re.search(r"True error</dt><dd>\S+ rms \((\S+) dB", html)[1])


def test_walk_report_is_complete_and_self_contained(walk_result, scene, tmp_path):
    html = render_report(walk_result, tmp_path, scene=scene)
    assert find_headings(html) == ["Error against exposures", "Walk", "Masks", "Readings", "Set-up"]
    assert all(link.startswith("data:") for link in re.findall(r'(?:src|href)="([^"]*)"', html))
    assert f"measured {len(walk_result.visited)} of the tree&#39;s 15 atoms" in html
    assert parse_true_psnr(html) == pytest.approx(
        -10 * np.log10(np.mean((walk_result.image.clip(0, 1) - scene) ** 2)), abs=0.06
    )
    assert 'class="note"' not in html


def test_uncalibrated_cube_is_scored_at_the_scene_brightness(scene, tree_model, tmp_path):
    cube = scene[..., None] * np.linspace(0.05, 0.2, 5)
    np.save(tmp_path / "cube.npy", cube)
    result = acquire(simulate(cube), tree_model)
    html = render_report(result, tmp_path, scene=tmp_path / "cube.npy")
    assert "Channels" in find_headings(html)
    assert parse_true_psnr(html) > compute_psnr(result.image, cube) + 20


def test_signed_line_scan_is_reported(tmp_path):
    signal = np.array([[3.0, -2, 1, 0, 0, 0, 0]])
    model = Model.from_atoms(np.eye(7), [-1, 0, 0, 1, 1, 2, 2], (1, 7))
    assert (
        parse_true_psnr(render_report(acquire(IdealSensor(signal), model, threshold=0.5), tmp_path, scene=signal))
        == 100
    )


def test_report_of_an_empty_run_states_its_ending(tree_model, scene, tmp_path):
    def raise_interrupt(mask):
        raise KeyboardInterrupt

    result = acquire_until_interrupted(CallbackCamera(raise_interrupt, tree_model.shape), tree_model)
    with pytest.warns(ResultWarning, match="not complete"):
        html = render_report(result, tmp_path, scene=scene)
    assert "not complete (interrupted)" in html
    assert find_headings(html) == ["Set-up"]


def test_invalid_readings_are_marked_and_not_plotted(scene, tree_model):
    exposure_indices = iter(range(1000))
    camera = CallbackCamera(
        lambda mask: np.inf if next(exposure_indices) == 9 else np.vdot(mask, scene), tree_model.shape
    )
    valid_line, invalid_line = plots.plot_readings(acquire(camera, tree_model)).axes[0].lines
    assert list(invalid_line.get_xdata()) == [10]
    assert 10 not in valid_line.get_xdata()


def test_scene_file_is_resized_to_the_run(walk_result, scene, tmp_path):
    Image.fromarray(np.uint8(255 * scene)).resize((64, 64), Image.Resampling.BICUBIC).save(tmp_path / "scène.PNG")
    html = render_report(walk_result, tmp_path, scene=tmp_path / "scène.PNG")
    assert parse_true_psnr(html) == pytest.approx(compute_psnr(walk_result.image, scene), abs=3)


def test_invalid_input_is_rejected_without_overwriting(walk_result, tmp_path):
    other = Model.from_atoms(np.eye(256)[:1], [-1], (16, 16))
    for options, cause in [({"scene": np.zeros((3, 3))}, "shape"), ({"model": other}, "not made with this model")]:
        with pytest.raises(ValueError, match=cause):
            render_report(walk_result, tmp_path, **options)
    with pytest.raises(ValueError, match=r"end in \.html"):
        views.report(walk_result, tmp_path / "part.run", overwrite=True)
    assert not list(tmp_path.iterdir())
    (tmp_path / "report.html").write_text("mine")
    with pytest.raises(FileExistsError):
        render_report(walk_result, tmp_path)
    assert (tmp_path / "report.html").read_text() == "mine"


def test_user_text_is_escaped():
    text = r'"><script>$\oops{$ {{ 7*7 }}'
    page = Page(text)
    for add in (page.add_heading, page.add_text, page.add_note):
        add(text)
    page.add_link(text, text)
    page.add_facts({text: text})
    page.add_table([text], [[text]])
    with style.apply_style():
        plot = style.create_figure(1, 3)
        plot.suptitle(text)
        page.add_figure(plot, text)
    html = page.render_html()
    assert "<script" not in html
    assert html.count("&#34;&gt;&lt;script&gt;$\\oops{$ {{ 7*7 }}") == 12


def test_result_renders_as_a_notebook_fragment(walk_result):
    html = replace(walk_result, error_map=np.full((16, 16), 0.1), notes=("a < b",))._repr_html_()
    assert "<html" not in html
    assert all(part in html for part in ("data:image/png", "0.1 rms (20.0 dB)", "a &lt; b"))


@settings(derandomize=True, deadline=None, max_examples=40)
@given(st.integers(1, 60), st.integers(0, 1000))
def test_tree_layout_has_no_overlap(count, seed):
    rng = np.random.default_rng(seed)
    atom_indices = rng.permutation(count)
    parents = np.full(count, -1)
    for index in range(1, count):
        parents[atom_indices[index]] = atom_indices[rng.integers(index)]
    positions = tree_view.compute_tree_layout(parents)
    assert len(np.unique(positions, axis=0)) == count
    assert np.all((positions[:, 1] == positions[parents, 1] + 1) | (parents < 0))


@settings(derandomize=True, deadline=None)
@given(st.integers(1, 500), st.integers(0, 500), st.integers(2, 30))
def test_log_spaced_integers_increase_from_first_to_last(first, extra, max_count):
    values = make_log_spaced_integers(first, first + extra, max_count)
    assert (values[0], values[-1], len(values)) == (first, first + extra, min(max_count, extra + 1))
    assert np.all(np.diff(values) > 0)


def test_curve_from_another_method_has_a_note(scene, tmp_path):
    result = acquire(simulate(scene), strategy=trained("hadamard", [scene, scene.T]), exposures=40)
    assert "generic model&#39;s use of the readings" in render_report(result, tmp_path, scene=scene)
