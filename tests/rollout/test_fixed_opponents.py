import numpy as np
import pytest
from gymnasium import spaces
from hypothesis import given, settings
from hypothesis import strategies as st
from toy_tasks import Sampled, Scheduled, line

import marl_offline as mo
from marl_offline.data.dataset import Ending
from marl_offline.data.transforms.team_data import team_data


class Shared(Scheduled):
    """Everyone is paid for every step until they leave, even before they arrive."""

    def step(self, actions):
        seen, _, *rest = super().step(actions)
        return seen, {a: 1.0 for a, stay in self.schedule.items() if self.t <= stay[1]}, *rest


@settings(max_examples=25, derandomize=True, deadline=None, database=None)
@given(st.integers(0, 3), st.integers(1, 2), st.integers(0, 2), st.booleans())
def test_a_side_equals_its_part_of_a_whole_log(first, length, gap, dies):
    second = first + length + gap
    schedule = {
        "host": (0, 8, "truncated"),
        "guest_0": (first, first + length, "terminated"),
        "guest_1": (second, 8 - dies, "terminated" if dies else "truncated"),
    }
    if second == 7 and dies:
        schedule["guest_1"] = (6, 7, "terminated")
    played = mo.collect(Shared(schedule), episodes=2, team="guest", others="random")
    cut = team_data(mo.collect(Shared(schedule), episodes=2), ["guest"], None)
    assert played.team == cut.team and played.present[played.is_step].any(1).all()
    assert (played.endings == (Ending.TERMINAL if dies else Ending.TIMEOUT)).all()
    assert (played.agent_returns == [first + length, 8 - dies]).all()
    for name in ("observations", "rewards", "terminals", "lengths", "endings"):
        steps = played.is_step if name == "observations" else slice(None)
        np.testing.assert_array_equal(getattr(played, name)[steps], getattr(cut, name)[steps])


def test_an_episode_may_end_before_the_team_moves():
    env = Scheduled({"host": (0, 2, "terminated"), "guest": (5, 6, "terminated")})
    data = mo.collect(env, episodes=2, team="guest", others="random")
    assert data.lengths.tolist() == [1, 1] and not data.present.any()


def test_a_team_that_never_gets_a_turn_is_reported():
    env = Scheduled({"host": (0, 99, "terminated"), "guest": (50, 60, "terminated")})
    with pytest.raises(mo.InputError, match="no turn within max_episode_steps=9"):
        mo.collect(env, team="guest", others="random", max_episode_steps=9)


@pytest.mark.parametrize("team", ["0", "1"])
def test_the_sides_may_differ_in_their_kind_of_action(team, fit):
    env = Sampled([line(2), line(4)], [spaces.Box(2, 3, (2,)), spaces.MultiDiscrete([3, 2, 4])])
    side = {"env": env, "team": team, "others": "random"}
    run = fit(mo.collect(episodes=2, **side), **side)
    assert list(run.result["evaluation"]["agent_returns"]) == [team]


def test_scripts_play_either_side():
    def play(behaviour, others):
        return mo.collect("spread", behaviour, episodes=200, team="agent_1", others=others)

    returns = [
        play(*pair).mean_return for pair in (["random"] * 2, ["random", "expert"], ["expert"] * 2)
    ]
    assert returns[0] < returns[1] - 2 < returns[2] - 4


@pytest.mark.parametrize("recurrent", [False, True])
def test_a_whole_team_policy_plays_both_sides_as_it_plays_alone(recurrent, fit, tmp_path):
    run = fit(mo.collect("spread", episodes=4), recurrent=recurrent, out=tmp_path)
    alone = mo.evaluate(run.path, episodes=4)["agent_returns"]
    side = mo.evaluate(run.path, episodes=4, team="agent_2,agent_0", others=run.path)
    assert side["agent_returns"] == pytest.approx({k: alone[k] for k in ("agent_0", "agent_2")})


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"team": "agent_0"}, "Say how agent_1, agent_2 should act"),
        ({"others": "random"}, "needs a 'team'"),
        ({"team": "agnt_0", "others": "random"}, "Did you mean 'agent_0'"),
        ({"team": "agent_0", "others": "exprt"}, "Did you mean 'expert'"),
        ({"team": []}, "team"),
    ],
)
def test_bad_sides_are_refused(options, message):
    with pytest.raises(mo.InputError, match=message):
        mo.collect("spread", **options)


def test_a_subset_ranks_by_the_return_of_the_trained_team():
    data = mo.collect("pettingzoo:pettingzoo.classic.tictactoe_v3", episodes=30)
    settings = {"algo": "bc", "steps": 1, "team": "player_2", "subset": {"min_return": 1}}
    assert mo.train(data=data, **settings).result["data_return"] == 1
