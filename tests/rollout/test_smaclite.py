"""SMAClite is not on PyPI, so most tests play a stand-in with its interface and its habits."""

import json
import sys
from types import ModuleType, SimpleNamespace

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.envs.registration import EnvSpec

import marl_offline as mo
from marl_offline.data.dataset import Ending

NOTHING, WAIT, SHOOT = range(3)
DUEL = "smaclite:duel"


class Duel(gymnasium.Env):
    """Two units must land four shots. One that shoots may die, and they may wait for ever."""

    __module__ = "smaclite.stand_in"
    n_actions = 3
    observation_space = spaces.Tuple([spaces.Box(0, 4, (1,))] * 2)
    action_space = spaces.Tuple([spaces.Discrete(3), spaces.Discrete(2)])  # narrower than its mask

    def __init__(self, name, **ignored):
        print("Using a stand-in")
        self.map_info, self.last_actions = SimpleNamespace(name=name), np.zeros(2)

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.alive, self.enemy = np.ones(2, bool), 4
        return self._seen(), {"battle_won": False}

    def step(self, actions):
        for action, mask in zip(actions, self.get_avail_actions(), strict=True):
            assert type(action) is int and mask[action]
        self.last_actions = np.array(actions)
        shots = self.last_actions == SHOOT
        self.enemy -= (hits := min(shots.sum(), self.enemy))
        self.alive &= ~shots | (self.np_random.random(2) < 0.6)
        won = self.enemy == 0
        return self._seen(), float(hits), won or not self.alive.any(), False, {"battle_won": won}

    def get_avail_actions(self):
        return [np.array([not alive, alive, alive], float) for alive in self.alive]

    def get_state(self):
        return np.array([self.enemy, *self.last_actions], np.float32)

    def _seen(self):
        return tuple(np.float32([self.enemy * alive]) for alive in self.alive)


@pytest.fixture
def stand_in(monkeypatch):
    monkeypatch.setitem(sys.modules, "smaclite", ModuleType("smaclite"))
    for name in ("duel", "2s3z", "custom"):
        spec = EnvSpec(f"smaclite/{name}-v0", Duel, kwargs={"name": name})
        monkeypatch.setitem(gymnasium.registry, spec.id, spec)


@pytest.fixture
def real():
    pytest.importorskip("smaclite", reason="SMAClite is installed from its repository")


def wait(observations):
    return dict.fromkeys(observations, WAIT)


def test_wins_losses_and_time_outs(stand_in, capsys):
    data = mo.collect(DUEL, episodes=60, env_args={"time_limit": 5}, env_copies=4, env_workers=1)
    won = data.returns == 4
    lost = data.legal[data.final_rows, :, NOTHING].all(1) & ~won
    assert (won & (data.lengths == 5)).any() and lost.any() and not (won | lost).all()
    assert (data.endings == np.where(won | lost, Ending.TERMINAL, Ending.TIMEOUT)).all()
    assert (data.lengths[~(won | lost)] == 5).all()
    assert (data.figures["won"][data.final_rows - 1, 0] == won).all()
    assert (data.state[data.first_rows] == [4, 0, 0]).all()
    assert (data.state[data.final_rows, 0] == 4 - data.returns).all()
    assert capsys.readouterr().out == ""


@pytest.mark.parametrize(
    ("env", "arguments", "limit"),
    [
        (DUEL, {}, 150),
        ("smaclite:2s3z", {}, 120),
        ("smaclite:2s3z", {"time_limit": 130}, 130),
        ("gymnasium:smaclite:smaclite/2s3z-v0", {}, 120),
        (Duel("corridor"), {}, 400),
    ],
)
def test_the_limit_is_smacs_unless_one_is_given(stand_in, env, arguments, limit):
    data = mo.collect(env, wait, episodes=1, env_args=arguments)
    assert (data.lengths[0], data.endings[0]) == (limit, Ending.TIMEOUT)


def test_training_reports_the_win_rate(stand_in, fit):
    task = {"env": DUEL, "env_args": {"time_limit": 8}, "env_workers": 1}
    data = mo.collect(**task, episodes=20)
    assert data.fingerprint == mo.collect(**task, episodes=20).fingerprint
    policy = fit(data, "icq", **task).policy
    result = mo.evaluate(policy, **task, episodes=40, acting="sample", per_episode=True)
    wins = [episode["return"] == 4 for episode in result["per_episode"]]
    assert 0 < result["win_rate"] == np.mean(wins) < 1


@pytest.mark.parametrize(
    ("env", "arguments", "message"),
    [
        ("smaclite:dual", {}, "Did you mean 'duel'"),
        (DUEL, {"time_limt": 5}, "unexpected keyword argument 'time_limt'"),
        (DUEL, {"time_limit": 0}, "time_limit should be a whole number"),
        (DUEL, {"map_file": "a.json"}, "smaclite:custom"),
        ("smaclite:custom", {"map_file": "a.json"}, "no file a.json"),
    ],
)
def test_mistakes_are_named(stand_in, env, arguments, message):
    with pytest.raises(mo.InputError, match=message):
        mo.collect(env, episodes=1, env_args=arguments)


def test_a_missing_package_gives_the_install_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "smaclite", None)
    with pytest.raises(mo.InputError, match=r"pip install git\+https://.*smaclite"):
        mo.collect("smaclite:2s3z")


def test_real_battles_repeat_in_any_process(real, fit):
    task = {"env": "smaclite:MMM", "env_args": {"time_limit": 6}}
    data, again = (mo.collect(**task, episodes=3, env_copies=2, env_workers=n) for n in (1, 2))
    assert data.fingerprint == again.fingerprint and (data.endings == Ending.TIMEOUT).all()
    assert data.legal.shape[1:] == (10, 16) and data.state.shape[1] == 290
    assert (data.state[data.first_rows] == data.state[0]).all()
    assert fit(data, "icq", **task, env_workers=1).result["evaluation"]["win_rate"] == 0


@pytest.mark.parametrize(("allies", "enemies"), [(4, 1), (1, 4)])
def test_the_larger_army_wins_on_a_real_custom_map(real, tmp_path, allies, enemies):
    groups = [
        {"x": x, "y": 16, "faction": faction, "units": {"MARINE": count}}
        for x, faction, count in ((12, "ALLY", allies), (20, "ENEMY", enemies))
    ]
    plain = {"terrain_preset": "SIMPLE", "ally_has_shields": False, "enemy_has_shields": False}
    sizes = {"num_allied_units": allies, "num_enemy_units": enemies, "num_unit_types": 0}
    skirmish = {"name": "skirmish", "groups": groups, "attack_point": [12, 16], **plain, **sizes}
    (tmp_path / "map.json").write_text(json.dumps(skirmish))

    def attack(observations, legal):
        """Attacks come after the moves. Otherwise stop, or do nothing if dead."""
        choices = {name: np.flatnonzero(mask) for name, mask in legal.items()}
        return {name: own[-1] if own[-1] >= 6 else own[0] for name, own in choices.items()}

    arguments = {"map_file": str(tmp_path / "map.json")}
    data = mo.collect("smaclite:custom", attack, episodes=1, env_args=arguments)
    won = allies > enemies
    assert data.endings[0] == Ending.TERMINAL and data.figures["won"].mean(1).sum() == won
    assert (data.mean_return == pytest.approx(20)) == won
    assert data.legal[-1, :, NOTHING].all() != won
