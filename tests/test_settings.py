import random
import re
from pathlib import Path

import pytest
from damage import damaged_bytes
from hypothesis import given, settings
from hypothesis import strategies as st

from marl_offline.errors import InputError
from marl_offline.settings import merge, parse_words, read_yaml
from marl_offline.training.config import Config

CONFIGS = Path(__file__).parents[1] / "configs"


def test_words_override_a_file_and_dotted_keys_reach_into_sections(tmp_path):
    (tmp_path / "a.yaml").write_text(
        "learning_rate: 3e-4\nsteps: 5\nenv_args: {N: 4, max_cycles: 9}"
    )
    words = parse_words(["steps=1e5", "env_args.N=6", "hidden=[32, 16]"])
    config = Config.parse(merge(read_yaml(tmp_path / "a.yaml"), words))
    assert (config.learning.learning_rate, config.learning.steps) == (3e-4, 100_000)
    assert (config.learning.hidden, config.run.env_args) == ((32, 16), {"N": 6, "max_cycles": 9})


@pytest.mark.parametrize("name", ["007", "2027-01-04", "1e3", "a: b", "no", "x#1"])
def test_a_path_stays_text(name):
    assert parse_words([f"out={name}"]) == {"out": name}


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"stepz": 1}, "Unknown setting 'stepz'. Did you mean 'steps'?"),
        ({"sed": 1}, "Did you mean 'seed'?"),
        ({"algo": "icg"}, "Did you mean 'icq'?"),
        ({"algo": "bc", "expectile": 0.5}, "bc has no setting 'expectile'. These do: iql, rebrac."),
        ({"steps": -1}, "Bad value -1 for 'steps': it should be greater than 0."),
        ({"steps": True}, "for 'steps'"),
        ({"steps": 2.5}, "for 'steps'"),
        ({"sharing": "both"}, "'shared', 'independent' or 'grouped'"),
        ({"discount": 2}, "less than or equal to 1, or it should be 'auto'"),
        ({"hidden": [8, 0]}, "for 'hidden'"),
        ({"hidden": [10**9]}, "for 'hidden'"),
        ({"learning_rate": float("nan")}, "finite"),
    ],
)
def test_a_bad_setting_is_named(values, message):
    with pytest.raises(InputError, match=re.escape(message)):
        Config.parse(values)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("steps: 1\nseed: 2\nsteps: 3", "line 3 repeats 'steps'"),
        ("- 1", "'key: value' lines"),
        ("a: [1", "Cannot read"),
        ("a: !!python/object/apply:len [[]]", "Cannot read"),
        ("a: " + "[" * 5000 + "]" * 5000, "nested"),
        ("a: !!bool maybe", "does not fit its tag"),
        ("a: !!timestamp x", "does not fit its tag"),
        ("a: !!binary gA==", "holds binary data"),
        ('a: "C:\\Uffffffff"', "Cannot read"),
        ("a: &a [*a]", "nested"),
        (
            "a0: &a0 [1]\n"
            + "".join(f"a{i + 1}: &a{i + 1} [{f'*a{i},' * 9}]\n" for i in range(12)),
            "values",
        ),
    ],
    ids=lambda value: value[:20],
)
def test_a_bad_file_is_refused(tmp_path, text, message):
    (tmp_path / "bad.yaml").write_text(text)
    with pytest.raises(InputError, match=message):
        read_yaml(tmp_path / "bad.yaml")


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_saved_on_windows_reads_alike(tmp_path, encoding):
    (tmp_path / "a.yaml").write_bytes("# λ\r\nsteps: 5\r\n".encode(encoding))
    assert read_yaml(tmp_path / "a.yaml") == {"steps": 5}


@settings(max_examples=200, deadline=None, derandomize=True, database=None)
@given(
    st.sampled_from(["steps", "hidden", "algo", "env_args", "env_args.a", "steps.x", "window", ""]),
    st.text("01.e-_:[]{},&*!a \"'~", max_size=8),
)
def test_any_word_gives_a_config_or_a_message(key, text):
    try:
        assert Config.parse(parse_words([f"{key}={text}"])).learning.steps > 0
    except InputError as error:
        assert "\n" not in str(error)


def test_a_damaged_file_gives_a_config_or_a_message(tmp_path):
    content, rng, refused = (CONFIGS / "iddpg_bc.yaml").read_bytes(), random.Random(0), 0
    for _ in range(200):
        (tmp_path / "a.yaml").write_bytes(damaged_bytes(content, rng))
        try:
            Config.parse(merge(read_yaml(tmp_path / "a.yaml")))
        except InputError:
            refused += 1
    assert 0 < refused < 200


@pytest.mark.parametrize(
    "path", [*CONFIGS.glob("*.yaml"), *CONFIGS.glob("speed/*.yaml")], ids=lambda p: p.name
)
def test_shipped_configs_are_valid(path):
    values = read_yaml(path)
    assert Config.parse(values).run.algo == values["algo"]
