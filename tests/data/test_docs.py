"""The data pages name every option."""

from pathlib import Path

import pytest

from marl_offline.data.logs.mapping import LogMapping
from marl_offline.data.transforms.subsets import Subset

DOCS = Path(__file__).parents[2] / "docs"


@pytest.mark.parametrize(("page", "options"), [("data.md", Subset), ("own-logs.md", LogMapping)])
def test_every_option_is_documented(page, options):
    text = (DOCS / page).read_text("utf-8")
    assert not [name for name in options.model_fields if f"{name}`" not in text]
