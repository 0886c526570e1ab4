"""What every registered algorithm must do, whatever its losses."""

import contextlib
from dataclasses import replace

import numpy as np
import pytest
import torch
from toys import NEVER_LEGAL, awkward, fit, learner_for, whole

import marl_offline as mo
from marl_offline.algorithms import registered
from marl_offline.networks.layers import Linear
from marl_offline.training.engines.compiler import choice
from marl_offline.training.optimisers import MUON_LEAST_WIDTH
from marl_offline.training.runs.folder import RunFolder

BUILT_IN = {k: v for k, v in registered().items() if v.__module__.startswith("marl_offline.")}
VARIANTS = {
    "bc": [{"top": 0.5}],
    "icq": [
        {"normaliser": "batch", "mixer": "qmix", "trace": 0.8, "window": 3},
        {"mixer": "vdn", "last_action": True, "optimiser": "rmsprop"},
    ],
    "mb_icq": [{"last_action": True, "pooling": True, "model_memory": 1}],
    "cql": [
        {"variant": "rho", "budget": 1.0, "returns": "retrace"},
        {"variant": "var", "max_backup": True},
        {"calibrate": True},
        {"variant": "rho_code", "returns": "n_step"},
    ],
    "brac": [
        {"divergence": "mmd", "regularise": "policy"},
        {"divergence": "dual_kl", "budget": 0.1},
        {"divergence": "wasserstein"},
    ],
    "bear": [{"kernel": "gaussian", "returns": "importance"}],
    "abm": [{"prior": "bm", "improvement": "svg"}, {"budget": 0}],
    "cfcql": [{"focus": 1.0, "mixer": "linear", "returns": "lambda"}],
    "oryx": [{"pooling": True, "last_action": True}],
    "qmix_bcq": [{"threshold": 0}],
    "rebrac": [{"advantage_weighting": 2}],
    "bail": [{"selection": "ratio"}],
    "awac": [{"weighting": "batch_softmax", "returns": "lambda"}],
}


def shipped(algo):
    """The default depth and rates, just wide enough for Muon, which `TINY` layers are not."""
    defaults = BUILT_IN[algo].Config()
    hidden = (MUON_LEAST_WIDTH,) * len(defaults.hidden)
    return {"hidden": hidden, "learning_rate": defaults.learning_rate}


def marks(name, kind):
    """`make test` takes one kind of action for each method but ICQ, and the kinds in turn.

    It leaves the variants of those methods to `make test-all`.
    """
    kinds = sorted(BUILT_IN[name].actions)
    is_taken = name == "icq" or kind == kinds[sorted(BUILT_IN).index(name) % len(kinds)]
    return () if is_taken else pytest.mark.long


CASES = [
    pytest.param(
        name,
        kind,
        variant,
        marks=marks(name, kind) if name == "icq" or "hidden" in variant else pytest.mark.long,
        id="-".join([name, kind, *map(str, variant.values())]),
    )
    for name, algorithm in BUILT_IN.items()
    for kind in algorithm.actions
    for variant in [shipped(name), *VARIANTS.get(name, [])]
]
MAIN = (
    "bail",
    "bc",
    "bcq",
    "brac",
    "coil",
    "dt",
    "fql",
    "icq",
    "mb_icq",
    "oryx",
)  # in `make test`
MAIN_CASES = [
    case
    if case.values[0] in MAIN
    else pytest.param(*case.values, marks=pytest.mark.long, id=case.id)
    for case in CASES
]
DEFAULTS = [
    pytest.param(name, kind, marks=marks(name, kind) if name in MAIN else pytest.mark.long)
    for name, algorithm in BUILT_IN.items()
    for kind in algorithm.actions
]
TINY = {"hidden": [8], "steps": 8, "batch_size": 6, "rounds": 2, "stages": 3, "burn_in": 2}
TINY |= {"candidates": 4, "warm_up": 0.3, "pretraining": 0.3, "learning_rate": 0.01}
CENTRAL = {"sharing": "grouped", "recurrent": True, "window": 3, "critic": "state"}
ISOLATED = {"sharing": "independent", "reward": "own", "critic": "local", "mixer": "none"}
ISOLATED |= {"max_gradient_norm": 0.1, "reward_scale": "auto", "centre_rewards": True}
REACHES = {  # the networks that a loss may move, besides the one of its own name
    "actor": ["alpha", "eta", "mean_trust", "multiplier", "std_trust"],
    "behaviour": ["actor"],  # ICQ clones with a second head
    "company": ["coordination"],
    "critic": ["mixer", "q.online"],
    "decay": ["envelope"],
    "dual": ["mixer", "value"],
    "diversity": ["q.online"],
    "improvement": ["actor"],
    "legal": ["model"],
    "penalty": ["mixer", "multiplier", "q.online"],
    "ratio_model": ["q.behaviour"],
    "student": ["q.student"],
    "surplus": ["coordination"],
    "vae": ["behaviour"],
    "value": ["critic"],  # ICQ's state value is a head too
}


