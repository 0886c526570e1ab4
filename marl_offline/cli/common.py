"""What the verbs share: reading `key=value` words and printing results."""

import json
import sys
from collections.abc import Callable, Iterator
from contextlib import redirect_stdout
from typing import Annotated, Any

import typer

from marl_offline import __version__
from marl_offline.data.text import printable
from marl_offline.errors import InputError

app = typer.Typer(
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
POSITIONAL = {"config", "policy", "run", "source"}  # what the functions call their first argument
WORDS_HELP = "Settings. Keys may be dotted. modules=A,B first imports modules of your own."
Words = Annotated[
    list[str] | None,
    typer.Argument(metavar="[CONFIG.yaml] [KEY=VALUE]...", help=WORDS_HELP),
]
Json = Annotated[bool, typer.Option("--json", help="Print one JSON value and nothing else.")]


def _print_version(asked: bool) -> None:
    if asked:
        print(f"marl-offline {__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    """Offline multi-agent reinforcement learning: train a team from logged episodes alone."""


def is_setting(word: str) -> bool:
    """Whether a word is `key=value`, and not a path."""
    return "=" in word and "/" not in word.partition("=")[0]


def read_settings(words: list[str] | None, *required: str) -> dict[str, Any]:
    """Settings from an optional YAML file, then from `key=value` words. Imports any `modules`."""
    from marl_offline.own_modules import import_modules
    from marl_offline.settings import merge, parse_words, read_yaml

    words = words or []
    from_file = bool(words) and not is_setting(words[0])
    settings = merge(read_yaml(words[0]) if from_file else {}, parse_words(words[from_file:]))
    for key in POSITIONAL & settings.keys():
        raise InputError(
            f"'{key}' is not a setting. Give the path right after the verb, without {key}=."
        )
    for key in required:
        if settings.get(key) is None:
            raise InputError(f"The setting '{key}' is required, as in {key}=...")
    with redirect_stdout(sys.stderr):
        import_modules(settings.pop("modules", None))
    return settings


def read_run_settings(words: list[str] | None, *required: str) -> dict[str, Any]:
    """For a verb that opens a run, where a part's `module:Class` only names the module."""
    from marl_offline.own_modules import class_paths, import_parts

    settings = read_settings(words, *required)
    with redirect_stdout(sys.stderr):
        import_parts(settings)
    return {key: value for key, value in settings.items() if key not in class_paths(settings)}


def resumable(work: Callable[[], Any]) -> Callable[[], Any]:
    """`work`, which says how to go on if it is interrupted."""

    def run() -> Any:
        try:
            return work()
        except KeyboardInterrupt:
            print("Interrupted. Repeat the command to continue from the last checkpoint.")
            raise

    return run


def dataset_result(data: Any, out: Any) -> dict[str, Any]:
    sizes = {"episodes": data.episodes, "steps": data.steps}
    return sizes | {"mean_return": data.mean_return, **data.figure_summary(), "out": str(out)}


def _lines(value: dict[str, Any], indent: str = "") -> Iterator[str]:
    width = max(map(len, value), default=0)
    for key, item in value.items():
        if isinstance(item, dict) and item:
            yield f"{indent}{key}"
            yield from _lines(item, indent + "  ")
        elif isinstance(item, list) and item and isinstance(item[0], dict):
            yield f"{indent}{key}"
            for entry in item:
                known = (f"{k} {_text(v)}" for k, v in entry.items() if v is not None)
                yield f"{indent}  {'; '.join(known)}"
        elif item is not None and item != [] and item != {}:
            yield f"{indent}{key:{width}}  {_text(item)}"


def _text(item: Any) -> str:
    parts = item if isinstance(item, list) else [item]
    return ", ".join(f"{x:.6g}" if isinstance(x, float) else str(x) for x in parts)


def as_text(result: dict[str, Any]) -> str:
    return "\n".join(_lines(result))


def answer(work: Callable[[], Any], as_json: bool, render: Callable[[Any], str] = as_text) -> None:
    """Print what `work` returns. Whatever other packages print meanwhile goes to standard error."""
    with redirect_stdout(sys.stderr):
        result = work()
    if as_json:
        print(json.dumps(result))
    else:  # names in a data file must not be able to drive the terminal
        print("\n".join(map(printable, render(result).split("\n"))))
