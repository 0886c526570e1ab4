"""Estimates against values that are known exactly."""

import numpy as np
import pytest
import torch
from estimation.games import QUICK, Game, lookup, policy_from
from toys import continuous_bandit, episodes_of, fit, learner_for

import marl_offline as mo
from marl_offline.data.dataset import Ending
from marl_offline.data.spaces import Discrete
from marl_offline.estimation.joint import JointLog
from marl_offline.estimation.weighting import Weighting
from marl_offline.networks.recipes import Deployable

LONG = pytest.mark.long
CORRELATED = [0.35, 0.15, 0.15, 0.35]  # no product of the agents' own chances gives this
TABLES = [[[0, 0], [1, 1], [0, 0]], [[1, 1], [0, 0], [0, 1]], [[1, 0], [1, 1], [1, 1]]]


@pytest.mark.parametrize(
    ("ending", "cut"), [(0.3, 0), pytest.param(0, 0, marks=LONG), pytest.param(0, 0.15, marks=LONG)]
)
def test_both_estimates_match_backward_induction(ending, cut):
    game = Game.random(0, ending)
    data = game.log(4000, CORRELATED, cut=cut)
    rows = mo.estimate([lookup(game.team, table) for table in TABLES], data, **QUICK)
    exact = [game.value(table) for table in TABLES]
    assert np.diff(np.sort(exact)).min() > 5
    assert [row["rank"] for row in rows] == list(3 - np.argsort(np.argsort(exact)))
    for row, value in zip(rows, exact, strict=True):
        assert row["value"] == pytest.approx(value, rel=0.05)
        assert (row["covered"], row["horizon"], row["data_return"]) == (True, 3, data.mean_return)
        own = row["wpdis"]
        assert abs(own["value"] - value) < own["high"] - own["low"] < value / 5


@pytest.mark.long
def test_intervals_hold_the_true_value_and_narrow_with_data():
    game, held, widths = Game.random(0, 0.2, limit=2), [], {150: [], 3000: []}
    policies = [lookup(game.team, table) for table in TABLES]
    for seed, episodes in enumerate([150, 150, 150, 3000]):
        rows = mo.estimate(policies, game.log(episodes, CORRELATED, seed), seed=seed, **QUICK)
        held += [r["low"] < game.value(t) < r["high"] for r, t in zip(rows, TABLES, strict=True)]
        widths[episodes] += [row["high"] - row["low"] for row in rows]
    assert sum(held) >= 10
    assert np.mean(widths[3000]) < np.mean(widths[150]) / 1.5


def test_a_joint_action_that_was_never_logged_is_not_covered():
    game = Game(np.array([[1.0, 0, 0, 2]]), np.tile([0, 1.0], (1, 4, 1)), limit=1)
    data = game.log(600, [0.5, 0, 0, 0.5])  # each agent tries both of its actions
    both, apart = mo.estimate([lookup(game.team, [t]) for t in ([1, 1], [0, 1])], data, **QUICK)
    logged = data.actions[data.first_rows, 0, 0] == 1
    assert (both["covered"], both["notes"]) == (True, [])
    assert both["effective_episodes"] == pytest.approx(logged.sum(), rel=0.02)
    assert both["value"] == pytest.approx(data.returns[logged].mean(), abs=0.1)
    assert (apart["covered"], apart["effective_steps"], apart["wpdis"]) == (False, 0, None)
    assert "Up to 100% of the choices of agent_1 are rare" in apart["notes"][0]
    assert (both["verdict"], both["rank"], apart["verdict"] == "better") == ("better", 1, False)


