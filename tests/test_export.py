"""Exported files act as `policy.act` does, over whole episodes.

An export takes seconds, so each one here covers several features that no other does.
"""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from toys import awkward, learner_for

import marl_offline as mo
from marl_offline.algorithms import registered
from marl_offline.data.batching.scaling import Scaling
from marl_offline.data.spaces import Box, Composite, Discrete, MultiDiscrete
from marl_offline.data.team import Agent, Team
from marl_offline.networks.actors import Actor
from marl_offline.networks.specs import NetworkSpec, TeamSpec

onnxruntime = pytest.importorskip("onnxruntime")
pytest.importorskip("onnxscript")

REMEMBERING = {"recurrent": True, "last_action": True, "sharing": "grouped", "activation": "silu"}
# Policies that choose with a critic, or from noise. The other tests export each kind of `Actor`.
SELECTING = [(algo, kind) for algo in ("bcq", "emaq") for kind in ("discrete", "continuous")]
SELECTING += [("fql", "continuous"), ("oryx", "discrete"), ("oryx", "continuous")]


def policy_for(algo, kind, **options):
    """Larger weights than a new network's, so that actions vary with everything."""
    fields = registered()[algo].Config.model_fields
    few = {key: 4 for key in ("candidates", "samples") if key in fields}
    policy = learner_for(algo, awkward(kind), **few, **options).policy()
    for weights in policy.parameters():
        weights.mul_(2)
    return policy


def parts(recipe):
    """The kinds of network and selector that a deployed policy is made of."""
    inner = [value for value in recipe.values() if isinstance(value, dict) and "kind" in value]
    return {recipe["kind"]}.union(*map(parts, inner))


def opened(path):
    """A function from named arrays to a list of outputs, and the file's description."""
    if path.suffix == ".onnx":
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        session = onnxruntime.InferenceSession(path, options)
        about = json.loads(session.get_modelmeta().custom_metadata_map["marl_offline"])
        declared = {v.name: v.shape for v in (*session.get_inputs(), *session.get_outputs())}
        assert declared == {k: v["shape"] for k, v in (about["inputs"] | about["outputs"]).items()}
        return lambda feed: session.run(None, feed), about
    extra = {"marl_offline": ""}
    module = torch.export.load(path, extra_files=extra).module()

    def run(feed):
        return [out.numpy() for out in module(*map(torch.from_numpy, feed.values()))]

    return run, json.loads(extra["marl_offline"])


def sample(space, rng):
    if isinstance(space, Composite):
        return {key: sample(part, rng) for key, part in space.parts.items()}
    if isinstance(space, Discrete):
        return rng.integers(space.n) + space.start
    if space.dtype == "uint8":
        return rng.integers(256, size=space.shape, dtype=np.uint8)
    return rng.normal(3, 3, space.shape).astype(np.float32)


def fill(feed, index, agent, observation, mask):
    """Lay out one agent's inputs as an engineer would, from the file's description alone."""
    for part in agent["observation"]:
        value = observation[part["keys"][0]] if part["keys"] else observation
        if "one_hot" in part:
            value = np.eye(*part["one_hot"])[value - part["start"]]
        feed["observations"][index][slice(*part["columns"])] = np.ravel(value)
    if "legal" in feed:
        feed["legal"][index][np.r_[*(slice(*r) for r in agent["action"]["legal_columns"])]] = mask
    if "present" in feed:
        feed["present"][index] = True


def check_export(policy, path, batch=3, steps=12, **options):
    about = check_episodes(policy, mo.export(policy, path, **options), batch, steps)
    assert len(about["agents"]) == (1 if "agent" in options else len(policy.team))
    return about


def check_episodes(policy, written, batch=3, steps=12):
    """Plays `batch` episodes side by side in the file, and one by one in the policy."""
    run, about = opened(Path(written["out"]))
    assert written == {"out": written["out"]} | about
    alone = len(about["agents"]) == 1
    rng, memories, seen, next_memory = np.random.default_rng(0), [None] * batch, set(), []
    for _ in range(steps):
        inputs = about["inputs"].items()
        feed = {k: np.zeros([batch, *v["shape"][1:]], v["dtype"]) for k, v in inputs}
        feed |= dict(zip(["memory"], next_memory, strict=False))
        expected = {}
        for episode in range(batch):
            here = [a for a in policy.team.agents if "present" not in feed or rng.random() < 0.7]
            observations = {agent.name: sample(agent.observation, rng) for agent in here}
            masks = {agent.name: rng.random(agent.action.width) < 0.7 for agent in here}
            policy.rng, twin = (np.random.default_rng(s) for s in [rng.integers(1 << 30)] * 2)
            noise = twin.standard_normal((len(policy.team), policy.noise_width), np.float32)
            paid = dict(zip(policy.team.names, twin.random(len(policy.team)), strict=True))
            actions, memories[episode] = policy.act(
                observations, memories[episode], masks, rewards=paid
            )
            for place, agent in enumerate(about["agents"]):
                name, index = agent["name"], episode if alone else (episode, place)
                if name in actions:
                    fill(feed, index, agent, observations[name], masks[name])
                    expected[index] = np.ravel(actions[name])
                if "rewards" in feed:
                    feed["rewards"][index] = paid[name]
                if "noise" in feed:
                    feed["noise"][index] = noise[policy.team.names.index(name)]
        actions, *next_memory = run(feed)
        assert actions.dtype == about["outputs"]["actions"]["dtype"]
        for index, action in expected.items():
            own = np.ravel(actions[index])
            np.testing.assert_allclose(own[: len(action)], action, rtol=1e-4, atol=1e-3)
            assert not own[len(action) :].any()
            seen.add(tuple(action))
    assert len(seen) > 1
    return about


