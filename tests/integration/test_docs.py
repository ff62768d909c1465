"""The manual and the examples, as a reader would use them: each in a process of its own, in an empty directory."""

import ast
import re
import shlex
import subprocess
import sys
from pathlib import Path

import click
import pytest

from laser_cli.main import main

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
EXAMPLES = ROOT / "examples"
CODE_FENCE = re.compile(r"^ *```(\w*)\n(.*?)^ *```", re.MULTILINE | re.DOTALL)


def extract_code_blocks(page, *languages):
    return [code for language, code in CODE_FENCE.findall(page.read_text("utf-8")) if language in languages]


def extract_prose(page):
    return CODE_FENCE.sub("", page.read_text("utf-8"))


def parametrize_pages(predicate=lambda page: True):
    return pytest.mark.parametrize("page", [page for page in PAGES if predicate(page)], ids=lambda page: page.name)


def run_python(directory, *arguments):
    process = subprocess.run([sys.executable, *arguments], cwd=directory, capture_output=True, text=True)
    assert process.returncode == 0, process.stdout + process.stderr
    return process.stdout


@parametrize_pages(predicate=lambda page: extract_code_blocks(page, "python"))
def test_page_code_blocks_run_in_order(page, tmp_path):
    (tmp_path / "page.py").write_text("\n".join(extract_code_blocks(page, "python")), "utf-8")
    run_python(tmp_path, "page.py")


@parametrize_pages()
def test_page_commands_and_options_exist(page):
    for line in re.findall(r"^ *laser (.*)", "\n".join(extract_code_blocks(page, "", "sh")), re.MULTILINE):
        command, tokens = main, shlex.split(line, comments=True)
        while isinstance(command, click.Group) and not tokens[0].startswith("-"):
            command = command.commands[tokens.pop(0)]
        valid_options = {"--help", *(name for parameter in command.params for name in parameter.opts)}
        assert {token for token in tokens if token.startswith("-")} <= valid_options, line


@parametrize_pages()
def test_page_links_resolve(page):
    for link in re.findall(r"\]\((?!https?:)(.+?)\)", extract_prose(page)):
        name, _, anchor = link.partition("#")
        target = page.parent / name if name else page
        assert target.exists(), link
        if anchor:
            headings = re.findall(r"^#+ (.*)", extract_prose(target), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", text).lower().replace(" ", "-") for text in headings], link


@parametrize_pages(predicate=lambda page: extract_code_blocks(page, "python", "py"))
def test_api_page_lists_imported_names(page):
    code_spans = re.findall(r"`(.+?)`", extract_prose(ROOT / "docs" / "api.md"))
    listed_names = set(re.findall(r"\w+", " ".join(code_spans)))
    imported_names = {
        alias.name
        for node in ast.walk(ast.parse("\n".join(extract_code_blocks(page, "python", "py"))))
        if isinstance(node, ast.ImportFrom) and (ROOT / node.module.partition(".")[0] / "__init__.py").exists()
        for alias in node.names
    }
    assert imported_names - listed_names == set()


def test_example_bench_script_runs(tmp_path):
    output = run_python(tmp_path, EXAMPLES / "bench_script.py", "results")
    assert float(re.search(r"rms error ([\d.]+)", output)[1]) < 0.1
    assert {file.name for file in (tmp_path / "results").iterdir()} == {"part.run", "part.png", "part.html"}


def test_example_hardware_tests_pass(tmp_path):
    assert "3 passed" in run_python(tmp_path, "-m", "pytest", "-p", "no:cacheprovider", EXAMPLES / "test_bench.py")


def test_example_scenario_runs(tmp_path):
    entry_point = "from laser_cli.main import main; main()"
    run_python(tmp_path, "-c", entry_point, "run", EXAMPLES / "scenario.toml", "-o", "results")
    assert len((tmp_path / "results" / "results.csv").read_text("utf-8-sig").splitlines()) == 1 + 2 * 2 * 2