def test_weighted_sums_match_a_hand_calculation():
    steps = [[(0, 0, 1.0), (0, 0, 2.0)], [(0, 0, 4.0)], [(0, 0, 8.0), (0, 1, 16.0)]]
    log = JointLog(episodes_of([(own, 0) for own in steps], Discrete(n=2), 1))
    ratios = torch.tensor([2, 3, 1, 1, 1, 4, 0, 1]).double()  # final rows have 1
    weighting = Weighting(log, ratios.log())
    total, logged = weighting.totals(log.tensors["rewards"][:, 0], 0)[0]
    assert logged == pytest.approx(31 / 3)
    assert total == pytest.approx((2 * 1 + 1 * 4 + 4 * 8) / 7 + (6 * 2 + 1 * 0 + 0 * 16) / 7)
    assert weighting.effective_episodes == pytest.approx(7**2 / (6**2 + 1))


class Steady(Deployable):
    def __init__(self, layout, level):
        super().__init__(level=level)
        self.level = level

    def act(self, steps, noise):
        return torch.full_like(steps.observations[..., :1], self.level)


def test_continuous_actions_have_values_and_coverage():
    actions = np.random.default_rng(0).uniform(-1, 0.3, 1000)
    data = continuous_bandit(actions, lambda action: 5 - 4 * (action[0] + 0.2) ** 2)
    policies = [policy_from(data.team, lambda lay, x=x: Steady(lay, x)) for x in (-0.8, -0.2, 0.9)]
    rows = mo.estimate(policies, data, **QUICK)
    assert [row["value"] for row in rows[:2]] == pytest.approx([5 - 4 * 0.36, 5], abs=0.08)
    assert [row["covered"] for row in rows] == [True, True, False]
    assert rows[0]["wpdis"] is None


class Alternating(Deployable):
    def act(self, steps, noise):
        return steps.observations[..., -2].long()  # 1 after a 0


@pytest.mark.long
def test_a_policy_remembers_its_own_last_action():
    moves = np.random.default_rng(0).integers(2, size=(500, 2))
    data = episodes_of(
        [([(0, a, a) for a in own], 0) for own in moves], Discrete(n=2), 1, Ending.TIMEOUT
    )
    policy = policy_from(data.team, lambda _: Alternating(), last_action=True)
    assert mo.estimate(policy, data, **QUICK)[0]["value"] == pytest.approx(1, abs=0.1)


@pytest.mark.long
def test_a_recurrent_policy_gets_credit_for_what_it_remembers():
    def recall(answers):
        """The first observation is a cue, and the third step pays for repeating it."""
        episodes = [[(cue, 0, 0), (2, 0, 0), (3, answer, cue == answer)] for cue, answer in answers]
        return episodes_of([(steps, 2) for steps in episodes], Discrete(n=2), 4)

    learner = learner_for("bc", recall([(0, 0), (1, 1)]), recurrent=True, window=3, steps=100)
    fit(learner)
    logs = recall(np.random.default_rng(0).integers(2, size=(400, 2)))
    rows = mo.estimate([learner.policy(), lookup(logs.team, [[0]] * 4)], logs, **QUICK)
    assert [row["value"] for row in rows] == pytest.approx([1, 0.5], abs=0.08)


@pytest.mark.long
def test_a_model_follows_a_path_and_its_endings():
    """A path of three states, on which only `(1, 1)` goes on, and `(0, 1)` ends the episode."""
    moves = np.eye(4)[[[0, 3, 0, 1], [1, 3, 0, 2], [2, 3, 1, 2]]]
    game = Game(np.array([[10.0, 30, 0, 0], [20, 40, 0, 0], [90, 50, 0, 60]]), moves, limit=4)
    tables = [[[1, 1], [1, 1], [0, 0]], [[1, 1], [0, 1], [1, 0]]]
    policies = [lookup(game.team, table) for table in tables]
    rows = mo.estimate(policies, game.log(1500, CORRELATED), **QUICK)
    for row, table in zip(rows, tables, strict=True):
        assert (row["method"], row["value"]) == ("model", row["model"]["value"])
        assert row["value"] == pytest.approx(game.value(table), rel=0.04)


