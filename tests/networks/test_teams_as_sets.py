"""Entity attention, pooling, and policies for teams of any size."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from toys import learner_for, whole

import marl_offline as mo

pytestmark = pytest.mark.filterwarnings("ignore::marl_offline.errors.DataWarning")
SPREAD = [{"width": 4}, *({"width": 2, "count": n} for n in ("agents", "teammates", "teammates"))]
AS_SETS = {"backbone": "entities", "agent_ids": False}


def spread(agents, episodes=4):
    return mo.collect("spread", "medium", episodes=episodes, env_args={"N": agents})


@pytest.fixture(scope="module")
def mixed():
    return mo.load_dataset([spread(3), spread(4)], entities=SPREAD)


def test_merged_sizes_keep_their_returns_and_entities(mixed):
    small = spread(3)
    np.testing.assert_allclose(mixed.returns, [*small.returns, *spread(4).returns], rtol=1e-5)
    row = mixed.observations[3, 1]
    np.testing.assert_array_equal(row[np.r_[:10, 12:16, 18:22]], small.observations[3, 1])
    assert not row[np.r_[10:12, 16:18]].any() and mixed.present[3].tolist() == [1, 1, 1, 0]


def test_sizes_that_cannot_be_merged_or_declared_are_refused():
    with pytest.raises(mo.InputError, match="declare their 'entities'"):
        mo.load_dataset([spread(3), spread(4)])
    with pytest.raises(mo.InputError, match=r"take 5 columns, and 5 more .* has 18"):
        mo.load_dataset(spread(3), entities=[{"width": 5, "count": "agents"}])
    with pytest.raises(mo.InputError, match="needs 'entities'"):
        mo.train(data=spread(3), backbone="entities")


def test_a_padded_team_gets_the_features_of_the_real_one(mixed):
    policy, small = learner_for("bc", mixed, **AS_SETS).policy(), spread(3)
    outputs = []
    for own, data in ((policy, mixed), (policy.resized(small.team.names), small)):
        seen, present = (torch.tensor(part[:9]) for part in (data.observations, data.present))
        steps = own._steps(
            own.scaling.observe(seen), torch.ones(9, len(data.team), 5) > 0, present, {}
        )
        outputs.append(own.actor(steps).probs[..., :3])
    torch.testing.assert_close(*outputs)


def test_the_order_of_entities_and_of_teammates_changes_no_value(mixed):
    icq = learner_for("icq", mixed, critic="state", **AS_SETS).algorithm
    steps, order = whole(icq).now, [2, 0, 3, 1]
    columns = np.r_[:4, 8:12, 4:8, 14:18, 12:14, 18:24]
    by_agent = {k: getattr(steps, k)[:, :, order] for k in ("actions", "present", "acted", "legal")}
    reseated = replace(steps, observations=steps.observations[:, :, order], **by_agent)
    torch.testing.assert_close(icq.team_value(reseated), icq.team_value(steps))
    shuffled = replace(steps, observations=steps.observations[..., columns])
    torch.testing.assert_close(icq.critic(shuffled).logged, icq.critic(steps).logged)
    nudged = replace(steps, observations=steps.observations + torch.tensor([0, 1.0, 0, 0])[:, None])
    assert not torch.allclose(*(icq.critic(own).logged[..., 0] for own in (nudged, steps)))


def nearest(seed, counts):
    """Agents see some places on a line, and the right action is the side of the nearest."""
    rng, parts = np.random.default_rng(seed), []
    for count in counts:
        seen = rng.normal(size=(1500, count, count))
        sides = np.take_along_axis(seen, np.abs(seen).argmin(-1)[..., None], -1) > 0
        parts.append(
            mo.from_arrays(
                seen, sides * 1, agents=count, time_limit=10, action_space={"discrete": 2}
            )
        )
    return parts


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.long
def test_what_is_learned_with_2_and_3_entities_holds_for_5(seed):
    entities = [{"width": 1, "count": "agents"}]
    data, (larger,) = nearest(seed, [2, 3]), nearest(9, [5])
    policy = mo.train(
        algo="bc", data=data, entities=entities, steps=1500, seed=seed, **AS_SETS
    ).policy
    rows = np.flatnonzero(larger.is_step)[:60]
    chosen = [
        policy.act(dict(zip("abcde", larger.observations[row], strict=True)))[0] for row in rows
    ]
    assert (
        np.array([[*own.values()] for own in chosen]) == larger.actions[rows, :, 0]
    ).mean() > 0.9


def test_a_run_plays_is_estimated_and_exported_at_another_size(mixed, tmp_path):
    six = {"env": "spread", "env_args": {"N": 6}}
    run = mo.train(data=mixed, **six, **AS_SETS, steps=2, eval_episodes=2, out=tmp_path / "run")
    assert len(run.result["evaluation"]["agent_returns"]) == 6
    logs, policy = spread(6, episodes=10), mo.load_policy(run.path)
    (row,) = mo.estimate(policy, logs, steps=4, model={"steps": 2, "play": 100})
    assert np.isfinite(row["value"])
    program = torch.export.load(mo.export(policy, tmp_path / "six.pt2", agents=6)["out"]).module()
    (actions,) = program(torch.tensor(logs.observations[:8]), torch.ones(8, 6, 5) > 0)
    for seen, exported in zip(logs.observations, actions.tolist(), strict=False):
        assert list(policy.act(dict(zip("uvwxyz", seen, strict=True)))[0].values()) == exported


def crowd(agents):
    rng = np.random.default_rng(0)
    seen, actions = rng.normal(size=(40, agents, 3)), rng.uniform(-1, 1, (40, agents, 2))
    space = {"low": -1, "high": 1}
    return mo.from_arrays(seen, actions, seen[..., 0], time_limit=10, action_space=space)


def test_strangers_keep_their_own_memories_as_they_come_and_go():
    policy = learner_for("bc", crowd(2), agent_ids=False, recurrent=True).policy()
    seen, alone, together = np.random.default_rng(0).normal(size=(4, 3, 3)), None, None
    for step, names in enumerate(["x", "zyx", "xw", "x"]):
        expected, alone = policy.act({"agent_1": seen[step, 0]}, alone)
        others = dict.fromkeys(names, seen[step, 1])
        actions, together = policy.act(others | {"x": seen[step, 0]}, together)
        np.testing.assert_allclose(actions["x"], expected["agent_1"], atol=1e-5)


def test_a_policy_with_ids_refuses_strangers():
    policy = learner_for("bc", crowd(2)).policy()
    with pytest.raises(mo.InputError, match="Unknown agent 'x'"):
        policy.act({"x": [0, 0, 0]})
    with pytest.raises(mo.InputError, match="agent_ids=false"):
        policy.resized(["x"])


@pytest.mark.parametrize(
    ("algo", "options"), [("icq", {}), ("maddpg_cql", {}), ("iql", {"critic": "state"})]
)
@pytest.mark.long
def test_the_work_for_each_agent_does_not_grow_with_the_team(algo, options):
    def multiplications(agents):
        learner = mo.Learner.create(algo, crowd(agents), **options)
        with torch.profiler.profile(with_flops=True) as profile:
            learner.update(learner.sampler.draw())
        return sum(event.flops for event in profile.key_averages()) / agents

    assert multiplications(300) < 1.01 * multiplications(100)
