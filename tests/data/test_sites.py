"""Sites with their own ids, sizes and opening times."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from stores import MONDAY, chain, load, pandas, said

import marl_offline as mo
from marl_offline.data.dataset import Ending

OWN_IDS = {site: [f"{site}{k}" for k in (1, 2, 10)] for site in "ABC"}


def test_ids_that_are_unique_to_a_site_form_a_team_by_position():
    data = load(chain(sites=OWN_IDS))
    assert data.fingerprint == load(chain(sites=dict.fromkeys("ABC", "xyz"))).fingerprint
    aliases = {name: f"agent_{k}" for own in OWN_IDS.values() for k, name in enumerate(own)}
    assert data.origin["aliases"] == aliases
    others = load(chain(sites={"D": "pqr", "E": "stu"}))
    merged = mo.load_dataset([data, others], subset={"episodes": 2})
    assert merged.origin["aliases"] == aliases | others.origin["aliases"]
    assert len(load(chain(sites=OWN_IDS), agents=9).team) == 9


@settings(max_examples=25, derandomize=True, deadline=None)
@given(st.lists(st.tuples(st.integers(1, 4), st.booleans()), min_size=2, max_size=6))
def test_sites_of_any_size_that_share_an_id_give_true_returns(forms):
    sites = {
        f"S{site}": [f"{site}-{k}" for k in range(size)] + ["2-depot"] * shares
        for site, (size, shares) in enumerate(forms)
    }
    data = load(chain(sites=sites))
    assert len(data.team) == max(map(len, sites.values()))
    assert set(data.returns) == {3}


def test_only_agents_of_one_kind_share_a_place():
    frame = chain(sites={"A": ["s1", "s2", "v1"], "B": ["s3", "v2"], "C": ["s4", "v3"]})
    frame.loc[frame["store"].str.contains("v|s4"), "stock"] = np.nan
    data = load(
        frame.query("store != 's4'"), action_spaces={f"v{k}": {"discrete": 5} for k in "123"}
    )
    assert [(a.observation.width, a.action.n) for a in data.team.agents] == [(2, 2), (2, 2), (1, 5)]
    frame = chain(sites=OWN_IDS)
    frame.loc[frame["site"] == "C", "stock"] = np.nan  # a dead sensor
    assert len(load(frame).team) == 3


def test_ids_keep_their_leading_zeros_as_aliases():
    aliases = load(chain(sites={"A": ["01", "02"], "B": ["03", "04"]})).origin["aliases"]
    assert (aliases["04"], aliases["4"]) == ("agent_1", "agent_1")


@pytest.mark.parametrize(
    "slip", ["{}\t", "\u200b{}", "{}\xa0", "\ufeff{}", "a\tb", "a \u200db", "a\xa0b"]
)
@pytest.mark.parametrize("column", ["store", "site"])
def test_a_stray_character_makes_no_new_name(slip, column):
    frame = chain(sites={"a b": ["a b", "c"]})
    clean = load(frame)
    frame.loc[0, column] = slip.format("a b")
    assert load(frame).identity == clean.identity


def test_sites_and_times_follow_the_episodes(tmp_path):
    frame = chain().assign(region=lambda f: f["site"].map({"A": "west", "B": "east"}))
    data = mo.load_dataset([load(frame, site="region"), load(frame)]).take(np.array([1, 2, 7]))
    data.save(tmp_path / "data")
    data = mo.load_dataset(tmp_path / "data")
    assert [data.origin["site_names"][site] for site in data.sites] == ["west", "east", "B"]
    assert ((data.times - MONDAY.timestamp()) / 86400).tolist() == [[3, 5], [0, 2], [3, 5]]


def open_days(weeks, closed):
    return [day for day in range(7 * weeks) if day % 7 not in closed]


@pytest.mark.parametrize("weeks", [2, 9])
@pytest.mark.parametrize("closed", [[6], [5, 6], [2, 6]])
@pytest.mark.parametrize("sites", [{"A": "x"}, None])
def test_closed_weekdays_do_not_cut(weeks, closed, sites):
    data = load(chain(open_days(weeks, closed), sites), episode_steps=14 - 2 * len(closed))
    assert data.mean_return == 14 - 2 * len(closed)
    assert (data.endings == Ending.TIMEOUT).sum() == weeks // 2 * len(sites or "AB")


def test_each_site_has_its_own_closed_day_and_all_have_holidays():
    days = {site: set(open_days(6, [off])) - {16, 17} for site, off in (("A", 6), ("B", 0))}
    data = load([chain(own, {site: "xy"}) for site, own in days.items()], episode_steps=17)
    assert data.returns.tolist() == [17] * 4
    assert "12 pauses are taken as closed times" in said(data)


@pytest.mark.parametrize("minutes", [5, 60])
@pytest.mark.parametrize("form", ["local", "zoned", "unix"])
def test_nights_sundays_and_a_holiday_do_not_cut_but_an_outage_does(minutes, form):
    clock = pandas.date_range("2026-03-09", "2026-04-20", freq=f"{minutes}min", tz="Europe/Rome")
    clock = clock[(clock.hour >= 8) & (clock.hour < 18) & (clock.day_of_week < 6)]
    clock = clock[clock.day_of_year != 96]

    def lengths(times):
        forms = {"local": times.tz_localize(None), "zoned": times, "unix": times.as_unit("ms").asi8}
        frame = chain(np.zeros(len(times)), {"A": "x"}).assign(date=forms[form])
        return load(
            frame, period=60 * minutes * (1000 if form == "unix" else 1), episode_steps=None
        ).lengths.tolist()

    assert lengths(clock) == [len(clock)]
    assert len(lengths(clock[(clock.day_of_year != 77) | (abs(clock.hour - 12) > 1)])) == 2


@pytest.mark.parametrize(
    "outage", ["site == 'A' and 8 <= day <= 9", "8 <= day <= 12", "7 <= day < 28"]
)
def test_an_outage_cuts_unless_it_is_declared_a_closure(outage):
    frame = chain(open_days(6, [6])).query(f"not ({outage})")
    data = load(frame, episode_steps=None)
    assert data.endings[data.sites == 0].tolist() == [Ending.CUT, Ending.CUT]
    assert load(frame, episode_steps=None, longest_closure=22 * 86400).episodes == 2


def test_day_numbers_have_weeks_too():
    frame = chain(open_days(4, [3]))
    assert (
        load(frame.assign(date=frame["day"]), period=1, episode_steps=12).returns.tolist()
        == [12] * 4
    )


@pytest.mark.parametrize("day", [1, 5, 7, 10])
def test_a_step_lost_at_one_site_keeps_its_episodes(day):
    frame = chain(open_days(3, [6]))
    data = load(frame.query(f"site == 'B' or day != {day}"), episode_steps=6)
    assert (data.returns.tolist(), set(data.endings)) == ([6] * 6, {Ending.TIMEOUT})
    assert data.acted().sum() == len(frame) - 2


def test_a_flag_before_a_pause_ends_the_episode():
    frame = chain(open_days(3, [6]), {"A": "x"}).assign(terminated=lambda f: f["day"] % 7 == 5)
    data = load(frame, episode_steps=None)
    assert (data.lengths.tolist(), data.endings.tolist()) == ([6] * 3, [Ending.TERMINAL] * 3)


@pytest.mark.parametrize("slip", ["a", "A.", "\uff21"])
def test_a_misspelt_site_is_the_same_site_unless_its_rows_clash(slip):
    frame = chain()
    frame.loc[[0, 9], "site"] = slip
    assert load(frame).identity == load(chain()).identity
    assert load(chain(sites={"A": "xy", slip: "xy"})).episodes == 4


def test_no_name_means_two_agents():
    data = load(chain(sites={"A": ["agent_0", "agent_2"], "B": ["agent_1", "agent_3"]}))
    assert (data.team.names, data.team.named) == (["place_0", "place_1"], False)


@pytest.mark.parametrize("terminal", [False, True])
def test_the_rest_after_an_outage_has_no_return_and_keeps_its_terminal_step(terminal):
    frame = chain(range(10)).query("site == 'B' or not 3 <= day <= 6")
    frame = frame.query("store == 'x' or day < 9").assign(terminated=lambda f: f["day"] == 9)
    data = load(frame, episode_steps=None, terminated="terminated" if terminal else None)
    assert (data.lengths.tolist(), data.mean_return) == ([3, 3, 10], 10)
    assert data.terminals[data.final_rows - 1].all(1).tolist() == [False, terminal, terminal]


def weekly(**options):
    frame = chain(range(14), **options)
    return frame.assign(week=frame["day"] // 7, run=frame["site"] + (frame["day"] // 7).astype(str))


@pytest.mark.parametrize("blank", [[], [0, 50]])
def test_a_column_called_site_is_found_and_changes_no_array(blank):
    frame, options = weekly(sites=dict.fromkeys("ABCD", "xy")), {"episode": "run"}
    frame.loc[blank, "site"] = None
    data = load(frame, **options)
    assert data.fingerprint == load(frame, site=None, **options).fingerprint
    assert (data.origin["site_names"], data.sites.tolist()) == (
        [*"ABCD"],
        np.arange(4).repeat(6).tolist(),
    )
    train, held = mo.split(data, 0.25, by="site")
    assert (len(set(held.sites)), len(set(train.sites)), held.episodes) == (1, 3, 6)


def test_a_column_called_site_that_varies_in_an_episode_is_not_used():
    frame = weekly(sites=OWN_IDS)
    for site in (frame["site"], frame["day"] % 2, None):
        data = load(frame.assign(site=site), episode="week")
        assert data.fingerprint == load(frame.drop(columns="site"), episode="week").fingerprint
        assert len(data.team) == 9 and "'site' is not used" in said(data)
    parts = [frame.query("week == 0"), frame.query("week == 1").drop(columns="site")]
    assert load(parts, episode="run").steps == 3 * 14


@pytest.mark.parametrize(
    ("sites", "named"),
    [(OWN_IDS, {"site": "site"}), (None, {"site": "site"}), (None, {})],
)
def test_each_site_has_its_own_episodes(sites, named):
    frame = weekly(sites=sites)
    assert load(frame, episode=None, **named).fingerprint == load(frame).fingerprint
    data = load(frame, episode="week", episode_steps=None, **named)
    count = frame["site"].nunique()
    assert (data.returns.tolist(), data.sites.tolist()) == ([7] * 2 * count, [*range(count)] * 2)
    frame.loc[0, "site"] = "a"
    assert load(frame, episode="week", episode_steps=None, **named).fingerprint == data.fingerprint


@settings(max_examples=30, derandomize=True, deadline=None)
@given(st.lists(st.sampled_from(["", "stock", "heat"]), min_size=2, max_size=6))
def test_sensors_that_whole_sites_lack_make_no_new_agents(dead):
    frame = chain(sites={f"S{k}": [f"{k}a", f"{k}b"] for k in range(len(dead))}).assign(heat=20.0)
    for site, column in enumerate(dead):
        frame.loc[frame["site"] == f"S{site}", [column] * bool(column)] = np.nan
    data = load(frame, observations=["stock", "heat", "day"])
    width = 3 - (set(dead) in ({"stock"}, {"heat"}))
    assert [agent.observation.width for agent in data.team.agents] == [width] * 2


def test_a_narrower_agent_beside_wider_ones_keeps_its_own_place():
    frame = chain(sites={"A": ["s1", "v1"], "B": ["s2", "v2"], "C": ["v3"]})
    frame.loc[frame["store"].str.contains("v"), "stock"] = np.nan
    data = load(frame)
    assert [agent.observation.width for agent in data.team.agents] == [2, 1]
    assert data.origin["aliases"]["v3"] == "agent_1"