def costly_game(episodes=1500):
    """One step. `(1, 1)` pays 10 and costs 4, `(0, 0)` pays 2 and costs 1, and the rest nothing."""
    game = Game(np.array([[2.0, 0, 0, 10]]), np.tile([0, 1.0], (1, 4, 1)), limit=1)
    data = game.log(episodes, [0.25] * 4)
    costs = np.array([1.0, 0, 0, 4])[data.actions[..., 0] @ [2, 1]] * data.is_step
    figures = {"fuel": np.float32(costs[:, None].repeat(2, 1))}
    policies = [lookup(game.team, [table]) for table in ([1, 1], [0, 0], [0, 1])]
    return policies, data.changed(figures=figures)


def test_gains_costs_and_verdicts_match_a_hand_calculation():
    policies, data = costly_game()
    rows = mo.estimate(policies, data, **QUICK)
    assert [row["gain"] for row in rows] == pytest.approx([7, -1, -3], abs=0.3)
    assert [row["verdict"] for row in rows] == ["better", "worse", "worse"]
    assert [row["figures"]["fuel"]["value"] for row in rows] == pytest.approx([4, 1, 0], abs=0.15)
    assert list(rows[0]["agent_gains"].values()) == pytest.approx([3.5, 10.5], abs=0.4)
    for limit, verdict, kept in [(5, "better", True), (3, "worse", False)]:
        (row,) = mo.estimate(policies[0], data, limits={"fuel": limit}, **QUICK)
        assert (row["verdict"], row["figures"]["fuel"]["kept"]) == (verdict, kept)


def test_logged_probabilities_see_through_a_logger_that_knew_more():
    """A hidden coin pays 10, and makes the logger likelier to press. Pressing itself costs 1."""
    rng = np.random.default_rng(0)
    coin = rng.integers(2, size=4000)
    pressed = 1 * (rng.random(4000) < np.where(coin, 0.9, 0.1))
    chances = np.where(coin == pressed, 0.9, 0.1)
    steps = [([(0, a, 10.0 * c - a)], 0) for a, c in zip(pressed, coin, strict=True)]
    data = episodes_of(steps, Discrete(n=2), 1)
    data = data.changed(figures={"p": np.float32(np.c_[chances, 0 * chances].reshape(-1, 1))})
    (row,) = mo.estimate(lookup(data.team, [[1]]), data, probabilities="p", **QUICK)
    assert row["model"]["value"] == pytest.approx(8, abs=0.5)  # fooled
    assert row["wpdis"]["value"] == pytest.approx(4, abs=0.5)
    assert (row["verdict"] != "better", row["low"] < 4, row["figures"]) == (True, True, {})
    assert "contradicts the model" in row["notes"][0]


def test_without_a_model_only_importance_sampling_gives_a_verdict():
    policies, data = costly_game()
    (row,) = mo.estimate(policies[0], data, **QUICK | {"model": False})
    assert (row["method"], row["verdict"], row["gain"]) == (
        "wpdis",
        "better",
        pytest.approx(7, abs=0.3),
    )
    (row,) = mo.estimate(policies[0], data[:40], **QUICK | {"model": False})
    assert (row["value"], row["gain_low"], row["verdict"]) == (None, None, "unproven")
    assert "no importance sampling either" in row["notes"][-1]


@pytest.mark.long
def test_a_cost_that_was_never_logged_is_not_shown_to_be_kept():
    policies, data = costly_game(300)
    data = data.changed(figures={"fuel": 0 * data.figures["fuel"]})
    (row,) = mo.estimate(policies[0], data, limits={"fuel": 1}, **QUICK)
    assert (row["gain_low"] > 0, row["verdict"]) == (True, "unproven")


def test_episodes_that_are_cut_at_the_horizon_count():
    short, long = (
        episodes_of([([(0, 0, 1)] * n, 0)] * 50, Discrete(n=2), 1, end)
        for n, end in [(1, Ending.TERMINAL), (3, Ending.CUT)]
    )
    data = mo.load_dataset([short, long])
    (row,) = mo.estimate(lookup(data.team, [[0]]), data, **QUICK | {"model": False})
    assert (row["value"], row["gain"]) == pytest.approx((2, 0), abs=0.01)
