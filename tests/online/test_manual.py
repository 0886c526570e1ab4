"""The examples of the page on learning online run."""

import re
from pathlib import Path

ROOT = Path(__file__).parents[2]
PAGE = (ROOT / "docs/online.md").read_text("utf-8")
SHORT = ["steps=2", "hidden=[8]"]
ONLINE = ["opening_steps=1", "round_episodes=1", "eval_episodes=1"]
BRIEFLY = {
    "collect": ["episodes=1"],
    "train": SHORT,
    "finetune": ["steps=2", *ONLINE],
    "train-online": [*SHORT, *ONLINE, "snapshot_episodes=1"],
    "dagger": [*SHORT, *ONLINE],
}


def test_the_commands_run(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    commands = [line.split()[1:] for line in PAGE.splitlines() if line.startswith("marl-offline ")]
    assert len(commands) > 8
    for words in commands:  # so short a run may have no tier but the random one
        words = [word.replace("tier=medium", "tier=random") for word in words]
        assert cli(*words, *BRIEFLY.get(words[0], []))[0] == 0, words


def test_the_function_is_an_expert_that_dagger_learns(capsys):
    (example,) = re.findall(r"```python\n(.*?)```", PAGE, re.DOTALL)
    exec(example, {})
    assert float(capsys.readouterr().out) > 150  # random play lasts about 20 steps