@pytest.mark.parametrize(("algo", "kind"), SELECTING)
@pytest.mark.long
def test_a_policy_that_chooses_acts_alike_in_onnxruntime(algo, kind, tmp_path):
    about = check_export(policy_for(algo, kind), tmp_path / "team.onnx")
    assert list(about["inputs"]) == ["observations", "legal" if kind == "discrete" else "noise"]
    assert list(about["outputs"]) == ["actions"]


def test_no_algorithm_deploys_a_part_that_is_not_exported_here():
    exported = set().union(*(parts(policy_for(*case).actor.recipe) for case in SELECTING))
    exported.add("ReturnConditioned")  # by the next test
    for algo, algorithm in registered().items():
        for kind in algorithm.actions:
            assert parts(policy_for(algo, kind).actor.recipe) <= exported, algo


@pytest.mark.parametrize(
    ("file", "options"), [("team.onnx", {"present": True}), ("one.pt2", {"agent": "base_0"})]
)
@pytest.mark.long
def test_a_decision_transformer_takes_rewards(file, options, tmp_path):
    policy = policy_for("dt", "continuous", reward="own" if "agent" in options else "team")
    about = check_export(policy, tmp_path / file, **options)
    assert list(about["inputs"])[-1] == "rewards"


@pytest.mark.long
def test_memory_passes_through_absences(tmp_path):
    policy = policy_for("bear", "continuous", **REMEMBERING)
    about = check_export(policy, tmp_path / "team.onnx", batch=1, present=True)
    assert list(about["inputs"]) == ["observations", "memory", "noise", "present"]


@pytest.mark.long
def test_one_agent_has_its_own_widths(tmp_path):
    policy, path = policy_for("bc", "multi_discrete", **REMEMBERING), tmp_path / "base.onnx"
    about = check_export(policy, path, batch=1, steps=30, agent="base_0", present=True)
    assert about["inputs"]["observations"]["shape"] == ["batch", 3]


def seeing(observation, action, sharing):
    agents = tuple(Agent(name=name, observation=observation, action=action) for name in "ab")
    layout = TeamSpec(Team(agents=agents), sharing)
    torch.manual_seed(0)
    scaling, actor = Scaling(layout.team, 0, True), Actor(layout, NetworkSpec((16,)))
    scaling.observation.set(1.0, 40.0)
    return mo.Policy(layout, scaling, actor, {})


@pytest.mark.long
def test_images_and_choices_that_start_elsewhere(tmp_path):
    image = Box(shape=(9, 8, 3), dtype="uint8")
    policy = seeing(image, MultiDiscrete(counts=(2, 4), start=(5, -1)), "independent")
    about = check_export(policy, tmp_path / "pixels.onnx")
    assert about["inputs"]["observations"]["dtype"] == "uint8"
    parts = {"goal": Discrete(n=3, start=1), "view": image}
    policy = seeing(Composite(kind="dict", parts=parts), Discrete(n=4, start=-2), "shared")
    check_export(policy, tmp_path / "b.pt2", agent="b")


