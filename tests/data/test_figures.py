"""Costs, wins and other figures, from logs into datasets and through what is done with those."""

import json

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from stores import chain, load, said

import marl_offline as mo
from marl_offline.data.figures import as_rows, team_totals

COSTS = np.arange(16.0).reshape(8, 2)  # episodes of 3, 1 and 4 steps
TOTALS = [7.5, 6.5, 46]
WON = np.array([1, 1, 0, 1, 0, 0, 0, 1])


@pytest.fixture
def data(make_data):
    return make_data(figures={"cost": COSTS, "battle_won": WON})


def totals(data):
    return {name: values.tolist() for name, values in data.episode_figures.items()}


@pytest.mark.parametrize("rule", ["sum", "last", "mean", "max", "min"])
@settings(max_examples=25, deadline=None, derandomize=True)
@given(st.lists(st.lists(st.none() | st.integers(-9, 9), min_size=1, max_size=4), min_size=1))
def test_an_episodes_rows_add_up_to_its_rule(rule, episodes):
    plain = {"sum": sum, "last": lambda own: own[-1], "mean": np.mean, "max": max, "min": min}
    reported = [[value for value in episode if value is not None] for episode in episodes]
    lengths = np.array([*map(len, episodes)])
    values = np.array([[value] for episode in episodes for value in episode], float)
    expected = [plain[rule](own) if own else 0 for own in reported]
    assert team_totals(as_rows(values, lengths, rule), lengths) == pytest.approx(expected)


def test_figures_are_kept_for_each_step_and_agent(data, make_data, tmp_path):
    data.save(tmp_path / "saved")
    for own in (data, mo.load_dataset(tmp_path / "saved")):
        assert totals(own) == {"cost": TOTALS, "won": [0, 1, 1]}
        assert own[2].figures["cost"].tolist() == COSTS[4:].tolist()
        assert own.fingerprint == make_data().fingerprint
        assert own.identity == data.identity != make_data().identity


def test_an_edited_figure_is_noticed(data, tmp_path):
    data.save(tmp_path / "saved")
    np.save(tmp_path / "saved/figures.npy", 2 * np.load(tmp_path / "saved/figures.npy"))
    with pytest.raises(mo.InputError, match="edited or is damaged"):
        mo.load_dataset(tmp_path / "saved")


def test_a_subset_keeps_its_episodes_figures(data):
    best = mo.load_dataset(data, subset={"best": 1 / 3})
    assert totals(best)["cost"] == [TOTALS[data.returns.argmax()]]


def test_merging_matches_agents_by_name_and_keeps_what_all_parts_have(data, make_data):
    other = make_data(seed=1, agents=("blue", "red"), figures={"cost": COSTS})
    merged = mo.load_dataset([data, other])
    assert totals(merged) == {"cost": TOTALS * 2} and "left out: won" in said(merged)
    assert merged[3].figures["cost"].tolist() == COSTS[:3, ::-1].tolist()


def test_inspect_and_convert_show_the_figures(data, tmp_path, cli):
    data.save(tmp_path / "saved")
    summary = json.loads(cli("inspect", tmp_path / "saved", "--json")[1])
    assert (summary["win_rate"], summary["figures"]) == (pytest.approx(2 / 3), {"cost": 20})
    cost = summary["figure_distributions"]["cost"]
    assert (cost["max"], cost["by_agent"]["red"]) == (46, pytest.approx(56 / 3))
    text = cli("inspect", tmp_path / "saved")[1]
    assert "win_rate" in text and "cost  20 (std" in text


@pytest.mark.parametrize(
    ("figures", "message"),
    [
        (["cost"], "arrays by name"),
        ({"cost": np.ones(7)}, "'figures.cost' should have one value for each of 8 steps"),
        ({"cost": np.ones((8, 3))}, r"'figures.cost' has shape \(8, 3\)"),
        ({"cost": ["high"] * 8}, "'figures.cost' should be rows of numbers"),
        ({"cost": np.full(8, 1e38)}, "figure 'cost' holds 1e.38 at episode 0"),
    ],
)
def test_bad_arrays_are_refused(figures, message, make_data):
    with pytest.raises(mo.InputError, match=message):
        make_data(figures=figures)


