"""The DAgger example of the page on learning online learns its task."""

import re
from pathlib import Path

ROOT = Path(__file__).parents[2]
PAGE = (ROOT / "docs/online.md").read_text("utf-8")


def test_the_function_is_an_expert_that_dagger_learns(capsys):
    (example,) = re.findall(r"```python\n(.*?)```", PAGE, re.DOTALL)
    exec(example, {})
    assert float(capsys.readouterr().out) > 150  # random play lasts about 20 steps
