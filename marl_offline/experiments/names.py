"""Labels and file names for users' own words."""

import hashlib
import json
import re
from collections.abc import Mapping
from typing import Any


def canonical(value: Any) -> str:
    return json.dumps(value, sort_keys=True)


def shown(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def method_name(variant: str, choices: Mapping[str, Any]) -> str:
    parts = (shown(v) if key == "algo" else f"{key}={shown(v)}" for key, v in choices.items())
    return ", ".join(filter(None, [variant, *parts]))


def file_name(words: str, identity: Any) -> str:
    """Safe on any file system: a hint from `words`, made unique by a hash of `identity`."""
    hint = "-".join(re.findall(r"[A-Za-z0-9_]+(?:\.\d+)?", words))[:80] or "x"
    return f"{hint}-{hashlib.sha256(canonical(identity).encode()).hexdigest()[:10]}"
