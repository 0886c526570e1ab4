from copy import deepcopy

import numpy as np
import pytest
from gymnasium import spaces
from hypothesis import given, settings
from hypothesis import strategies as st
from toy_tasks import Coins, Sampled, Scheduled, Warehouse, line

import marl_offline as mo
from marl_offline.data.dataset import Ending
from marl_offline.data.values import pack_observations
from marl_offline.rollout.environments.spaces import team_of

quick = settings(max_examples=30, derandomize=True, deadline=None, database=None)
COINS = "pymarl:toy_tasks.Coins"
NESTED = spaces.Dict(
    picture=spaces.Box(0, 255, (9, 8, 3), np.uint8),
    pair=spaces.Tuple([spaces.Discrete(3, start=-1), spaces.MultiBinary(2)]),
    dials=spaces.MultiDiscrete([2, 4]),
)
SPACES = {
    "multi_discrete": (
        [NESTED, NESTED],
        [spaces.MultiDiscrete([[2, 3]], np.int32, start=[[1, -1]]), spaces.Discrete(4, start=2)],
    ),
    "pixels": ([spaces.Box(0, 255, (3, 12, 12), np.uint8)] * 2, [spaces.MultiBinary(3)] * 2),
    "unequal_boxes": (
        [line(2), spaces.Discrete(5)],
        [spaces.Box(0.1, 0.3, (2, 2), np.float64), spaces.Box(-np.inf, 7, (1,))],
    ),
}

stays = st.tuples(
    st.integers(0, 3), st.integers(1, 4), st.sampled_from(["terminated", "truncated"])
)


@quick
@given(st.lists(stays, min_size=1, max_size=4))
def test_agents_that_join_and_leave(drawn):
    schedule, end = {}, 0
    for index, (first, length, flag) in enumerate(drawn):
        first = min(first, end)  # someone is always there
        schedule[f"a{index}"], end = (first, first + length, flag), max(end, first + length)
    first, last, flags = map(np.array, zip(*schedule.values(), strict=True))
    data, times = mo.collect(Scheduled(schedule), episodes=1), np.arange(end + 1)[:, None]
    assert (data.acted() == (first <= times) & (times < last)).all()
    assert (data.agent_returns == last - first).all()
    assert (data.observations[..., 0] == times * data.present).all()
    terminated = flags == "terminated"
    if terminated[last == end].all():
        assert data.endings[0] == Ending.TERMINAL
    else:
        assert data.endings[0] == Ending.TIMEOUT
        assert (data.terminals[:-1] == terminated & (times[1:] >= last)).all()
        assert (data.present[-1] == (last == end) & ~terminated).all()
    assert data.state is None and data.legal is None


@pytest.mark.parametrize("algo", ["bc", "icq"])
@pytest.mark.parametrize("kind", SPACES)
def test_any_spaces_train_and_give_valid_actions(kind, algo, fit, tmp_path):
    env = Sampled(*deepcopy(SPACES[kind]))
    run = fit(mo.collect(env, episodes=4), algo, env=env, out=tmp_path, engine="auto")
    seen, _ = env.reset(seed=0)
    actions, _ = mo.load_policy(run.path).act({str(agent): value for agent, value in seen.items()})
    assert all(env.action_space(agent).contains(actions[str(agent)]) for agent in seen)


def test_multi_discrete_masks_hold_for_each_part(fit):
    masks = [(np.array([0, 1]), np.array([1, 0, 1]))]
    env = Sampled([line()], [spaces.MultiDiscrete([2, 3])], masks)
    data = mo.collect(env, episodes=8)
    assert set(map(tuple, data.actions[data.acted()].tolist())) == {(1, 0), (1, 2)}
    assert fit(data, env=env).result["evaluation"]["mean_length"] == 3


def test_the_image_encoder_learns_where_a_dot_is(fit):
    class Dot(Sampled):
        def _seen(self):
            self.side, picture = (
                int(self.observations[0].np_random.integers(2)),
                np.zeros((12, 12, 1)),
            )
            picture[self.observations[0].np_random.integers(12), 1 + 9 * self.side] = 255
            return {0: picture}

        def step(self, actions):
            self.reward = float(actions[0] == self.side)
            seen, rewards, _, truncated, infos = super().step(actions)
            return seen, rewards, {0: True}, truncated, infos

    env = Dot([spaces.Box(0, 255, (12, 12, 1), np.uint8)], [spaces.Discrete(2)])
    data = mo.collect(env, episodes=150)
    assert data.observations.dtype == np.uint8
    options = {"steps": 60, "learning_rate": 3e-3, "eval_episodes": 30, "engine": "auto"}
    run = fit(data.take(data.returns > 0), env=env, **options)
    assert run.result["evaluation"]["mean_return"] > 0.9


@quick
@given(st.integers(0, 2**31))
def test_nested_observations_flatten_as_gymnasium_does(seed):
    NESTED.seed(seed)
    value, team = NESTED.sample(), team_of(Sampled([NESTED], [spaces.Discrete(2)]))
    ordered = spaces.Dict(sorted(NESTED.items()))
    packed, _ = pack_observations(team, {"0": dict(reversed(value.items()))})
    assert (packed[0] == spaces.flatten(ordered, value)).all()