def test_a_mapping_names_the_arrays_of_an_npz_file(d4rl, tmp_path):
    np.savez(tmp_path / "log.npz", **d4rl, heat=np.arange(10))
    ends = {"terminated": "terminals", "truncated": "timeouts"}
    mapping = {"action_space": {"low": 0, "high": 1}, "figures": {"heat": "max"}} | ends
    assert totals(mo.load_dataset(tmp_path / "log.npz", mapping=mapping)) == {"heat": [2, 6, 9]}


def test_a_tables_figures_may_be_patterns_and_columns_of_other_fields(tmp_path):
    frame = chain(range(3), {"A": "xy"}).assign(Cost_Fuel=2, cost_fines=range(6))
    frame.to_csv(tmp_path / "log.csv", index=False)
    data = load(tmp_path / "log.csv", figures={"cost_*": "sum", "Stock": "min", "profit": "mean"})
    assert totals(data) == {"cost_fines": [7.5], "Cost_Fuel": [6], "Stock": [10.5], "profit": [1]}
    assert data.fingerprint == load(frame).fingerprint and "not used" not in said(data)


def test_neither_a_small_site_nor_a_lost_value_lowers_a_cost():
    frame = chain(sites={"A": "xyz", "B": "xy"}).assign(cost=2.0).drop(index=6)
    frame.loc[12, "cost"] = -999
    data = load(frame, figures="cost", missing=[-999])
    assert totals(data)["cost"] == pytest.approx([6] * 4)
    assert "1 values of 'cost' are missing, and are estimated" in said(data)


def test_a_column_of_rare_events_is_zero_where_it_is_empty():
    frame = chain(sites={"A": "xy"}).assign(fine=np.nan)
    frame.loc[2, "fine"] = 8
    data = load(frame, figures=["fine"])
    assert totals(data) == {"fine": [4, 0]} and "count as 0" in said(data)


def test_a_figure_in_one_agents_rows_is_the_teams():
    frame = chain(sites={"A": "xyz"})
    data = load(frame.assign(power=np.where(frame["store"] == "y", 5, np.nan)), figures="power")
    assert totals(data) == {"power": [15, 15]}


def test_an_outcome_beside_the_final_observation_counts():
    frame = chain(range(3)).assign(won="no")
    frame.loc[frame["day"] == 2, ["order", "profit"]] = np.nan
    frame.loc[(frame["day"] == 2) & (frame["site"] == "B"), "won"] = "yes"
    data = load(frame, figures="Won", episode_steps=None)
    assert (data.lengths.tolist(), totals(data)) == ([2, 2], {"won": [0, 1]})


@pytest.mark.parametrize(
    ("figures", "message"),
    [
        ("costs", "no column 'costs', which the mapping's 'figures' needs"),
        ("store", "'store' holds 'x', which is not a number"),
        ("pair", "'pair' should hold one value in each row"),
        ({"stock": "median"}, "for 'figures': it should be 'sum', 'last'"),
    ],
)
def test_bad_columns_are_refused(figures, message):
    with pytest.raises(mo.InputError, match=message):
        load(chain().assign(pair="[1, 2]"), figures=figures)


@pytest.mark.parametrize("won", [[[0, 1, 0, 0], [0, 0, 0, 1]], [True, False]])
def test_pymarl_wins_by_slot_or_by_episode(won, pymarl, write_hdf5):
    extra = {"battle_won": won, "cost": np.ones((2, 4, 2, 1)), "success": np.ones((3, 7))}
    assert totals(mo.load_dataset(write_hdf5(pymarl | extra))) == {"won": [1, 0], "cost": [2, 3]}


def test_d4rl_costs_and_infos_leave_unfinished_episodes_out_of_the_means(d4rl, write_hdf5):
    extra = {"costs": np.arange(10), "infos/success": np.arange(10) == 4, "infos/won": "text"}
    data = mo.load_dataset(write_hdf5(d4rl | extra))
    assert mo.inspect(data)["figures"] == {"cost": (3 + 18) / 2, "success": 0.5}
