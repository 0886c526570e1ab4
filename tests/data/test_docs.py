"""The examples in the data pages run as written."""

import re
from pathlib import Path

import pytest
import yaml

from marl_offline.data.formats import LoadOptions
from marl_offline.data.logs.mapping import LogMapping
from marl_offline.data.subsets import Subset

DOCS = Path(__file__).parents[2] / "docs"


def blocks(page, language):
    found = re.findall(rf"```{language}\n(.*?)```", (DOCS / page).read_text("utf-8"), re.DOTALL)
    assert found
    return found


def test_datasets_page(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for example in blocks("data.md", "python"):
        exec(example, {})
    config = yaml.safe_load(blocks("data.md", "yaml")[0])
    assert LoadOptions.parse({"subset": config["subset"]}).subset.best == 0.5


def test_own_logs_page(tmp_path, monkeypatch, cli):
    pytest.importorskip("pandas")
    monkeypatch.chdir(tmp_path)
    Path("log.csv").write_text(blocks("own-logs.md", "csv")[0])
    Path("mapping.yaml").write_text(blocks("own-logs.md", "yaml")[0])
    for example in blocks("own-logs.md", "python"):
        exec(example, {})
    for command in blocks("own-logs.md", "sh")[0].splitlines():
        briefly = ["steps=2", "engine=eager"] * ("train" in command)
        assert cli(*command.split()[1:], *briefly)[0] == 0


@pytest.mark.parametrize(("page", "options"), [("data.md", Subset), ("own-logs.md", LogMapping)])
def test_every_option_is_documented(page, options):
    text = (DOCS / page).read_text("utf-8")
    assert not [name for name in options.model_fields if f"{name}`" not in text]
