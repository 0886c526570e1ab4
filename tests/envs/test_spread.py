import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from marl_offline_envs.spread import DIAMETER, Spread, parallel_env
from pettingzoo.test import parallel_api_test, parallel_seed_test

import marl_offline as mo

mpe = pytest.importorskip("mpe2.simple_spread_v4")


def mpe_twin(task, copy, arguments):
    """An mpe2 task whose entities stand where those of one batched copy do."""
    twin = mpe.parallel_env(**arguments)
    twin.reset(seed=0)
    world = twin.unwrapped.world
    for entities, places in ((world.agents, task.position), (world.landmarks, task.landmark)):
        for entity, place in zip(entities, places[:, :, copy].T, strict=True):
            entity.state.p_pos = place.copy()
    return twin


def crowding_actions(task, observations, rng):
    """Mostly towards the centre, so that agents run into each other."""
    inward = -observations[..., 2:4] + rng.normal(0, 0.1, (*observations.shape[:2], 2))
    pushes = np.stack(
        [0 * inward[..., 0], *(s * inward[..., i] for i in (0, 1) for s in (-1, 1))], -1
    )
    return pushes.clip(0, 1).astype(np.float32) if task.continuous else pushes.argmax(-1)[..., None]


@pytest.mark.parametrize("continuous", [False, True])
@pytest.mark.parametrize(("agents", "local_ratio"), [(1, 0.5), (2, 0.0), (3, 0.5), (6, 0.8)])
def test_every_step_equals_mpe2(agents, local_ratio, continuous):
    arguments = {"N": agents, "local_ratio": local_ratio, "continuous_actions": continuous}
    task, rng, collisions = Spread(**arguments), np.random.default_rng(agents), 0
    frame = task.reset([5, 6])
    twins = [mpe_twin(task, copy, arguments) for copy in range(2)]
    while twins[0].agents:
        actions = crowding_actions(task, frame["observations"], rng)
        frame = task.step(actions)
        collisions += (task.gaps < DIAMETER).sum()
        for copy, twin in enumerate(twins):
            own = actions[copy] if continuous else actions[copy, :, 0]
            seen, rewards, terminated, truncated, _ = twin.step(
                dict(zip(twin.agents, own, strict=True))
            )
            np.testing.assert_allclose(frame["observations"][copy], [*seen.values()], atol=1e-4)
            np.testing.assert_allclose(frame["rewards"][copy], [*rewards.values()], atol=1e-4)
            assert set(truncated.values()) == {frame["truncated"][copy]}
            assert not any(terminated.values())
    assert task.cycle == 25
    assert collisions > 0 or agents == 1


@settings(max_examples=10, derandomize=True, deadline=None, database=None)
@given(seed=st.integers(0, 2**31), agents=st.integers(1, 4), continuous=st.booleans())
def test_face_has_the_spaces_start_and_state_of_mpe2(seed, agents, continuous):
    ours, theirs = (
        make(N=agents, continuous_actions=continuous) for make in (parallel_env, mpe.parallel_env)
    )
    np.testing.assert_equal(ours.reset(seed=seed), theirs.reset(seed=seed))
    np.testing.assert_equal(ours.state(), theirs.state())
    for agent in theirs.possible_agents:
        assert ours.action_space(agent) == theirs.action_space(agent)
        assert ours.observation_space(agent) == theirs.observation_space(agent)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("continuous", [False, True])
def test_face_passes_pettingzoo_checks(continuous, capsys):
    parallel_api_test(parallel_env(continuous_actions=continuous), num_cycles=60)
    parallel_seed_test(lambda: parallel_env(continuous_actions=continuous))
    assert "Passed Parallel API test" in capsys.readouterr().out


def test_face_refuses_an_unknown_action():
    env = parallel_env(N=1)
    env.reset(seed=0)
    with pytest.raises(ValueError, match="not in Discrete"):
        env.step({"agent_0": -1})


@pytest.mark.parametrize(
    ("behaviour", "expected"), [("random", -26.3), ("medium", -17.0), ("expert", -8.8)]
)
def test_scripted_returns(behaviour, expected):
    data = mo.collect("spread", behaviour, episodes=3000)
    assert data.mean_return == pytest.approx(expected, abs=0.5)


@pytest.mark.parametrize("agents", [2, 4, 5])
def test_the_expert_covers_every_landmark(agents):
    arguments = {"N": agents, "local_ratio": 0}
    data = mo.collect("spread", "noise_free_expert", episodes=50, env_args=arguments)
    assert -data.rewards[data.final_rows - 1].mean() / agents < 0.15


def test_omar_variant_has_the_published_random_return():
    data = mo.collect("spread", "random", episodes=10_000, env_args={"variant": "omar"})
    assert data.mean_return == pytest.approx(159.8, abs=2)  # 3 standard errors
    assert data.actions.shape[1:] == (3, 2) and data.actions.min() < -0.99


def test_omar_variant_moves_at_once_and_pays_for_closeness():
    task = Spread(N=2, variant="omar")
    task.reset([0])
    task.position[..., 0] = [[0, 0.35], [0, 0]]
    task.landmark[..., 0] = [[0.05, 0.3], [0.05, 0.5]]
    task._observe()
    frame = task.step(np.array([[[1, 0], [-1, 0]]]))
    np.testing.assert_allclose(
        frame["observations"][0, :, :4], [[0.5, 0, 0.05, 0], [-0.5, 0, 0.3, 0]]
    )
    np.testing.assert_allclose(frame["rewards"], [[10 + 1 / 0.5 - 5] * 2])


@pytest.mark.parametrize(("agents", "reach"), [(3, 1), (4, 2)])
def test_omar_variant_gives_larger_teams_more_room(agents, reach):
    places = Spread(N=agents, variant="omar").reset(range(500))["observations"][..., 2:4]
    assert abs(places).max() == pytest.approx(reach, abs=0.02)


@pytest.mark.parametrize("arguments", [{"continuous_actions": True}, {"variant": "omar"}])
def test_continuous_scripts_rank_by_quality(arguments):
    random, medium, expert = (
        mo.collect("spread", name, episodes=300, env_args=arguments).mean_return
        for name in ("random", "medium", "expert")
    )
    assert random + 4 < medium < expert - 4


@pytest.mark.parametrize(
    "arguments",
    [
        {"N": 0},
        {"local_ratio": 2},
        {"continuous_actions": "no"},
        {"agents": 3},
        {"variant": "v2"},
        {"local_ratio": 0.5, "variant": "omar"},
        {"continuous_actions": False, "variant": "omar"},
    ],
)
def test_bad_arguments_are_named(arguments):
    with pytest.raises(mo.InputError, match=f"}}: .*{next(iter(arguments))}"):
        mo.collect("spread", env_args=arguments)
