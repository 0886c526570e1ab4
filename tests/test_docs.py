"""Every example in the docs runs, at a small size, and the docs name only what exists.

A page's blocks run in order, in an empty folder. A block that follows "`NAME`:" is written to
that file. Any other YAML block is planned as a sweep or trained. A line of Python that ends in
`# prints TEXT` must print that. A block for a Python file is marked `py`, like its suffix.
"""

import re
import runpy
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

import marl_offline as mo
from marl_offline.algorithms import registered
from marl_offline.algorithms.base import ALGORITHMS
from marl_offline.experiments.plan.spec import SweepSpec
from marl_offline.rollout.collection import collect
from marl_offline.settings import read_config

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
SCRIPTS = sorted((ROOT / "examples").glob("*.py"))
BLOCK = re.compile(r"(?:`([\w.]+)`:\s+)?^```(\w+)\n(.*?)^```", re.DOTALL | re.MULTILINE)

# An example is skipped if it matches one of these, or reads the `out` of one that does.
SKIPPED = {
    "installs packages": r"^make |pip install",
    "needs a download": r"3m[._]|configs/published/",
    "writes to the home folder": r"out=~",
    "needs a Slurm cluster": r"SLURMCluster",
    "needs SMAClite": r"env=smaclite:",
    "needs LaTeX": r"^pdflatex ",
    "is a benchmark": r"benchmarks/|configs/sweeps/(?!smoke)",
    "has a test of its own, below": r"^python examples/",
}
# Data that a page may take for granted, with its behaviour on `spread`.
GIVEN = {"data/medium": "medium", "data/expert": "expert", "logs.h5": "medium"}
# These take longest.
SLOW_PAGES = (
    "decisions",
    "deployment",
    "environments",
    "sweeps",
    "tutorial-deploy",
    "tutorial-paper",
)
TRAINING = {"steps": 2, "eval_episodes": 1}
PLAYING = TRAINING | {"opening_steps": 1, "round_episodes": 1}
AT_MOST = {
    "collect": {"episodes": 20},
    "evaluate": {"episodes": 2},
    "train": TRAINING,
    "finetune": PLAYING,
    "dagger": PLAYING,
    "train_online": PLAYING | {"snapshot_episodes": 1},
    "estimate": {"steps": 2, "model.steps": 2, "model.play": 100},
    "improve": {"minutes": 0.01, "workers": 1},
    "sweep": {"seeds": 1, "workers": 1, "base.steps": 2},
}
SCRIPT_ARGUMENTS = {
    "deadly_triad.py": "--steps=10",
    "extrapolation_error.py": "--steps=2 --seeds=1 --agents 2",
    "in_sample_softmax.py": "--steps=1 --seeds=1",
}


def limited(verb, limits):
    def call(*arguments, **options):
        options |= {key: min(most, options.get(key, most)) for key, most in limits.items()}
        if "tier" in options:  # so short a run reaches no other
            options["tier"] = "random"
        if verb.__name__ == "sweep" and arguments and "search" in read_config(arguments[0]):
            options |= {"search.trials": 2, "base.eval_episodes": 1}
        return verb(*arguments, **options)

    return call