def options_for(algo, *layers):
    merged = {key: value for layer in (TINY, *layers) for key, value in layer.items()}
    return {k: v for k, v in merged.items() if k in BUILT_IN[algo].Config.model_fields}


def run(algo, data, *layers, engine="eager", before=lambda learner: None):
    learner = learner_for(algo, data, **options_for(algo, *layers))
    before(learner)
    metrics = fit(learner, engine)
    assert np.isfinite(list(metrics.values())).all()
    return learner, metrics


def weights(learner):
    return dict(learner.algorithm.named_parameters())


def actions_on(policy, data, observations=None):
    """The policy's actions over four steps of made-up episodes."""
    observations = data.observations if observations is None else observations
    legal = data.legal if data.legal is not None else np.stack([data.team.action_slots()] * 40)
    rng, memory, taken = np.random.default_rng(0), None, []
    for rows in np.arange(40).reshape(4, 10):
        inputs = (observations[rows], legal[rows], data.present[rows])
        actions, memory = policy.act_on_arrays(*inputs, memory, rng)
        taken.append(actions)
    return np.concatenate(taken)


@pytest.mark.parametrize(("algo", "kind", "variant"), CASES)
def test_replay_equals_eager_with_targets_and_optimisers(algo, kind, variant, monkeypatch):
    # Adam blows up another library's rounding where a gradient is zero, so ours is tested apart.
    monkeypatch.setattr(choice, "_fastest", lambda: "torch")
    data = awkward(kind)
    eager, replayed = (run(algo, data, variant, engine=e) for e in ("eager", "replay"))
    torch.testing.assert_close(replayed[0].state(), eager[0].state(), rtol=1e-4, atol=1e-5)
    assert replayed[1] == pytest.approx(eager[1], rel=1e-4, abs=1e-5)


@pytest.mark.parametrize(("algo", "kind", "variant"), MAIN_CASES)
def test_junk_in_padding_and_absent_agents_changes_nothing(algo, kind, variant):
    data, rng = awkward(kind, state=False), np.random.default_rng(1)
    donor = awkward(kind, seed=1)
    absent, idle = ~data.present[..., None], ~data.acted()[..., None]
    junk = replace(
        data,
        observations=np.where(absent, rng.normal(size=(data.rows, 3, 4)), data.observations).astype(
            "f"
        ),
        actions=np.where(idle, donor.actions, data.actions),
        legal=None if data.legal is None else np.where(absent, donor.legal, data.legal),
    )
    clean, dirty = (run(algo, d, CENTRAL, variant) for d in (data, junk))
    torch.testing.assert_close(weights(dirty[0]), weights(clean[0]), rtol=0, atol=1e-6)
    assert dirty[1] == pytest.approx(clean[1], abs=1e-6)


@pytest.mark.parametrize(
    ("algo", "kind", "variant"), [c for c in CASES if c.values[1] == "discrete"]
)
def test_illegal_actions_play_no_part(algo, kind, variant):
    def make_tempting(learner):
        for name, layer in learner.algorithm.named_modules():
            if isinstance(layer, Linear) and layer.bias.shape[-1] in (5, 6) and "mixer" not in name:
                layer.bias.data[..., NEVER_LEGAL] += 30

    data, central = awkward(kind), {"critic": "state"}
    plain, metrics = run(algo, data, central, variant)
    tempted, tempted_metrics = run(algo, data, central, variant, before=make_tempting)
    assert tempted_metrics == pytest.approx(metrics, rel=1e-4, abs=1e-5)
    actions = actions_on(tempted.policy(), data)
    assert (actions == actions_on(plain.policy(), data))[data.present[:40]].all()
    assert np.take_along_axis(data.legal[:40], actions, -1)[data.present[:40]].all()


@pytest.mark.parametrize(("algo", "kind", "variant"), CASES)
def test_each_loss_reaches_its_own_networks_and_no_others(algo, kind, variant):
    learner = learner_for(algo, awkward(kind), **options_for(algo, {"critic": "state"}, variant))
    for update in {update for phase in learner.phases for update in phase.updates}:
        trained = [module for module in update.trains if module in learner.optimisers]
        weights = {w: learner.names[m] for m in trained for w in learner.optimisers[m].weights}
        batch = update.source() if update.source else whole(learner.algorithm)
        for name, loss in update.losses(batch).items():
            if name.endswith("loss"):
                slopes = torch.autograd.grad(loss, [*weights], retain_graph=True, allow_unused=True)
                pairs = zip(weights.values(), slopes, strict=True)
                reached = {network for network, slope in pairs if slope is not None}
                own = name.removesuffix("_loss")
                assert reached and reached <= {own, *REACHES.get(own, ())}, name


