"""DAgger, and rewards recovered by inverse soft Q-learning."""

import json

import numpy as np
import pytest
import torch
from gymnasium import spaces
from online_tasks import Drift, Ragged, to_the_middle
from toys import LARGE, MU, awkward, bandit, continuous_bandit, episodes_of, trained, whole

import marl_offline as mo
from marl_offline.data.spaces import Discrete
from marl_offline.data.values import unpack_observation
from marl_offline.rollout.environments.spaces import observation_space
from marl_offline.rollout.experience import read_parts

SMALL = {"hidden": [16], "steps": 200, "batch_size": 64, "learning_rate": 0.02, "env": Drift}
BRIEF = SMALL | {"steps": 3, "eval_episodes": 2, "env_steps_per_update": 50}


@pytest.mark.parametrize("seed", range(2))
def test_dagger_beats_cloning_from_few_demonstrations(seed):
    few = mo.collect(Drift, to_the_middle, episodes=1, seed=seed)
    cloned = mo.train(algo="bc", data=few, seed=seed, **SMALL)
    asked = mo.dagger(expert=to_the_middle, data=few, seed=seed, env_steps_per_update=5, **SMALL)
    ours, theirs = (run.result["evaluation"]["mean_return"] for run in (asked, cloned))
    expert = mo.collect(Drift, to_the_middle, episodes=320).mean_return
    assert ours > 0.95 * expert > theirs + 2


def test_the_learner_plays_and_the_expert_only_labels(tmp_path):
    mo.dagger(expert=to_the_middle, **BRIEF | {"learning_rate": 1e-9}, out=tmp_path)
    for rows, expert_plays in zip(read_parts(tmp_path, 2), (True, False), strict=True):
        cells = rows["observations"].argmax(-1).reshape(-1, 31)
        moves = rows["actions"].reshape(-1, 31)[:, :30] - 1
        np.testing.assert_array_equal(moves, np.sign(Drift.CELLS // 2 - cells[:, :30]))
        assert (np.mean(np.diff(cells) == moves) > 0.85) == expert_plays


def test_any_policy_or_function_can_be_the_expert(cli, tmp_path):
    def last_legal(observations, legal):
        return {name: np.flatnonzero(legal[name])[-1] for name in observations}

    data = mo.collect(Ragged, last_legal, episodes=3, env_args={"kind": "discrete"})
    assert set(map(tuple, data.actions[data.acted().all(1), :, 0])) == {(3, 2)}

    words = ("dagger", "env=spread", "steps=2", "hidden=[8]", "eval_episodes=2", "--json")
    for index, expert in enumerate(("expert", tmp_path / "0", "online_tasks:stand_still")):
        code, out, error = cli(*words, f"expert={expert}", f"out={tmp_path / str(index)}")
        assert (code, error) == (0, "")
        assert json.loads(out)["env_steps"] > 100
    assert "the expert differs" in cli(*words, "expert=medium", f"out={tmp_path}/0")[2]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"expert": None}, "'expert' is required"),
        ({"expert": "math:nothing"}, "Cannot load the expert"),
        ({"expert": lambda: {}}, "should take"),
        ({"expert": lambda seen, rng: {}}, "should take"),
        ({"expert": "math:log"}, "should take"),
        ({"expert": lambda seen: 1}, "should return a dict"),
        ({"expert": lambda seen: {"walker": 2}}, "action 2 of walker lies outside"),
        ({"algo": "iql"}, "dagger trains bc"),
        ({"last_action": True}, "cannot use last_action"),
        ({"top": 0.5}, "cannot learn online"),
    ],
)
def test_a_bad_expert_or_setting_is_refused(change, message):
    with pytest.raises(mo.InputError, match=message):
        mo.dagger(**BRIEF | {"expert": to_the_middle} | change)


@pytest.mark.parametrize("seed", range(3))
def test_a_function_sees_observations_as_the_environment_gave_them(seed):
    inner = spaces.Tuple([spaces.Discrete(4, start=2), spaces.Box(0, 255, (2, 2, 3), np.uint8)])
    given = spaces.Dict(a=inner, b=spaces.MultiDiscrete([[2, 3], [4, 5]]), seed=seed)
    value, space = given.sample(), observation_space(given)
    padded = np.pad(space.flatten([value])[0], (0, 2))
    np.testing.assert_equal(unpack_observation(space, padded), dict(value))


SIDE, GOAL, PITS, DISCOUNT = 4, 15, (5, 6, 10), 0.9
MOVES = np.array([[-1, 0], [1, 0], [0, -1], [0, 1]])
CELLS = np.stack(np.divmod(np.arange(SIDE**2), SIDE), 1)
NEXT = (CELLS[:, None] + MOVES).clip(0, SIDE - 1) @ [SIDE, 1]


def optimal_moves(rewards):
    """`[cell, move]`: the moves that are best for `[cell, move]` rewards, by value iteration."""
    q = np.zeros_like(rewards)
    for _ in range(300):
        q = rewards + DISCOUNT * (NEXT != GOAL) * q.max(1)[NEXT]
    return q > q.max(1, keepdims=True) - 1e-9


def grid_log(steps):
    """From `(cell, move)` lists, one for each episode. It holds no rewards."""
    cells, moves = np.concatenate(steps).T
    return mo.from_arrays(
        np.eye(SIDE**2)[cells],
        moves,
        next_observations=np.eye(SIDE**2)[NEXT[cells, moves]],
        terminated=NEXT[cells, moves] == GOAL,
        truncated=np.zeros(len(cells)),
        lengths=list(map(len, steps)),
        action_space={"discrete": 4},
    )


