import io
import json

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import marl_offline as mo

pandas = pytest.importorskip("pandas")

CSV = """\
episode,step,agent,obs_2,obs_10,move,pay,terminated,truncated
9,0,red,0.5,1.5,0,1,false,false
9,0,blue,2.5,,1,2,false,false
9,1,red,3.5,4.5,2,3,true,false
10,5,red,5.5,6.5,1,4,false,false
10,6,red,7.5,8.5,0,5,false,true
10,6,blue,9.5,,1,6,false,true
10,7,red,10.5,11.5,,,,
10,7,blue,12.5,,,,,
"""
MAPPING = {
    "observations": "obs_*",
    "actions": "move",
    "rewards": "pay",
    "action_space": {"discrete": 3},
}


@pytest.fixture
def load(tmp_path):
    def read(text=CSV, **changes):
        (tmp_path / "log.csv").write_bytes(text if isinstance(text, bytes) else text.encode())
        return mo.load_dataset(tmp_path / "log.csv", mapping=MAPPING | changes)

    return read


@pytest.fixture
def frame():
    return pandas.read_csv(io.StringIO(CSV))


def test_a_table_gives_its_values(load):
    data = load()
    assert data.team.names == ["blue", "red"]
    assert [agent.observation.width for agent in data.team.agents] == [1, 2]
    assert (data.lengths.tolist(), data.endings.tolist()) == ([2, 2], [0, 1])
    assert data.present.astype(int).tolist() == [[1, 1], [0, 1], [0, 0], [0, 1], [1, 1], [1, 1]]
    assert data.observations[-1].tolist() == [[12.5, 0], [10.5, 11.5]]
    assert data.actions[:, 1, 0].tolist() == [0, 2, 0, 1, 0, 0]
    assert data.agent_returns.tolist() == [[2 + 4, 4], [5 + 6, 9]]  # blue earns 1 more than red
    (note,) = data.check()
    assert note.startswith("2 rows are lost") and note.endswith("blue at episode 9, step 1.")


@pytest.mark.parametrize(
    "text",
    [
        CSV.replace(",", ";").replace(".", ","),
        CSV.replace(",", "\t"),
        CSV.replace(",", ", "),
        CSV.replace("\n", ",\r\n"),
        CSV.replace("\n", "\n\n,,,\n"),
        "\ufeffRobot log, by step\n\n" + CSV,
        CSV.replace("episode,step,agent,obs_2", "Episode,STEP , Agent,Obs 2"),
        CSV.replace("true", "Yes").replace("false", "0").replace(",,,,\n", ",NA,NaN,,\n"),
        CSV.replace("\n9,", "\nrun9,").replace("\n10,", "\nrun10,"),
    ],
)
def test_other_ways_to_save_it(load, text):
    assert load(text).fingerprint == load().fingerprint


def test_frames_parquet_and_list_cells(load, frame, tmp_path):
    frame.set_index(["episode", "step"]).to_parquet(tmp_path / "indexed")
    pairs = frame[["obs_2", "obs_10"]].to_numpy()
    lists = frame.drop(columns=["obs_2", "obs_10"]).assign(obs_=[p[~np.isnan(p)] for p in pairs])
    lists.to_parquet(tmp_path / "lists")
    lists.to_csv(tmp_path / "lists.csv")
    files = [tmp_path / name for name in ("indexed", "lists", "lists.csv")]
    for source in (frame, frame.convert_dtypes(), lists, *files):
        assert mo.load_dataset(source, mapping=MAPPING).fingerprint == load().fingerprint


@settings(max_examples=25, derandomize=True, deadline=None)
@given(st.lists(st.integers(1, 4), min_size=1, max_size=12), st.integers(0, 999))
def test_shuffled_rows_with_missing_agents_equal_the_arrays(make_data, lengths, seed):
    rng = np.random.default_rng(seed)
    present = rng.random((sum(lengths), 2)) < 0.6
    present[:, 0] |= ~present[:, 1]
    present[0] = True
    data = make_data(lengths, seed, present=present, rewards=rng.random(present.shape) * present)
    rows, agents = np.nonzero(data.present)
    episodes = np.searchsorted(data.final_rows, rows)
    blank = np.where(data.is_step[rows], 0, np.nan)
    columns = {
        "episode": episodes,
        "step": rows - data.first_rows[episodes],
        "agent": np.array(data.team.names)[agents],
        "move": data.actions[rows, agents, 0] + blank,
        "pay": data.rewards[rows, agents] + blank,
        "terminated": data.terminals[rows, agents],
    } | {f"obs_{index}": data.observations[rows, agents, index] for index in range(3)}
    shuffled = pandas.DataFrame(columns).sample(frac=1, random_state=seed)
    mapping = MAPPING | {"action_space": {"discrete": 4}, "agents": data.team.names}
    assert mo.from_table(shuffled, mapping).fingerprint == data.fingerprint


