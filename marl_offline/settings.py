"""Typed settings from a YAML file and `key=value` words."""

import os
import re
from collections.abc import Iterable, Mapping
from typing import Annotated, Any, Self, get_args

import yaml
from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError
from pydantic_core import ErrorDetails

from marl_offline.errors import InputError, brief, unknown
from marl_offline.files import PathLike, expanded
from marl_offline.foreign_names import FOREIGN_NAMES


def _number(value: Any) -> Any:
    """Reads the `1e5` that YAML leaves as text, and refuses `true`, which would count as 1."""
    if isinstance(value, bool):
        raise ValueError("it should be a number")
    return float(value) if isinstance(value, str) and re.fullmatch(r"[\d.]+e\d+", value) else value


Count = Annotated[int, Field(gt=0), BeforeValidator(_number)]
Natural = Annotated[int, Field(ge=0), BeforeValidator(_number)]
Positive = Annotated[float, Field(gt=0), BeforeValidator(_number)]
NonNegative = Annotated[float, Field(ge=0), BeforeValidator(_number)]
Fraction = Annotated[float, Field(ge=0, le=1), BeforeValidator(_number)]
Share = Annotated[float, Field(gt=0, le=1), BeforeValidator(_number)]
Seed = Annotated[int, Field(ge=0, lt=2**32), BeforeValidator(_number)]

MAX_YAML_BYTES = 1 << 20
MAX_YAML_DEPTH = 20
MAX_YAML_VALUES = 100_000
# The values of these keys are names, even where YAML would read a number or a date.
TEXT_KEYS = frozenset({"out", "data", "env", "behaviour", "algo"})


class Settings(BaseModel):
    """Frozen options, where an unknown key is an error with a suggestion."""

    model_config = ConfigDict(
        extra="forbid",
        frozen=True,
        allow_inf_nan=False,
        use_attribute_docstrings=True,
        defer_build=True,
    )

    @classmethod
    def parse(cls, values: Mapping[str, Any], also_known: Iterable[str] = ()) -> Self:
        """Validate `values`. `also_known` names are only offered as suggestions."""
        try:
            return cls.model_validate(values)
        except ValidationError as error:
            problems = error.errors()
        first = min(problems, key=lambda problem: problem["type"] != "extra_forbidden")
        key, model = _locate(cls, first["loc"])
        if first["type"] == "extra_forbidden":
            prefix = f"{key}." if key else ""
            known = [*(prefix + name for name in model.model_fields), *also_known]
            raise _unknown_setting(prefix, str(first["loc"][-1]), known)
        if first["type"] == "missing":
            raise InputError(f"The setting '{key}' is required.")
        same_key = (p for p in problems if _locate(cls, p["loc"])[0] == key)
        reason = ", or ".join(dict.fromkeys(map(_reason, same_key)))
        if not key:
            raise InputError(f"Bad settings: {reason}.")
        raise InputError(f"Bad value {brief(first['input'])} for '{key}': {reason}.")


def _unknown_setting(prefix: str, name: str, known: list[str]) -> InputError:
    """Another library's name for a setting is answered with ours, and a typo with the nearest."""
    meanings = FOREIGN_NAMES.get(name.lower(), ())
    ours = [f"'{key}'" for own in meanings for key in known if key.rpartition(".")[2] == own]
    if not ours:
        return unknown("setting", prefix + name, known)
    choices = " or ".join(dict.fromkeys(ours))
    return InputError(f"Unknown setting '{prefix}{name}'. Did you mean {choices}?")


def _reason(problem: ErrorDetails) -> str:
    if problem["type"] == "value_error":  # from one of our validators
        return str(problem["ctx"]["error"]).rstrip(".")
    if problem["type"] == "tuple_type":
        return "it should be a list, as in [64, 64]"
    subject, _, rest = problem["msg"].partition(" ")
    return f"it {rest}" if subject == "Input" else problem["msg"]


def _locate(model: type[BaseModel], location: tuple[Any, ...]) -> tuple[str, type[BaseModel]]:
    """The dotted key of an error, without pydantic's union tags, and the model that it is in."""
    names = []
    for part in location:
        if part in model.model_fields:
            names.append(part)
            model = _model_within(model.model_fields[part].annotation) or model
    return ".".join(names), model


def _model_within(annotation: Any) -> type[BaseModel] | None:
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        return annotation
    return next(filter(None, map(_model_within, get_args(annotation))), None)