def test_the_recovered_reward_makes_the_experts_moves_optimal(cli, tmp_path):
    expert = optimal_moves(np.where(np.isin(NEXT, PITS), -5.0, -1.0)).argmax(1)
    walks = []
    for cell in range(GOAL):
        walks.append([])
        while cell != GOAL:
            walks[-1].append((cell, expert[cell]))
            cell = NEXT[cell, expert[cell]]
    grid_log(walks).save(tmp_path / "shown")
    grid_log([[step] for step in np.ndindex(GOAL, 4)]).save(tmp_path / "all")
    settings = {"discount": DISCOUNT, "hidden": [32], "steps": 300, "learning_rate": 0.01}
    run = mo.train(algo="inverse_soft_q", data=tmp_path / "shown", **settings, out=tmp_path / "run")
    assert cli("recover-rewards", run.path, f"data={tmp_path}/all", f"out={tmp_path}/paid")[0] == 0

    paid = mo.load_dataset(tmp_path / "paid")
    rewards = np.pad(paid.returns.reshape(GOAL, 4), ((0, 1), (0, 0)))
    np.testing.assert_array_equal(
        optimal_moves(rewards)[:GOAL], np.eye(4, dtype=bool)[expert[:GOAL]]
    )
    acts = [run.policy.act({"agent_0": seen})[0]["agent_0"] for seen in np.eye(SIDE**2)[:GOAL]]
    assert acts == expert[:GOAL].tolist()
    assert mo.train(algo="iql", data=mo.recover_rewards(run), steps=1).result["data_return"]


def test_the_loss_and_the_rewards_follow_the_formula():
    steps = [(0, 1, 9.0), (1, 0, 9.0)]
    data = episodes_of([(steps, 2)], Discrete(n=2), 3)
    options = {"discount": 0.8, "temperature": 0.5, "leeway": 0.25, "steps": 3}
    algorithm = trained("inverse_soft_q", data, **options)
    batch = whole(algorithm)
    q = algorithm.critic(batch.now)(torch.arange(2).view(2, 1, 1, 1).expand(2, 3, 1, 1))[
        0, ..., 0, 0
    ]
    value = 0.5 * (q / 0.5).logsumexp(0)
    later = torch.stack([0.8 * value[1], torch.tensor(0.0)])  # the second step is terminal
    rewards = q[[1, 0], [0, 1]] - later
    gain = (rewards - rewards**2 / (4 * 0.25)).mean() - (value[:2] - later).mean()
    assert algorithm.losses(batch)["critic_loss"].item() == pytest.approx(-gain.item(), abs=1e-5)
    assert algorithm.rewards(batch).flatten().tolist() == pytest.approx(
        [*rewards.tolist(), 0], abs=1e-5
    )


def test_on_a_bandit_the_rewards_are_the_log_frequencies():
    options = {"temperature": 1, "leeway": 1e3} | LARGE
    algorithm = trained("inverse_soft_q", bandit([6, 3, 1], [5, 0, 9]), **options)
    rewards = algorithm.rewards(whole(algorithm)).flatten()[[0, 12, 18]]
    assert rewards.softmax(0).numpy() == pytest.approx(MU, abs=0.02)


def test_continuous_rewards_peak_at_the_demonstrated_action():
    shown = np.random.default_rng(0).normal(0.4, 0.15, 300).clip(-1, 1)
    algorithm = trained("inverse_soft_q", continuous_bandit(shown, lambda _: 0), batch_size=128)
    steps, tried = whole(algorithm).now, torch.linspace(-1, 1, 21)
    values = algorithm.critic(steps)(tried.view(-1, 1, 1, 1, 1).expand(-1, *steps.actions.shape))
    assert tried[values[0, :, 0].argmax()].item() == pytest.approx(0.4, abs=0.11)
    assert algorithm.actor(steps).mode[0].item() == pytest.approx(0.4, abs=0.08)


def test_rewards_are_recovered_for_a_team_and_only_from_an_inverse_run(tmp_path):
    data, settings = awkward("continuous"), {"hidden": [8], "steps": 2}
    run = mo.train(algo="inverse_soft_q", data=data, critic="state", out=tmp_path / "a", **settings)
    paid = mo.recover_rewards(run, data)
    assert "no stored successor" in paid.notes[0]
    assert paid.rewards[data.acted()].any() and not paid.rewards[~data.acted()].any()
    assert paid.fingerprint == mo.recover_rewards(run, data).fingerprint
    with pytest.raises(mo.InputError, match="'data' is required"):
        mo.recover_rewards(run)
    with pytest.raises(mo.InputError, match="'observations' holds nan at episode 0"):
        mo.recover_rewards(run, data.changed(observations=data.observations * np.nan))
    with pytest.raises(mo.InputError, match="needs the global state"):
        mo.recover_rewards(run, awkward("continuous", state=False))
    with pytest.raises(mo.InputError, match=r"The data has 1 agents, but the run has 3\.$"):
        mo.recover_rewards(run, bandit([1, 1], [0, 0]))
    with pytest.raises(mo.InputError, match="iql recovers no rewards"):
        mo.recover_rewards(mo.train(algo="iql", data=data, out=tmp_path / "b", **settings), data)