@pytest.mark.long
def test_files_run_without_this_package(cli, tmp_path):
    policy = policy_for("bc", "discrete", **REMEMBERING)
    policy.save(tmp_path / "policy.safetensors")
    for name in ("team.onnx", "team.pt2"):
        code, output, _ = cli("export", tmp_path, f"out={tmp_path / 'out' / name}", "--json")
        assert code == 0
        about = check_episodes(policy, json.loads(output))
        assert list(about["inputs"]) == ["observations", "legal", "memory"]
        assert b"marl_offline/networks" not in (tmp_path / "out" / name).read_bytes()
    assert len(list((tmp_path / "out").iterdir())) == 2
    script = f"""
import sys
sys.modules["marl_offline"] = None  # any import of it now fails
import numpy as np, onnxruntime, torch
feed = dict(
    observations=np.float32([[[1, 2, 3, 4], [9, 0, 9, 0], [-3, 5, 1, 0]]]),
    legal=np.ones((1, 3, 5), bool),
    memory=np.zeros((1, 3, {policy.memory_width}), np.float32),
)
print(*onnxruntime.InferenceSession("team.onnx").run(None, feed)[0][0])
print(*torch.export.load("team.pt2").module()(*map(torch.tensor, feed.values()))[0][0].tolist())
"""
    output = subprocess.check_output(
        [sys.executable, "-c", script], cwd=tmp_path / "out", text=True
    )
    seen = {"scout_0": [1, 2, 3, 4], "scout_1": [9, 0, 9, 0], "base_0": [-3, 5, 1]}
    assert output.splitlines() == [" ".join(map(str, policy.act(seen)[0].values()))] * 2


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ([], "'out' is required"),
        (["out=policy.safetensors"], "ends in .onnx or .pt2"),
        (["out=a.onnx", "agent=base0"], "Did you mean 'base_0'"),
        (["out=a.onnx", "agnt=base_0"], "Did you mean 'agent'"),
    ],
)
def test_bad_settings_write_nothing(words, message, cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    policy_for("bc", "discrete").save("policy.safetensors")
    code, _, error = cli("export", ".", *words)
    assert (code, message in error) == (2, True)
    assert [file.name for file in tmp_path.iterdir()] == ["policy.safetensors"]


@pytest.mark.parametrize(
    ("name", "earlier", "algo", "options"),
    [
        ("policy.onnx", "sac_n", "icq", {"hidden": [16, 16], "sharing": "independent"}),
        ("policy.pt2", "td3_bc", "bear", REMEMBERING),
    ],
)
@pytest.mark.long
def test_a_team_is_replaced_by_one_agent_and_no_other_file_is(
    name, earlier, algo, options, tmp_path
):
    """The team is a squashed or a fixed Gaussian. The agent has a length layer, or proposals."""
    team, path = policy_for(earlier, "continuous"), tmp_path / name
    path.write_text("another model")
    with pytest.raises(mo.InputError, match="is no earlier export"):
        mo.export(team, path)
    assert path.read_text() == "another model"
    path.write_text("")  # as a temporary file begins
    assert list(check_export(team, path)["inputs"]) == ["observations"]
    policy = policy_for(algo, "continuous", **options)
    about = check_export(policy, path, batch=1, steps=30, agent="base_0", present=True)
    assert about["inputs"]["observations"]["shape"] == ["batch", 3]


@pytest.mark.parametrize(
    ("algo", "kind", "acting", "name"),
    [("bc", "multi_discrete", 0.5, "team.onnx"), ("bcq", "discrete", "sample", "team.pt2")],
)
@pytest.mark.long
def test_a_sampling_policy_acts_alike_on_the_same_noise(algo, kind, acting, name, tmp_path):
    policy = policy_for(algo, kind)
    written = mo.export(policy, tmp_path / name, acting=acting)
    assert check_episodes(policy.with_acting(acting), written)["acting"] == acting


@pytest.mark.parametrize("agent", [None, "agent_1"])
@pytest.mark.long
def test_loops_gaps_and_large_offsets_are_treated_alike(agent, tmp_path):
    rng = np.random.default_rng(0)
    seen = 1.7e9 + rng.integers(2, size=(300, 2, 2))
    seen[rng.random(seen.shape) < 0.1], seen[rng.random(seen.shape) < 0.1] = np.nan, -1
    options = {"agents": 2, "time_limit": 10, "missing": [-1], "action_space": {"discrete": 4}}
    data = mo.from_arrays(seen, rng.integers(4, size=(300, 2)), **options)
    policy = learner_for("bc", data, acting="break_loops").policy()
    run, about = opened(Path(mo.export(policy, tmp_path / "p.onnx", agent=agent)["out"]))
    assert (about["inputs"]["observations"]["dtype"], about["missing"]) == ("float64", [-1])

    own = 1 if agent else slice(None)
    ours, theirs = None, np.zeros((1, 2, policy.memory_width), "f")[:, own]
    twin, legal = np.random.default_rng(0), np.ones((1, 2, 4), bool)
    for row in seen[:40]:
        expected, ours = policy.act(dict(zip(data.team.names, row, strict=True)), ours)
        feed = {"observations": row[None], "legal": legal}
        feed["noise"] = twin.standard_normal((1, 2, 4), np.float32)
        actions, theirs = run({k: v[:, own] for k, v in feed.items()} | {"memory": theirs})
        np.testing.assert_array_equal(actions[0], np.array([*expected.values()])[own])
    assert ours[0, :, -policy.loops.memory_width].all()  # both have looped by now


@pytest.mark.parametrize("kind", ["discrete", pytest.param("continuous", marks=pytest.mark.long)])
def test_bad_numbers_give_legal_finite_actions_and_spoil_no_memory(kind, tmp_path):
    policy = policy_for("bc", kind, recurrent=True, acting="sample")
    run, about = opened(Path(mo.export(policy, tmp_path / "team.onnx")["out"]))
    feed = {k: np.zeros([4, *v["shape"][1:]], v["dtype"]) for k, v in about["inputs"].items()}
    for name in ("observations", "memory", "noise"):
        feed[name].T[:] = np.nan, np.inf, -np.inf, -3e38 * (name == "observations")
    if kind == "discrete":
        feed["legal"][..., 2] = True
    actions, memory = run(feed)
    assert np.isfinite(actions).all() and np.isfinite(memory).all()
    assert kind == "continuous" or (actions == 2).all()
