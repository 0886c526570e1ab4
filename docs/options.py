"""Writes `options.md` from the config classes. A test fails while the page is out of date."""

import json
from pathlib import Path

from marl_offline.algorithms import AlgorithmConfig, registered
from marl_offline.algorithms.config import CriticConfig, ReturnsConfig, TargetConfig
from marl_offline.online.config import DaggerConfig, FinetuneConfig, OnlineConfig, ScratchConfig
from marl_offline.training.config import RunConfig

PAGE = Path(__file__).with_suffix(".md")
GROUPS = {
    AlgorithmConfig: "Every algorithm",
    CriticConfig: "Algorithms with a critic",
    TargetConfig: "Algorithms with target networks",
    ReturnsConfig: "Algorithms with a choice of return",
}
ONLINE_VERBS = {"finetune": FinetuneConfig, "train-online": ScratchConfig, "dagger": DaggerConfig}


def algorithms():
    return {k: v for k, v in registered().items() if v.__module__.startswith("marl_offline.")}


def table(config, inherited):
    schema, defaults = config.model_json_schema()["properties"], config().model_dump(mode="json")
    lines = ["| Option | Default | Meaning |", "|---|---|---|"]
    for name, field in config.model_fields.items():
        if name in inherited and inherited[name].default == field.default:
            continue
        owners = (getattr(base, "model_fields", {}).get(name) for base in config.__mro__)
        meaning = next(owner.description for owner in owners if owner and owner.description)
        parts = schema[name].get("anyOf", [schema[name]])
        takes_numbers = any(part.get("type") == "number" for part in parts)
        choices = [c for part in parts for c in part.get("enum", []) if not takes_numbers]
        listed = f" One of {', '.join(f'`{choice}`' for choice in choices)}." if choices else ""
        default = json.dumps(defaults[name]).strip('"')
        lines.append(f"| `{name}` | `{default}` | {' '.join(meaning.split())}{listed} |")
    return "\n".join(lines)


def page():
    parts = [
        "# Options",
        "These are the settings of `train`, besides `data`, `env` and `out`. "
        "`python docs/options.py` writes this page from the config classes.",
        "## The run",
        table(RunConfig, {}),
    ]
    inherited = {}
    for config, title in GROUPS.items():
        users = [f"`{k}`" for k, v in algorithms().items() if issubclass(v.Config, config)]
        parts += [
            f"## {title}",
            *[", ".join(users) + "."] * bool(inherited),
            table(config, inherited),
        ]
        inherited = config.model_fields
    for name, algorithm in algorithms().items():
        group = next(base for base in algorithm.Config.__mro__ if base in GROUPS)
        parts += [f"## {name}", table(algorithm.Config, group.model_fields)]
    parts += ["## Runs in an environment", "`finetune`, `train-online` and `dagger` add these."]
    parts.append(table(OnlineConfig, RunConfig.model_fields))
    for verb, config in ONLINE_VERBS.items():
        parts += [f"## {verb}", table(config, OnlineConfig.model_fields)]
    return "\n\n".join(parts) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
