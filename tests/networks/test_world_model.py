"""The world model against systems whose laws are known."""

from functools import cache

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from toys import learner_for

import marl_offline as mo
from marl_offline.algorithms.parts.imagination import STEPS
from marl_offline.algorithms.parts.model_error import lasting_part
from marl_offline.data.building.rows import build_dataset
from marl_offline.data.dataset import Ending
from marl_offline.data.spaces import Box, Discrete
from marl_offline.data.team import Team
from marl_offline.networks.dynamics.columns import kind_of
from marl_offline.networks.dynamics.heads import ClassHead
from marl_offline.networks.dynamics.report import report
from marl_offline.networks.dynamics.stopping import BestWeights
from marl_offline.networks.dynamics.transitions import Situation

seeded = settings(max_examples=25, deadline=None, derandomize=True, database=None)
EPISODES, LENGTH = 300, 20
NAMES = ("level", "hour", "position", "constant")
SHARED, OWN = 0.4, 0.3  # deviations of the level's noise


def team_of(agents, width):
    return Team.unnamed([(Box(shape=(width,)), Discrete(n=2))] * agents)


@cache
def tanks(agents=2):
    """A noisy level, a clock, and a position whose speed is hidden. Action 1 costs 1."""
    rng, shape = np.random.default_rng(0), (EPISODES, LENGTH + 1, agents)
    seen, actions, speed = np.ones((*shape, 4)), rng.integers(2, size=shape), 0
    seen[..., 1] = np.arange(LENGTH + 1)[:, None] % 4
    for t in range(LENGTH):
        noise = rng.normal(0, SHARED, (EPISODES, 1)) + rng.normal(0, OWN, (EPISODES, agents))
        speed = 0.9 * speed + 0.13 * (2 * actions[:, t] - 1)
        seen[:, t + 1, :, 0] = 0.5 * seen[:, t, :, 0] + actions[:, t] + noise
        seen[:, t + 1, :, 2] = seen[:, t, :, 2] + speed
    team = team_of(agents, 4)
    return build_dataset(
        team,
        lengths=np.full(EPISODES, LENGTH),
        endings=np.full(EPISODES, Ending.TIMEOUT),
        observations=seen.reshape(-1, agents, 4),
        actions=actions.reshape(-1, agents, 1),
        rewards=(seen[..., 0] - actions).reshape(-1, agents),
        figures={"cost": actions.reshape(-1, agents).astype("f")},
        origin={"columns": dict.fromkeys(team.names, NAMES)},
    )


def with_model(data, updates=150, **options):
    """An `mb_icq` whose model has learned, and nothing else."""
    learner = learner_for("mb_icq", data, schedule="constant", batch_size=128, **options)
    for _ in range(updates):
        learner.apply(learner.advance(1), None)
    learner.prepare(2)
    return learner.algorithm.requires_grad_(False)


@pytest.fixture(scope="module")
def fitted():
    return with_model(tanks())


def by_name(model):
    return {column["name"]: column for column in report(model)["columns"]}


def from_one_state(model, level, action):
    rows = torch.arange(len(model.noise))
    start = model.logs.situation(torch.zeros_like(rows))
    start.observations[..., 0] = level
    return model.step(start, torch.full((len(rows), len(model.ids), 1), action), rows)


@pytest.mark.parametrize(
    ("values", "is_change", "classes", "grid"),
    [
        (np.arange(400) % 50, True, [-49, 1], 0),  # a timer
        (np.random.default_rng(0).integers(3, size=400), False, [0, 1, 2], 0),  # a die
        (5 * np.random.default_rng(0).integers(60, size=400), True, None, 5),
        (np.random.default_rng(0).normal(size=400), True, None, 0),
    ],
)
def test_a_column_gets_the_head_that_suits_it(values, is_change, classes, grid):
    values = torch.tensor(values).float()
    kind = kind_of(values[:-1], values[1:])
    found = None if kind.classes is None else kind.classes.tolist()
    assert (kind.is_change, found, kind.grid) == (is_change, classes, grid)
    assert kind_of(values, values) is None


@seeded
@given(st.integers(0, 10_000))
def test_even_quantiles_draw_classes_at_their_chances(seed):
    torch.manual_seed(seed)
    columns = [torch.randn(count).sort().values for count in (1, 2, 5)]
    forecast = ClassHead(columns)(torch.randn(3, 7, 2, 15), None)
    quantiles = ((torch.arange(2000) + 0.5) / 2000)[:, None, None, None].expand(-1, 7, 2, 3)
    draws = torch.stack([forecast.sample(own) for own in quantiles[5::10]])
    torch.testing.assert_close(draws.mean(0), forecast.mean(), atol=0.03, rtol=0)


def test_imagined_steps_have_the_true_mean_and_the_noise_that_agents_share(fitted):
    outcome = from_one_state(fitted.model, 1.0, 1)
    level, hour = outcome.situation.observations[..., :2].unbind(-1)
    np.testing.assert_allclose(level.mean(0), 1.5, atol=0.1)
    np.testing.assert_allclose(level.T.cov(), SHARED**2 + OWN**2 * np.eye(2), atol=0.05)
    assert (hour == 1).float().mean() > 0.99
    np.testing.assert_allclose(outcome.rewards, 0, atol=0.05)
    np.testing.assert_allclose(outcome.figures, 1, atol=0.05)