class _Loader(yaml.SafeLoader):
    """Refuses a repeated key, of which PyYAML would silently keep the last."""

    def compose_mapping_node(self, anchor: Any) -> yaml.MappingNode:
        node = super().compose_mapping_node(anchor)
        seen = set()
        for key, _ in node.value:
            if isinstance(key, yaml.ScalarNode):
                if key.value in seen:
                    raise yaml.YAMLError(f"line {key.start_mark.line + 1} repeats '{key.value}'")
                seen.add(key.value)
        return node


def _refuse_bytes(loader: Any, node: yaml.Node) -> None:
    """Settings are recorded as JSON, which has none."""
    raise yaml.YAMLError(f"line {node.start_mark.line + 1} holds binary data")


_Loader.add_constructor("tag:yaml.org,2002:binary", _refuse_bytes)


def _check_extent(root: yaml.Node) -> None:
    """Count values with aliases expanded, before anything is built from them."""
    pending = [(root, 1)]
    for _ in range(MAX_YAML_VALUES):
        if not pending:
            return
        node, depth = pending.pop()
        if depth > MAX_YAML_DEPTH:
            raise RecursionError
        if isinstance(node, yaml.MappingNode):
            pending.extend((part, depth + 1) for pair in node.value for part in pair)
        elif isinstance(node, yaml.SequenceNode):
            pending.extend((item, depth + 1) for item in node.value)
    raise yaml.YAMLError(f"it has over {MAX_YAML_VALUES:,} values")


def _parse_yaml(text: str | bytes, source: str) -> Any:
    try:
        loader = _Loader(text)
        root = loader.get_single_node()
        if root is None:
            return None
        _check_extent(root)
        return loader.construct_document(root)
    except RecursionError:
        raise InputError(f"{source} is nested over {MAX_YAML_DEPTH} levels deep.") from None
    except AttributeError, LookupError:  # PyYAML trusts a tag, as in `!!bool maybe`
        raise InputError(f"Cannot read {source} as YAML: a value does not fit its tag.") from None
    except (yaml.YAMLError, OverflowError, ValueError) as error:
        raise InputError(f"Cannot read {source} as YAML: {' '.join(str(error).split())}") from None


def read_yaml(path: PathLike) -> dict[str, Any]:
    """The `key: value` pairs of a YAML file."""
    path = expanded(path)
    if not path.is_file():
        hint = " Other settings go by name, as in algo=icq." * (not path.suffix)
        raise InputError(f"There is no settings file at {path}.{hint}")
    if path.stat().st_size > MAX_YAML_BYTES:
        raise InputError(f"{path} is over {MAX_YAML_BYTES >> 20} MiB, too large for settings.")
    values = _parse_yaml(path.read_bytes(), str(path))
    if not isinstance(values, dict | None):
        raise InputError(f"{path} should hold 'key: value' lines.")
    return values or {}


def read_config(config: PathLike | Mapping[str, Any] | None) -> dict[str, Any]:
    """The settings of a YAML file, or of a dict that stands for one."""
    if not isinstance(config, str | os.PathLike | Mapping | None):
        raise InputError(
            f"Expected a YAML file or a dict of settings, not {brief(config)}. Pass anything else "
            "by keyword, as in data=..."
        )
    return merge(config) if isinstance(config, Mapping) else read_yaml(config) if config else {}


def parse_words(words: Iterable[str]) -> dict[str, Any]:
    """Read `key=value` words, where a value is YAML and a key may be dotted."""
    values: dict[str, Any] = {}
    for word in words:
        key, equals, text = word.partition("=")
        if not (key and equals):
            raise InputError(f"Expected key=value, but got '{word}'.")
        is_list = key == "data" and text[:1] + text[-1:] == "[]"
        if is_list and set(text).isdisjoint("'\""):  # of paths, where YAML would stumble over a `*`
            values[key] = [path.strip() for path in text[1:-1].split(",") if path.strip()]
        elif key in TEXT_KEYS and text != "null" and not is_list:
            values[key] = text
        else:
            values[key] = _parse_yaml(text, f"the value of '{key}'")
    return merge(values)


def merge(*layers: Mapping[str, Any]) -> dict[str, Any]:
    """Lay settings over each other, later ones winning. Dotted keys reach into sections."""
    merged: dict[str, Any] = {}
    for layer in layers:
        for dotted, value in layer.items():
            key, *inner = str(dotted).split(".")
            if len(inner) > MAX_YAML_DEPTH:
                raise InputError(f"'{key}' is nested over {MAX_YAML_DEPTH} levels deep.")
            for name in reversed(inner):
                value = {name: value}
            merged[key] = _overlay(merged.get(key), value)
    return merged


def _overlay(below: Any, above: Any) -> Any:
    if not (isinstance(below, dict) and isinstance(above, dict)):
        return above
    return below | {key: _overlay(below.get(key), value) for key, value in above.items()}
