"""Plain torch modules in an algorithm train as they should, or are refused by name."""

import pytest
import torch
from torch import nn
from toys import awkward

import marl_offline as mo
from marl_offline.algorithms import Algorithm, Phase, Update, registered
from marl_offline.algorithms.config import Fixed, TargetConfig
from marl_offline.algorithms.parts.cloning import cloning_loss
from marl_offline.algorithms.team.icq import ICQ
from marl_offline.networks.actors import Actor
from marl_offline.networks.critics import Critic, Value
from marl_offline.networks.mixers import VDN, LinearMixer

DATA = awkward("discrete")
SMALL = {"hidden": [8], "batch_size": 8, "steps": 4}


class Plain(Algorithm):
    """Cloning, beside a plain network that predicts rewards."""

    Config = TargetConfig

    def build(self):
        self.actor = Actor(self.layout, self.config.shape())
        self.model = nn.Sequential(nn.BatchNorm1d(1), nn.Dropout(), nn.Linear(1, 1))
        self.slow = self.target_of(self.model)

    def trained(self):
        return [self.actor, self.model]

    def phases(self):
        return [Phase([Update(self.losses, dict.fromkeys(self.trained(), 0.1))])]

    def predict(self, steps):
        return self.model(steps.observations[..., :1].flatten(0, -2)).view_as(steps.present)

    def losses(self, batch):
        error = batch.mean((self.predict(batch.now) - batch.reward).square())
        return {"actor_loss": cloning_loss(self.actor(batch.now), batch), "model_loss": error}


def updated(algo, **options):
    torch.manual_seed(0)
    learner = mo.Learner.create(algo, DATA, **SMALL | options)
    learner.update(learner.sampler.draw())
    return learner.algorithm


@pytest.mark.parametrize("steps", [4, 200])
def test_a_network_with_a_loss_must_train(steps):
    class Forgetful(Plain):
        def trained(self):
            return [self.actor]

    with pytest.raises(mo.InputError, match=r"model_loss has a gradient for self\.model\..*no ph"):
        mo.train(algo=Forgetful, data=DATA, **SMALL | {"steps": steps})


def test_a_frozen_network_needs_no_phase():
    class Frozen(Plain):
        def trained(self):
            self.model.requires_grad_(False)
            return [self.actor]

    assert torch.equal(updated(Frozen).model[0].weight, torch.ones(1))


@pytest.mark.parametrize(
    ("listed", "cause"), [(True, "not an attribute"), (False, "in no attribute")]
)
def test_a_network_in_a_plain_list_is_refused(listed, cause):
    class Hidden(Plain):
        def build(self):
            super().build()
            self.heads = [nn.Linear(1, 1)]

        def trained(self):
            return super().trained() + self.heads * listed

        def predict(self, steps):
            return self.heads[0](super().predict(steps)[..., None])[..., 0]

    with pytest.raises(mo.InputError, match=cause):
        updated(Hidden)


def test_an_update_needs_a_loss():
    class Misnamed(Plain):
        def losses(self, batch):
            return {"cost": super().losses(batch)["actor_loss"]}

    with pytest.raises(mo.InputError, match=r"\['cost'\], none .* ends in 'loss'"):
        updated(Misnamed)


class Remixed(ICQ):
    def build(self):
        super().build()
        self.mixer = LinearMixer(self.layout, 4, bias=True)


def test_the_target_of_a_replaced_network_is_refused():
    class Rebuilt(Plain):
        def build(self):
            super().build()
            self.model[2] = nn.Linear(1, 1)

    with pytest.raises(mo.InputError, match=r"self\.target_mixer follows a network that was repl"):
        updated(Remixed)
    with pytest.raises(mo.InputError, match=r"self\.slow follows"):
        updated(Rebuilt)


def test_a_new_target_follows_the_new_network():
    class Mended(Remixed):
        def build(self):
            super().build()
            self.target_mixer = self.target_of(self.mixer)

    icq = updated(Mended, target_rate=1)
    torch.testing.assert_close(icq.target_mixer.state_dict(), icq.mixer.state_dict())


@pytest.mark.parametrize("private_call", [True, False])
@pytest.mark.parametrize("in_parts", [False, True])
def test_a_target_averages_weights_and_copies_buffers(private_call, in_parts, monkeypatch):
    class Parts(Plain):
        def trained(self):
            return [self.actor, *self.model]

    if not private_call:
        monkeypatch.delattr(torch, "_foreach_lerp_")
    algorithm = updated(Parts if in_parts else Plain, target_rate=0.25)
    online, target = algorithm.model[0], algorithm.slow[0]
    assert online.weight != 1 and online.running_mean != 0
    torch.testing.assert_close(target.weight, 0.75 + 0.25 * online.weight)
    torch.testing.assert_close(dict(target.named_buffers()), dict(online.named_buffers()))
    algorithm.train()
    assert online.training and not any(module.training for module in algorithm.slow.modules())


def test_only_updates_run_in_training_mode():
    modes = set()

    class Watched(Plain):
        def phases(self):
            return [Phase(super().phases()[0].updates, prepare=lambda: self.note("prepare"))]

        def note(self, work):
            modes.add((work, self.model[1].training, self.model[0].training))

        def build(self):
            super().build()
            self.model[0].eval()

        def team_value(self, steps):
            self.note("value")
            return self.predict(steps)

        def losses(self, batch):
            self.note("update")
            return super().losses(batch)

    data, logged = mo.collect("xor", "random", episodes=8), {"eval_every": 2, "eval_episodes": 2}
    mo.train(algo=Watched, data=data, env="xor", log_values=True, **SMALL | logged)
    assert modes == {("prepare", False, False), ("value", False, False), ("update", True, False)}


def test_the_default_value_knows_networks_by_class_and_not_by_name():
    class Named(Plain):
        def build(self):
            super().build()
            self.q, self.value = 0.9, Value(self.layout, self.config.critic_shape())
            self.judge, self.total = Critic(self.layout, self.config.critic_shape()), VDN()
            self.slow_judge = self.target_of(self.judge)

    algorithm = updated(Named)
    steps = algorithm.sampler.draw().now
    summed = (algorithm.judge(steps).logged[0] * steps.present).sum(-1, keepdim=True)
    torch.testing.assert_close(algorithm.team_value(steps), summed)
    algorithm.twin = Critic(algorithm.layout, algorithm.config.critic_shape())
    with pytest.raises(mo.InputError, match=r"judge or twin\. Say how"):
        algorithm.team_value(steps)


def test_an_option_stays_fixed_where_a_subclass_resets_its_default():
    class Options(TargetConfig):
        unit: Fixed[float] = 1.0
        sharing: str = "independent"

    assert {"unit", "sharing"} <= set(Options.fixed_options())
    assert "learning_rate" not in Options.fixed_options()
    assert "relative_temperature" in ICQ.Config.fixed_options()


def test_built_in_algorithms_have_a_docstring_and_a_typed_config():
    for algorithm in registered().values():
        if algorithm.__module__.startswith("marl_offline."):
            assert algorithm.__doc__ and algorithm.__annotations__["config"] is algorithm.Config
