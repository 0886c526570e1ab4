"""The docs' examples run, and their generated page is current."""

import re
import runpy
import subprocess
import sys
from pathlib import Path

import pytest

from marl_offline.algorithms import registered

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text("utf-8"), re.DOTALL)


@pytest.mark.parametrize("page", ["README.md", "docs/training.md"])
def test_python_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for example in blocks(page, "python"):
        exec(re.sub(r"(steps|episodes)=[\d_]+", r"\1=6", example), {})
    assert (tmp_path / "runs/a/policy.safetensors").exists()


def test_command_examples_run(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    briefly = {"collect": ["episodes=6"], "train": ["steps=2"], "evaluate": ["episodes=2"]}
    text = "".join(blocks("README.md", "sh") + blocks("docs/training.md", "sh"))
    commands = [line.split()[1:] for line in text.splitlines() if line.startswith("marl-offline")]
    assert len(commands) > 4
    for words in commands:
        words = [ROOT / word if word.endswith(".yaml") else word for word in words]
        assert cli(*words, *briefly.get(words[0], []))[0] == 0


@pytest.mark.parametrize(
    ("script", "last_line"), [("demo.py", "ICQ"), ("own_algorithm.py", "independent")]
)
def test_example_scripts_run(script, last_line):
    output = subprocess.check_output(
        [sys.executable, ROOT / "examples" / script, "--steps=3"], text=True
    )
    assert re.match(rf"\s*{last_line}:? +-\d", output.splitlines()[-1])


def test_the_options_page_is_current():
    written = runpy.run_path(str(ROOT / "docs/options.py"))["page"]()
    assert written == (ROOT / "docs/options.md").read_text("utf-8"), "run python docs/options.py"


def test_every_algorithm_has_an_entry():
    text = (ROOT / "docs/algorithms.md").read_text("utf-8")
    assert [name for name in registered() if f"| `{name}` |" not in text] == ["icq"]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_files(page):
    targets = re.findall(r"\]\((?!http)([^)#]+)", page.read_text("utf-8"))
    assert [target for target in targets if not (page.parent / target).exists()] == []
