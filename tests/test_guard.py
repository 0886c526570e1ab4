"""The guard of a policy: what it flags, and that its actions stay usable."""

from pathlib import Path

import numpy as np
import pytest
import torch
from scipy import stats
from toys import awkward, learner_for

import marl_offline as mo
from marl_offline.data.values import pack_action
from marl_offline.networks.guard import MARGIN, USUAL, Guard

COLUMNS = ["inflow", "outflow", "valve"]


def pumps(rng, count):
    """The outflow follows the inflow, and the valve never moves."""
    inflow = rng.normal(500, 40, (count, 2))
    return np.stack([inflow, inflow + rng.normal(0, 4, inflow.shape), np.full_like(inflow, 3)], -1)


def trained(**options):
    rng, count = np.random.default_rng(0), 6000
    data = mo.from_arrays(
        pumps(rng, count),
        rng.integers(3, size=(count, 2)),
        rng.random((count, 2)),
        truncated=np.arange(count) % 60 == 59,
        agents=["east", "west"],
        action_space={"discrete": 3},
    )
    data = data.changed(origin={"columns": {"east": COLUMNS, "west": COLUMNS}})
    return mo.train(algo="bc", data=data, steps=2, hidden=[8], **options).policy


@pytest.fixture(scope="module")
def policy(tmp_path_factory):
    path = tmp_path_factory.mktemp("guard") / "policy.safetensors"
    trained().save(path)
    return mo.load_policy(path, acting="greedy")


@pytest.mark.parametrize(
    ("west", "reason"),
    [
        ([900, 900, 3], "'inflow' is 900, which is outside the logged range"),
        ([500, 500, 3.1], "'valve' is 3.1, which is outside the logged range"),
        ([450, 550, 3], "its values were not logged together"),
        ([500, np.nan, 3], "'outflow' is nan, which is not finite"),
        ([500, 500, -np.inf], "'valve' is -inf, which is not finite"),
    ],
)
def test_an_alarm_names_the_agent_and_the_column(policy, west, reason):
    seen, legal = {"east": [520, 518, 3], "west": west}, {"west": [0, 0, 1]}
    actions, _, alarms = policy.act(seen, legal=legal, guard=True)
    assert alarms == {"west": reason}
    assert actions == {"east": policy.act({"east": seen["east"]})[0]["east"], "west": 2}


def test_fresh_observations_seldom_raise_one_and_absent_agents_never(policy):
    fresh = torch.tensor(pumps(np.random.default_rng(1), 20_000)).float()
    assert policy.alarms(fresh).float().mean() < 1 - USUAL
    assert policy.act({"east": [500, 500, 3]}, guard=True)[2] == {}


def test_the_distance_has_the_limit_of_the_chi_distribution():
    torch.manual_seed(0)
    guard = Guard.of(torch.randn(100_000, 1, 4), torch.ones(100_000, 1, dtype=torch.bool), True)
    limit = (1 + MARGIN) * stats.chi.ppf(USUAL, 4)
    diagonal = torch.full((1, 1, 4), 0.5)  # of length 1, and within every column's range
    assert [bool(guard(share * limit * diagonal)) for share in (0.95, 1.05)] == [False, True]


def test_a_team_of_any_size_keeps_its_guard():
    policy = trained(agent_ids=False)
    seen = {"a": [500, 500, 3], "b": [450, 550, 3], "c": [510, 508, 3]}
    assert list(policy.act(seen, guard=True)[2]) == ["b"]


@pytest.mark.parametrize("standardise", [True, False])
@pytest.mark.parametrize("kind", ["discrete", "continuous", "multi_discrete"])
def test_no_observation_gives_an_unusable_action(kind, standardise):
    rng, memory = np.random.default_rng(0), None
    policy = learner_for("bc", awkward(kind), recurrent=True, standardise=standardise).policy()
    for _ in range(30):
        wild = [np.nan, np.inf, -np.inf, 3e38, -3e38]
        seen = {a.name: rng.choice(wild, a.observation.width) for a in policy.team.agents}
        actions, memory, alarms = policy.act(seen, memory, guard=True)
        assert alarms.keys() == seen.keys()
        for agent in policy.team.agents:
            pack_action(agent, actions[agent.name])  # refuses one outside its space


def test_a_policy_without_a_guard_says_so():
    policy = mo.load_policy(next((Path(__file__).parent / "fixtures/sweep_v1").glob("cells/*/run")))
    seen = {agent.name: np.zeros(agent.observation.width) for agent in policy.team.agents}
    with pytest.raises(mo.InputError, match="stored without a guard"):
        policy.act(seen, guard=True)


@pytest.mark.parametrize("agent", [None, pytest.param("west", marks=pytest.mark.long)])
def test_an_export_raises_the_same_alarms(policy, agent, tmp_path):
    onnxruntime = pytest.importorskip("onnxruntime")
    about = mo.export(policy, tmp_path / "p.onnx", guard=True, agent=agent)
    rng = np.random.default_rng(2)
    seen = pumps(rng, 400) + rng.choice(
        [0, 30, np.nan, np.inf], (400, 2, 3), p=[0.8, 0.1, 0.05, 0.05]
    )
    seen, legal = seen.astype(np.float32), rng.random((400, 2, 3)) < [0.5, 0.5, 1]
    own = np.s_[:, 1] if agent else np.s_[:]
    feed = {"observations": seen[own], "legal": legal[own]}
    actions, alarms = onnxruntime.InferenceSession(tmp_path / "p.onnx").run(None, feed)
    assert list(about["outputs"]) == ["actions", "alarm"]
    assert (alarms == policy.alarms(torch.from_numpy(seen)).numpy()[own]).all()
    assert 0.2 < alarms.mean() < 0.8
    assert np.take_along_axis(legal[own], actions[..., None], -1).all()


@pytest.mark.parametrize("robust", [True, False])
def test_a_rare_flag_has_its_own_range(robust):
    flags = (np.arange(4000) % 200 == 0)[:, None].astype(float)
    data = mo.from_arrays(
        flags,
        np.zeros(4000, int),
        np.zeros(4000),
        truncated=flags[::-1, 0] > 0,
        action_space={"discrete": 2},
    )
    policy = mo.train(algo="bc", data=data, steps=1, hidden=[8], robust=robust).policy
    assert [bool(policy.act({"agent_0": [x]}, guard=True)[2]) for x in (0, 1.1, 1.3, 1e6)] == [
        False,
        False,
        True,
        True,
    ]
