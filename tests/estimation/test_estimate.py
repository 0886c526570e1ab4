"""`estimate` as users call it."""

import json
import warnings

import numpy as np
import pytest
import torch
from toys import awkward, learner_for

import marl_offline as mo
from marl_offline.data.team import Team
from marl_offline.estimation.choices import choices_of

BRIEF = {
    "steps": 10,
    "hidden": [8],
    "ensemble": 2,
    "model.steps": 2,
    "model.hidden": [8],
    "model.play": 500,
    "batch_size": 32,
    "threads": 1,
}
TINY = {"algo": "bc", "steps": 2, "hidden": [8], "threads": 1}


@pytest.fixture(scope="module")
def logs(tmp_path_factory):
    path = tmp_path_factory.mktemp("estimate") / "logs"
    mo.collect("spread", "medium", episodes=40, out=path)
    return path


def reordered(data, order):
    arrays = data.arrays().items()
    by_agent = {k: v[:, order] for k, v in arrays if k not in ("lengths", "endings", "state")}
    return data.changed(team=Team(agents=tuple(data.team.agents[i] for i in order)), **by_agent)


@pytest.mark.filterwarnings("ignore::marl_offline.errors.DataWarning")
@pytest.mark.parametrize("kind", ["discrete", "continuous", "multi_discrete"])
def test_an_estimate_ignores_its_companions_and_the_global_seed(kind):
    data = awkward(kind, episodes=24)
    options = [{}, {"recurrent": True, "last_action": True}, {"sharing": "independent"}]
    policies = [learner_for("bc", data, seed, **own).policy() for seed, own in enumerate(options)]
    before = torch.get_rng_state()
    together = mo.estimate(policies, data, **BRIEF)
    assert torch.equal(before, torch.get_rng_state())
    torch.rand(1)
    (alone,) = mo.estimate(policies[2], data, **BRIEF)
    for key in ("value", "low", "coverage", "effective_steps"):
        assert alone[key] == pytest.approx(together[2][key], rel=1e-4)
    assert len({row["value"] for row in together}) == 3
    assert alone["method"] == "model"  # although there are masks, and agents come and go
    json.dumps(together, allow_nan=False)


def test_choices_are_the_policys_own_in_any_order_of_agents():
    data = awkward("discrete")
    policy = learner_for("bc", data, recurrent=True, sharing="independent").policy()
    actions = choices_of(policy, reordered(data, [2, 0, 1]), 0)[:, [1, 2, 0], 0]
    for row in np.flatnonzero(data.is_step):
        if row in data.first_rows:
            memory = None
        here = {i: agent for i, agent in enumerate(data.team.agents) if data.present[row, i]}
        seen = {a.name: data.observations[row, i, : a.observation.width] for i, a in here.items()}
        legal = {a.name: data.legal[row, i, : a.action.n] for i, a in here.items()}
        chosen, memory = policy.act(seen, memory, legal)
        assert list(chosen.values()) == actions[row, list(here)].tolist()


def test_the_command_ranks_runs_of_one_side(cli, logs, tmp_path):
    runs = [tmp_path / "a", tmp_path / "rate=1"]
    for seed, run in enumerate(runs):
        mo.train(**TINY, data=logs, team=["agent_1"], subset={"holdout": 0.5}, seed=seed, out=run)
    words = ["estimate", *runs, f"data={logs}", *(f"{k}={v}" for k, v in BRIEF.items())]
    with warnings.catch_warnings(action="error"):
        code, output, _ = cli(*words, "subset.holdout=0.5", "subset.part=holdout", "--json")
    rows = json.loads(output)
    held = mo.split(mo.load_dataset(logs), 0.5)[1]
    assert (code, [row["run"] for row in rows]) == (0, list(map(str, runs)))
    assert rows[0]["data_return"] == pytest.approx(held.agent_returns[:, 1].mean())
    with pytest.warns(mo.DataWarning, match="2 of 2 policies appear to have been trained on"):
        lines = cli(*words)[1].splitlines()
    assert [line[0] for line in lines[1:3]] == ["1", "2"]
    assert "undiscounted team returns over at most 25 steps" in lines[4]
    assert "right after the verb" in cli("estimate", f"runs={runs[0]}", f"data={logs}")[2]


def test_what_cannot_be_estimated_is_explained(logs):
    data = mo.load_dataset(logs)
    policy = mo.train(**TINY, data=data).policy
    pair = mo.collect("spread", "random", episodes=10, env_args={"N": 2})
    for runs, source, message in [
        ([], data, "one or more"),
        ("nowhere", data, "no trained policy"),
        (policy, data.take(np.arange(1)), "needs 2 episodes"),
        (policy, data.changed(has_rewards=False), "estimate needs rewards"),
        (
            policy,
            pair,
            "policy 0 does not fit the data. The policy has 3 agents, but the data has 2",
        ),
    ]:
        with pytest.raises(mo.InputError, match=message):
            mo.estimate(runs, source)


@pytest.mark.filterwarnings("ignore::marl_offline.errors.DataWarning")
@pytest.mark.parametrize("seed", range(2))
@pytest.mark.long
def test_a_long_episode_and_glitched_cells_barely_move_an_estimate(seed):
    # A point drifts by its action and is paid its place, so always pushing earns 0 + 1 + ... + 4.
    rng, lengths = np.random.default_rng(seed), [5] * 400 + [3000]
    pushes = rng.integers(2, size=sum(lengths))
    places = np.concatenate([part.cumsum() - part for part in np.split(pushes, np.cumsum(lengths))])
    seen, rewards = 1.0 * places[:, None].clip(max=4), 1.0 * places.clip(max=4)
    seen[12], rewards[34] = -99_999, -9999
    data = mo.from_arrays(seen, pushes, rewards, lengths=lengths, action_space={"discrete": 2})
    pushing = data.changed(actions=data.actions * 0 + 1)
    policy = mo.train(algo="bc", data=pushing, steps=50, acting="greedy").policy
    (row,) = mo.estimate(policy, data, steps=600, model={"steps": 600}, seed=seed)
    assert (row["horizon"], row["method"]) == (5, "model")
    assert row["value"] == pytest.approx(10, abs=1)
