import gymnasium
import pytest

import marl_offline as mo
from marl_offline.data.dataset import Ending
from marl_offline.rollout.episodes import start_seeds

warehouse = pytest.importorskip("rware.warehouse")
# Shelves next to the goals, so that random robots deliver some.
CRAMPED = {"layout": "xgx\ngxg", "max_steps": 150}


def test_a_log_replays_in_the_package():
    arguments = CRAMPED | {"reward_type": "global"}
    data = mo.collect("rware:tiny-2ag", episodes=2, env_args=arguments, env_copies=1)
    env = gymnasium.make(
        "rware-tiny-2ag-v2", None, True, **CRAMPED, reward_type=warehouse.RewardType.GLOBAL
    )
    assert data.returns.any() and (data.endings == Ending.TIMEOUT).all()
    for first, seed in zip(data.first_rows, start_seeds([0], 2), strict=True):
        assert (data.observations[first] == env.reset(seed=seed)[0]).all()
        for row in range(first, first + 150):
            seen, rewards, *_ = env.step(data.actions[row, :, 0])
            assert (data.observations[row + 1] == seen).all()
            assert (data.rewards[row] == rewards).all()


@pytest.mark.parametrize(
    ("env", "arguments", "length"),
    [
        ("rware:tiny-2ag", {}, 500),
        ("rware:rware-small-4ag-hard-v2", {"max_steps": 3, "observation_type": "image"}, 3),
        ("gymnasium:rware:rware-tiny-2ag-v2", {"max_inactivity_steps": 4}, 4),
    ],
)
def test_every_end_is_a_time_out(env, arguments, length):
    data = mo.collect(env, episodes=1, env_args=arguments)
    assert (data.lengths[0], data.endings[0]) == (length, Ending.TIMEOUT)


def test_a_run_is_scored(fit):
    task = {"env": "rware:tiny-2ag", "env_args": {"max_steps": 5, "msg_bits": 1}, "env_workers": 1}
    data = mo.collect(**task, episodes=3)
    assert data.origin["env_version"] and data.team.action_columns == 2
    assert fit(data, "icq", **task).result["evaluation"]["mean_length"] == 5


@pytest.mark.parametrize(
    ("env", "arguments", "message"),
    [
        ("rware:tiny-2", {}, "Did you mean 'tiny-2ag'"),
        ("rware:tiny-2ag", {"reward_type": "globl"}, "Did you mean 'global'"),
        ("rware:tiny-2ag", {"max_steps": "long"}, "max_steps should be a whole number"),
        ("rware:tiny-2ag", {"robots": 3}, "robots"),
    ],
)
def test_mistakes_are_named(env, arguments, message):
    with pytest.raises(mo.InputError, match=message):
        mo.collect(env, episodes=1, env_args=arguments)
