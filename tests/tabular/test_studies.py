"""The studies run, and print the tables that their page holds."""

import runpy
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
TINY = {
    "deadly_triad": ["--steps=10"],
    "extrapolation_error": ["--steps=2", "--seeds=1", "--agents", "2"],
    "in_sample_softmax": ["--steps=1", "--seeds=1", "--episodes=20"],
}


@pytest.mark.parametrize("study", TINY)
def test_a_study_prints_its_table_and_writes_its_figure(study, tmp_path, monkeypatch, capsys):
    pytest.importorskip("matplotlib")
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(ROOT / "examples")
    monkeypatch.setattr(sys, "argv", [study, *TINY[study]])
    runpy.run_path(str(ROOT / "examples" / f"{study}.py"), run_name="__main__")
    assert (tmp_path / f"{study}.png").read_bytes().startswith(b"\x89PNG")
    output, page = capsys.readouterr().out, (ROOT / "docs/studies.md").read_text("utf-8")
    labels = [line.split(" | ")[0] for line in output.splitlines() if line.startswith("| ")]
    assert len(labels) > 4 and "nan" not in output
    assert [label for label in labels if f"\n{label} | " not in page] == []


@pytest.mark.parametrize("page", ["docs/studies.md", "docs/tasks.md"])
def test_python_examples_print_what_they_say(page, capsys):
    example = (ROOT / page).read_text("utf-8").split("```python\n")[1].split("```")[0]
    exec(example, {})
    said = [line.partition("  # ")[2] for line in example.splitlines() if line.startswith("print")]
    assert said and capsys.readouterr().out.splitlines() == said
