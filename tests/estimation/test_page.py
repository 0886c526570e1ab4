"""The examples of the deployment page run, briefly."""

import re
from pathlib import Path

import pytest

import marl_offline as mo

PAGE = (Path(__file__).parents[2] / "docs/deployment.md").read_text("utf-8")
BRIEFLY = {"train": ["steps=2"], "estimate": ["steps=2", "model.steps=2"], "export": []}


def test_examples_run(cli, tmp_path, monkeypatch):
    pytest.importorskip("onnxruntime")
    monkeypatch.chdir(tmp_path)
    mo.collect("spread", "medium", episodes=50, out="data/medium")
    for verb, words in re.findall(rf"^marl-offline ({'|'.join(BRIEFLY)}) (.*)", PAGE, re.MULTILINE):
        assert cli(verb, *words.split(), *BRIEFLY[verb])[0] == 0
    found = {}
    exec(re.search(r"```python\n(.*?)```", PAGE, re.DOTALL)[1], found)
    seen = {name: [0.0] * 18 for name in found["names"]}
    assert found["actions"] == mo.load_policy("runs/icq").act(seen)[0]