@pytest.mark.parametrize(
    ("value", "message"),
    [(np.zeros((3, 4, 4)), "shape"), (np.zeros(47), "does not fit"), (np.full(48, np.nan), "NaN")],
)
def test_bad_observations_name_the_agent(value, message):
    team = team_of(Sampled([spaces.Box(0, 1, (4, 4, 3))], [spaces.Discrete(2)]))
    with pytest.raises(mo.InputError, match=f"of 0 .*{message}"):
        pack_observations(team, {"0": value})


@pytest.mark.parametrize(
    ("env", "message"),
    [
        (Sampled([spaces.Text(3)], [line()]), "Observations of the kind Text"),
        (Sampled([line()], [spaces.Dict(a=line())]), "Actions of the kind Dict"),
        (Sampled([line()], [spaces.Box(0, 5, (1,), int)]), "Use MultiDiscrete"),
        (Sampled([line()] * 2, [line(), spaces.Discrete(2)]), "cannot mix"),
        (Sampled([line()], [line()], reward=np.nan), "reward of NaN or infinity in episode 0"),
        (3, "int is not a PettingZoo"),
        ("spraed", "Did you mean 'spread'"),
        ("gym:Hopper-v5", "kind of environment 'gym'"),
        ("gymnasium:Nothing-v0", "gymnasium:MODULE:ID"),
        ("pettingzoo:no_such_module", "no module 'no_such_module'"),
        ("pettingzoo:json", "neither parallel_env"),
        ("pettingzoo:", "Cannot load"),
        ("pymarl:toy_tasks.Missing", "has no attribute"),
        ("pymarl:toy_tasks", "package.module.Class"),
    ],
)
def test_unusable_environments_are_refused(env, message):
    with pytest.raises(mo.InputError, match=message):
        mo.collect(env, episodes=1)


@pytest.mark.parametrize(("length", "ending"), [(2, Ending.TERMINAL), (3, Ending.TIMEOUT)])
def test_tuple_team_tells_its_limit_from_an_end(length, ending):
    data = mo.collect(Warehouse(length), episodes=1)
    assert data.endings[0] == ending
    assert data.agent_returns.tolist() == [[length, 3 * length]]


def test_pymarl_endings_masks_state_and_win_rate(fit):
    data = mo.collect(COINS, episodes=40)
    won = data.returns == 1
    assert (won & (data.lengths == 4)).any() and not won.all()
    assert (data.endings == np.where(won, Ending.TERMINAL, Ending.TIMEOUT)).all()
    assert (data.state[data.final_rows, 0] == data.lengths).all()
    assert (data.legal == Coins().get_avail_actions()).all()
    assert len(np.unique(data.observations[data.first_rows, 0, 2])) == 40  # own generators differ
    result = fit(data, "icq", env=COINS, eval_episodes=40).result["evaluation"]
    assert 0 < result["win_rate"] == result["mean_return"] < 1
    assert mo.collect(COINS, episodes=1, store_state=False).state is None
    with pytest.raises(mo.InputError, match="seed of its own"):
        mo.collect(COINS, env_args={"seed": 1})


def test_pymarl_with_continuous_actions(fit):
    task = {"env": "pymarl:toy_tasks.Limbs", "env_args": {"env_args": {"episode_limit": 5}}}
    data = mo.collect(**task, episodes=8)
    assert data.team.action_bounds()[1].tolist() == [[0.5, 0.5], [1, 0]]
    assert data.legal is None and (data.endings == Ending.TIMEOUT).all()
    np.testing.assert_allclose(data.rewards[:, 1], data.actions.sum((1, 2)), atol=1e-6)
    assert data.fingerprint == mo.collect(**task, episodes=8).fingerprint
    assert mo.evaluate(fit(data).policy, **task, episodes=2)["mean_length"] == 5


@pytest.mark.parametrize(
    ("name", "arguments"),
    [("Capabilities", {"capability_config": {"start_positions": {}}}), ("NeedsSeed", {})],
)
def test_pymarl_is_seeded_through_its_keywords(name, arguments):
    task, given = {"env": f"pymarl:toy_tasks.{name}", "env_args": arguments}, repr(arguments)
    data, again, other = (mo.collect(**task, episodes=8, seed=seed) for seed in (0, 0, 1))
    assert data.fingerprint == again.fingerprint
    own_draws = [run.observations[run.first_rows, 0, 2] for run in (data, other)]
    assert len(np.unique(own_draws)) == 16
    assert repr(arguments) == repr(data.origin["env_args"]) == given


def test_pymarl_keywords_need_not_lead_to_a_seed():
    assert mo.collect("pymarl:toy_tasks.Seedless", episodes=5).episodes == 5
    with pytest.raises(mo.InputError, match="colour"):
        mo.collect("pymarl:toy_tasks.Seedless", env_args={"colour": "red"})