def test_successors_state_masks_and_a_shared_reward():
    frame = pandas.DataFrame(
        {
            "episode": 0,
            "step": [0, 0, 10],
            "agent": [0, 1, 0],
            "obs_0": [1, 2, 3],
            "next_observations": [3, 9, 4],
            "state": [7, None, 8],
            "next_state": [8, 8, 9],
            "legal": [[1, 0, 0], [1, 1, 0], [0, 0, 1]],
            "move": [0, 1, 2],
            "pay": [1, 1, 5],
        }
    )
    data = mo.from_table(frame, MAPPING | {"shared_rewards": True})
    assert (data.team.names, data.team.named) == (["agent_0", "agent_1"], False)
    assert data.observations[..., 0].tolist() == [[1, 2], [3, 0], [4, 0]]
    assert data.state.ravel().tolist() == [7, 8, 9]
    assert data.legal[0].tolist() == [[True, False, False], [True, True, False]]
    assert data.returns.tolist() == [6]


def test_grouped_digits_and_accents(load):
    data = load(CSV.replace("red", "r\u00e9d").replace("1,r\u00e9d,3.5", '1,re\u0301d,"1,003.5"'))
    assert data.team.names == ["blue", "r\u00e9d"]
    assert data.observations[1, 1, 0] == 1003.5


def test_a_stray_name_is_reported(load):
    assert "episode 9, step 1, agent rde" in load(CSV.replace("1,red", "1,rde")).notes[0]


def test_a_default_yields_to_a_named_column(load):
    renamed = load(CSV.replace("obs_2", "state"), observations=["state", "obs_10"])
    assert renamed.fingerprint == load().fingerprint


def test_a_missing_step_is_never_bridged(load):
    data = load(CSV.replace("10,5,", "10,3,"))
    assert (data.lengths.tolist(), data.endings.tolist()) == ([2, 1, 1], [0, 2, 2])
    assert data.transitions == 3
    assert "first after episode 10, step 3" in data.notes[0]


@pytest.mark.parametrize(
    ("old", "new", "said"),
    [
        ("9,1,red", "9,0,red", "Both line 2 and line 4 are for episode 9, step 0, agent red"),
        ("4.5", "high", "line 4, 'obs_10' holds 'high'"),
        ("4.5", '"1,234"', "Set the mapping's 'decimal'"),
        ("4.5", "4,5", "Line 4 has more cells"),
        ("4.5", "4,5,6", "line 4"),
        ("2,3,true", "3,3,true", "outside Discrete"),
        ("2,3,true", "2,3,2", "neither true nor false"),
        ("9,1,red", "9,1.5,red", "whole number"),
        ("9,1,red", ",1,red", "line 4, 'episode' is empty"),
        ("9,1,red", "9,1,Red", "differ only in case"),
        ("9,1,red", "9,1,red.", "case or punctuation"),
        ("pay", "wage", "no column 'pay'"),
        ("truncated", "pay", "there twice"),
        (CSV.partition("\n")[2], "", "no rows"),
    ],
)
def test_bad_tables_name_the_cause(load, old, new, said):
    with pytest.raises(mo.InputError, match=said):
        load(CSV.replace(old, new))


@pytest.mark.parametrize(
    ("changes", "said"),
    [
        ({"action_space": None}, "never guessed"),
        ({"reward": "pay"}, "Did you mean 'rewards'"),
        ({"observations": "*"}, "matches both"),
        ({"agents": ["red"]}, "Unknown agent 'blue'"),
        ({"action_spaces": {"rde": {"discrete": 2}}}, "Did you mean 'red'"),
        ({"missing": {"pay": -999}}, "one list for all columns"),
        ({"agent": None}, "'agent' is not set"),
        ({"shared_rewards": True}, "differs from another agent's"),
    ],
)
def test_bad_mappings(load, changes, said):
    with pytest.raises(mo.InputError, match=said):
        load(**changes)


def test_an_encoding_is_declared_and_never_guessed(load):
    with pytest.raises(mo.InputError, match="not UTF-8"):
        load(CSV.encode("utf-16"))
    assert load(CSV.encode("utf-16"), encoding="utf-16").steps == 4


def test_a_table_on_the_command_line(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "log.csv").write_text(CSV)
    (tmp_path / "map.yaml").write_text(json.dumps(MAPPING))
    assert cli("convert", "log.csv", "mapping=map.yaml", "out=data")[0] == 0
    for words in (["log.csv", "mapping=map.yaml"], ["data"]):
        assert json.loads(cli("inspect", *words, "--json")[1])["mean_return"] == 7.5
    train = (
        "train algo=bc data=log.csv mapping=map.yaml subset.best=0.5 engine=eager out=run --json"
    )
    first, again = (json.loads(cli(*train.split(), f"steps={steps}")[1]) for steps in (2, 3))
    assert (first["data_return"], again["resumed_from"]) == (10, 2)