@pytest.mark.parametrize(("algo", "kind"), DEFAULTS)
def test_saved_policy_acts_alike_and_on_own_observations_only(algo, kind, tmp_path):
    data = awkward(kind)
    policy = run(algo, data, CENTRAL, shipped(algo))[0].policy()
    actions = actions_on(policy, data)
    low, high = data.team.action_bounds()
    assert ((low <= actions) & (actions <= high)).all()

    policy.save(tmp_path / "policy")
    np.testing.assert_array_equal(actions_on(mo.load_policy(tmp_path / "policy"), data), actions)

    others_changed = data.observations + np.array([0, 5, -5], "f")[:, None]
    is_own = np.array_equal(actions_on(policy, data, others_changed)[:, 0], actions[:, 0])
    assert is_own == (BUILT_IN[algo].execution == "decentralised") == (not policy.actor.joint)


@pytest.mark.parametrize(("algo", "kind"), DEFAULTS)
def test_resume_is_exact_across_phases(algo, kind, tmp_path, monkeypatch):
    settings = options_for(algo, shipped(algo))
    settings |= {"algo": algo, "data": awkward(kind), "checkpoint_every": 3}
    # Recording is slow, so it is checked only where phases change tables, updates or the sampler.
    settings["engine"] = "replay" if algo in ("bail", "brac", "coil", "mb_icq") else "eager"
    unbroken = mo.train(**settings, log_every=2, out=tmp_path / "unbroken")

    def stop(folder, *progress):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(RunFolder, "write_progress", stop)
        for _ in range(2):
            with contextlib.suppress(KeyboardInterrupt):
                mo.train(**settings, log_every=2, out=tmp_path / "broken")
    resumed = mo.train(**settings, log_every=2, out=tmp_path / "broken")

    assert resumed.result["resumed_from"] == 6
    assert resumed.history == unbroken.history
    saved = [RunFolder(run.path).read_checkpoint()[1] for run in (resumed, unbroken)]
    torch.testing.assert_close(*saved, rtol=0, atol=0)


@pytest.mark.parametrize(
    ("algo", "kind", "variant"), [c for c in MAIN_CASES if c.values[0] not in ("mb_icq", "oryx")]
)
def test_isolated_learner_is_untouched_by_the_data_of_others(algo, kind, variant):
    data, donor = awkward(kind), awkward(kind, seed=1)
    changed = {"state": donor.state}
    for name in ("observations", "actions", "rewards", "present", "terminals", "legal"):
        if getattr(data, name) is not None:
            changed[name] = getattr(donor, name).copy()
            changed[name][:, 0] = getattr(data, name)[:, 0]
    changed["rewards"][:, 1:] *= 50
    before, after = (
        weights(run(algo, d, variant, ISOLATED)[0]) for d in (data, replace(data, **changed))
    )
    own = [{name: value[:, 0] for name, value in found.items()} for found in (before, after)]
    torch.testing.assert_close(*own, rtol=0, atol=1e-6)
    assert any(not torch.equal(before[name][:, 1], after[name][:, 1]) for name in before)


@pytest.mark.parametrize("algo", BUILT_IN)
def test_one_step_is_a_whole_run_for_one_agent(algo):
    continuous = "continuous" in BUILT_IN[algo].actions
    data = mo.collect("spread", episodes=3, env_args={"N": 1, "continuous_actions": continuous})
    result = mo.train(algo=algo, data=data, steps=1, hidden=[8])
    assert any(name.endswith("loss") for name in result.history[-1])
    action = result.policy.act({"agent_0": np.zeros(6)})[0]["agent_0"]
    assert np.shape(action) == ((5,) if continuous else ())


def test_refusals_name_the_reason():
    with pytest.raises(mo.InputError, match=r"edac does not take discrete.*gradient.*sac_n"):
        mo.train(algo="edac", data=awkward("discrete"))
    with pytest.raises(mo.InputError, match="iql does not take MultiDiscrete"):
        mo.train(algo="iql", data=awkward("multi_discrete"))
    with pytest.raises(mo.InputError, match="returns=retrace needs action probabilities"):
        mo.train(algo="bcq", returns="retrace", data=awkward("continuous"))
    with pytest.raises(mo.InputError, match="one model of the whole team"):
        mo.train(algo="mb_icq", data=awkward("discrete"), **ISOLATED)
    with pytest.raises(mo.InputError, match="see each other's observations"):
        mo.train(algo="oryx", data=awkward("discrete"), sharing="independent", reward="own")
    limited = [k for k, a in BUILT_IN.items() if len(a.actions) < 2 and a.learns_from == "logs"]
    assert limited == ["edac", "fql", "qmix_bcq", "qmix_cql"]