def test_the_report_names_what_can_be_predicted(fitted):
    columns, level = by_name(fitted.model), tanks().observations[..., 0]
    assert set(columns) == {"level", "hour", "position", "reward", "cost"}
    noise, whole = SHARED**2 + OWN**2, level.var()
    assert columns["level"]["one_step"] == pytest.approx(1 - noise / whole, abs=0.1)
    assert columns["level"]["episode"] == pytest.approx(1 - noise / 0.75 / whole, abs=0.1)
    assert min(columns["hour"]["episode"], columns["cost"]["one_step"]) > 0.99


def test_memory_reveals_a_hidden_speed_in_a_pooled_team(fitted):
    remembering = with_model(tanks(5), updates=20, model_memory=1, pooling=True)
    assert by_name(remembering.model)["position"]["one_step"] > 0.99
    assert by_name(fitted.model)["position"]["one_step"] < 0.9


def test_steps_are_trusted_near_the_logs_only(fitted):
    assert from_one_state(fitted.model, 1.0, 0).distrust.mean() < 0.05
    assert from_one_state(fitted.model, 30.0, 0).distrust.min() == 1


def test_held_out_episodes_are_not_learned_from(fitted):
    parts = (fitted.model.fitted, fitted.model.held_out)
    learned, held = (set(np.searchsorted(tanks().final_rows, rows.numpy())) for rows in parts)
    assert (len(learned), len(held), learned & held) == (270, 30, set())


def test_endings_absences_and_masks_are_learned():
    """Action 1 ends the episode 3 times in 10. The second agent is there in every other step."""
    rng, episodes = np.random.default_rng(0), []
    for _ in range(600):
        actions = rng.integers(2, size=7)
        ends = np.flatnonzero((actions[:6] == 1) & (rng.random(6) < 0.3))
        episodes.append((actions[: 2 + (ends[0] if len(ends) else 5)], len(ends) > 0))
    odd = np.concatenate([np.arange(len(actions)) % 2 for actions, _ in episodes])
    chosen, always = np.concatenate([actions for actions, _ in episodes]), np.ones_like(odd)
    data = build_dataset(
        team_of(2, 1),
        lengths=[len(actions) - 1 for actions, _ in episodes],
        endings=np.array([Ending.TERMINAL if end else Ending.TIMEOUT for _, end in episodes]),
        observations=np.stack([odd, odd], 1)[..., None],
        actions=np.stack([chosen, 0 * chosen], 1)[..., None],
        rewards=np.zeros((len(odd), 2)),
        present=np.stack([always, odd], 1) > 0,
        legal=np.tile([[True, True], [True, False]], (len(odd), 1, 1)),
    )
    model = with_model(data).model
    stays, risks = (from_one_state(model, 0.0, action) for action in (0, 1))
    assert stays.terminals.float().mean() < 0.03
    assert risks.terminals.all(1).float().mean() == pytest.approx(0.3, abs=0.08)
    assert stays.situation.present.mean() > 0.97
    assert report(model)["legal"] == 1
    later = Situation(torch.ones(1, 2, 1), torch.ones(1, 2), torch.ones(1, 2, 0))
    assert model.step(later, torch.zeros(1, 2, 1), None).situation.present.tolist() == [[1, 0]]


def test_imagined_windows_follow_the_model_and_hold_each_step_once(fitted):
    scaling, rows = fitted.sampler.scaling.observation, []
    for _ in range(STEPS):
        batch = fitted.imagine()
        now, later = (
            (steps.observations * scaling.scale + scaling.shift)[..., 1].round()
            for steps in (batch.now, batch.next)
        )
        assert ((now + 1) % 4 == later)[batch.valid > 0].float().mean() > 0.95
        assert 0.8 < batch.valid.mean() <= 1
        rows.append(batch.rows.flatten())
    assert len(torch.cat(rows).unique()) == STEPS * batch.rows.numel()


def test_the_best_weights_are_kept():
    network = torch.nn.Linear(1, 1)
    kept = BestWeights(network)
    for bias in (3.0, 1.0, 2.0):
        kept.average.bias.fill_(bias)
        kept.check(lambda candidate: candidate.bias[0].clone())
    assert (kept.best.bias.item(), kept.least_error.item()) == (1, 1)


@pytest.mark.parametrize("lasting", [0, 0.3, 1])
def test_only_an_error_that_lasts_counts(lasting):
    rng = np.random.default_rng(0)
    errors = rng.normal(size=200_000) + lasting * rng.normal(size=2000).repeat(100)
    found = lasting_part(torch.tensor(errors), torch.ones(len(errors) - 1, dtype=torch.bool))
    assert found == pytest.approx(lasting, abs=0.04)


def test_images_are_refused_by_name():
    team = Team.unnamed([(Box(shape=(16, 16, 3), dtype="uint8"), Discrete(n=2))])
    data = build_dataset(
        team,
        lengths=[3],
        endings=np.array([Ending.TIMEOUT]),
        observations=np.zeros((4, 1, 768), np.uint8),
        actions=np.zeros((4, 1, 1), int),
        rewards=np.zeros((4, 1)),
    )
    with pytest.raises(mo.InputError, match=r"world model.*no images"):
        mo.train(algo="mb_icq", data=data)


@pytest.mark.parametrize(("every", "are_lost"), [(50, True), (1, False)])
def test_rare_gaps_are_lost_rows_and_not_departures(every, are_lost):
    data = tanks()
    present, gaps = data.present.copy(), data.first_rows[::every] + 5
    present[gaps, 0] = present[data.first_rows[1] + 10 : data.first_rows[2], 1] = False
    learner = learner_for("mb_icq", data.changed(present=present))
    left_out = np.setdiff1d(np.flatnonzero(data.is_step), learner.algorithm.model.logs.usable_rows)
    assert left_out.tolist() == sorted([*gaps - 1, *gaps] * are_lost)