@pytest.fixture
def small(tmp_path, monkeypatch):
    """An empty folder with the configs at hand, where every verb does little work."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(ALGORITHMS, "named", registered())  # forgets an example's algorithm
    Path("configs").symlink_to(ROOT / "configs")
    for verb, limits in AT_MOST.items():
        monkeypatch.setitem(vars(mo), verb, limited(getattr(mo, verb), limits))


def examples(page):
    """(file name, language, text) of each block, or of each command in a shell block."""
    for file, language, text in BLOCK.findall(page):
        commands = text.replace("\\\n", " ").splitlines()
        yield from ((file, language, part) for part in (commands if language == "sh" else [text]))


def whole(path):
    """A pattern for `path` that no longer name matches."""
    return rf"{re.escape(path)}(?![\w-])"


def runnable(page):
    skipped = list(SKIPPED.values())
    for file, language, text in examples(page):
        if any(re.search(pattern, text) for pattern in skipped):
            skipped += map(whole, re.findall(r"out=([\w/.-]+)", text))
        else:
            yield file, language, text


def run_command(line, cli, monkeypatch):
    if line.startswith("marl-offline "):
        code, _, error = cli(*shlex.split(line, comments=True)[1:])
        assert code == 0, f"{line}\n{error}"
    elif line == "export PYTHONPATH=.":
        monkeypatch.syspath_prepend(Path.cwd())
    else:
        subprocess.run(line, shell=True, check=True)


def run_python(source, capsys):
    capsys.readouterr()
    exec(source, {"__name__": "__main__"})
    assert set(re.findall(r"# prints (.*)", source)) <= {*capsys.readouterr().out.splitlines()}


def run_settings(text):
    Path("block.yaml").write_text(text, "utf-8")
    if yaml.safe_load(text).keys() <= SweepSpec.model_fields.keys():
        assert mo.sweep("block.yaml", out="planned", dry_run=True)["cells"]
    else:
        assert mo.train("block.yaml").history


@pytest.mark.parametrize(
    "page",
    [pytest.param(page, marks=[pytest.mark.long] * (page.stem in SLOW_PAGES)) for page in PAGES],
    ids=lambda page: page.name,
)
@pytest.mark.usefixtures("small")
def test_the_examples_of_a_page_run(page, cli, capsys, monkeypatch):
    blocks = list(runnable(page.read_text("utf-8")))
    code = "\n".join(text for *_, text in blocks)
    for path, behaviour in GIVEN.items():
        if path in code and not re.search(f"out={whole(path)}", code):
            collect("spread", behaviour, episodes=50, out=path)
    for file, language, text in blocks:
        if file.endswith(f".{language}"):
            Path(file).write_text(text, "utf-8")
        elif language == "sh":
            run_command(text, cli, monkeypatch)
        elif language == "python":
            run_python(text, capsys)
        elif language == "yaml":
            run_settings(text)
        else:
            assert language == "text", f"a {language} block needs its file's name before it"


@pytest.mark.parametrize("script", SCRIPTS, ids=lambda script: script.name)
@pytest.mark.usefixtures("small")
@pytest.mark.long
def test_an_example_script_runs(script, monkeypatch, capsys):
    monkeypatch.syspath_prepend(script.parent)
    monkeypatch.setattr(sys, "argv", [script.name, *SCRIPT_ARGUMENTS.get(script.name, "").split()])
    runpy.run_path(str(script), run_name="__main__")
    output, studies = capsys.readouterr().out, (ROOT / "docs/studies.md").read_text("utf-8")
    assert "nan" not in output and (re.search(r"\d", output) or script.name == "study.py")
    rows = re.findall(r"^\| .*? \| ", output, re.MULTILINE)
    assert [row for row in rows if f"\n{row}" not in studies] == []
    assert not rows or Path(f"{script.stem}.png").read_bytes().startswith(b"\x89PNG")


def test_the_api_page_has_every_public_name():
    text = (ROOT / "docs/api.md").read_text("utf-8")
    assert [name for name in mo.__all__ if f"::: marl_offline.{name}\n" not in text] == []


@pytest.mark.parametrize(
    "page", sorted((ROOT / "docs").glob("tutorial-*.md")), ids=lambda p: p.stem
)
def test_a_tutorial_needs_no_checkout(page):
    code = "\n".join(text for *_, text in examples(page.read_text("utf-8")))
    assert not re.search(r"\b(benchmarks|configs|examples)/|run\.py", code)


def test_the_options_page_is_current():
    written = runpy.run_path(str(ROOT / "docs/options.py"))["page"]()
    assert written == (ROOT / "docs/options.md").read_text("utf-8"), "run python docs/options.py"


def test_every_algorithm_has_an_entry():
    text = (ROOT / "docs/algorithms.md").read_text("utf-8")
    assert [name for name in registered() if f"| `{name}` |" not in text] == ["icq"]


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text("utf-8"), re.MULTILINE)
    return {"", *(re.sub(r"[^\w -]", "", text.lower()).replace(" ", "-") for text in headings)}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_and_commands_lead_to_files_and_headings(page):
    text = page.read_text("utf-8")
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", text):
        target = page.parent / file if file else page
        assert target.exists() and (not anchor or anchor in anchors(target)), f"{file}#{anchor}"
    named = re.findall(r"\b(?:benchmarks|configs|examples)/[\w/]+\.\w+", text)
    assert [file for file in named if not (ROOT / file).exists()] == []
