"""The names of public datasets, where their authors keep them, and what they were logged in."""

import re
from collections.abc import Mapping
from typing import Any

from marl_offline.errors import unknown

D4RL_HOST = "https://rail.eecs.berkeley.edu/datasets/offline_rl"
MINARI_OWNER = "farama-minari"
OG_MARL_REPOSITORY = "InstaDeepAI/og-marl"

_WALKERS = ("ant", "halfcheetah", "hopper", "walker2d")
_QUALITIES = ("random", "medium", "expert", "medium-replay", "medium-expert")
_HANDS = ("door", "hammer", "pen", "relocate")
_MAZES = ("umaze", "medium", "large")


def _locomotion() -> dict[str, str]:
    files: dict[str, str] = {}
    for task in _WALKERS:
        for quality in (*_QUALITIES, "full-replay"):
            stem = f"{task}_{quality.replace('-', '_')}"
            files |= {f"{task}-{quality}-{v}": f"gym_mujoco_{v}/{stem}-{v}" for v in ("v1", "v2")}
            if quality in _QUALITIES:
                files[f"{task}-{quality}-v0"] = f"gym_mujoco/{stem}"
                files[f"bullet-{task}-{quality}-v0"] = f"bullet/bullet-{stem}"
        files[f"{task}-medium-replay-v0"] = f"gym_mujoco/{task.removesuffix('2d')}_mixed"
    return files | {"ant-random-expert-v0": "gym_mujoco/ant_random_expert"}


def _adroit() -> dict[str, str]:
    first = {"human": "v0_demos_clipped", "cloned": "demos-v0-bc-combined"}
    first["expert"] = "v0_expert_clipped"
    files = {}
    for task in _HANDS:
        for quality, stem in first.items():
            files[f"{task}-{quality}-v0"] = f"hand_dapg/{task}-{stem}"
            files[f"{task}-{quality}-v1"] = f"hand_dapg_v1/{task}-{quality}-v1"
    return files


def _maze2d() -> dict[str, str]:
    files = {}
    for ending, rewards in (("", "sparse"), ("-dense", "dense")):
        for maze in (*_MAZES, "open"):
            files[f"maze2d-{maze}{ending}-v0"] = f"maze2d/maze2d-{maze}-{rewards}"
            files[f"bullet-maze2d-{maze}-v0"] = f"bullet/bullet-maze2d-{maze}-sparse"
        for maze in (*_MAZES, *(f"eval-{maze}" for maze in _MAZES)):
            files[f"maze2d-{maze}{ending}-v1"] = f"maze2d/maze2d-{maze}-{rewards}-v1"
    return files


def _antmaze() -> dict[str, str]:
    files = {}
    for maze, title in zip(_MAZES, ("u-maze", "big-maze", "hardest-maze"), strict=True):
        for name in (maze if maze == "umaze" else f"{maze}-play", f"{maze}-diverse"):
            kind = f"noisy_multistart_{name != 'umaze'}_multigoal_{'diverse' in name}_sparse"
            files[f"antmaze-{name}-v0"] = f"ant_maze_new/Ant_maze_{title}_{kind}"
            files[f"antmaze-{name}-v1"] = f"ant_maze_v1/Ant_maze_{maze}_{kind}"
            files[f"antmaze-{name}-v2"] = f"ant_maze_v2/Ant_maze_{title}_{kind}_fixed"
    return files


_OTHER_D4RL = {
    "kitchen-complete-v0": "kitchen/mini_kitchen_microwave_kettle_light_slider-v0",
    "kitchen-partial-v0": "kitchen/kitchen_microwave_kettle_light_slider-v0",
    "kitchen-mixed-v0": "kitchen/kitchen_microwave_kettle_bottomburner_light-v0",
    "minigrid-fourrooms-v0": "minigrid/minigrid4rooms",
    "minigrid-fourrooms-random-v0": "minigrid/minigrid4rooms_random",
    "flow-ring-random-v0": "flow/flow-ring-v0-random",
    "flow-ring-controller-v0": "flow/flow-ring-v0-idm",
    "flow-merge-random-v0": "flow/flow-merge-v0-random",
    "flow-merge-controller-v0": "flow/flow-merge-v0-idm",
    "carla-lane-v0": "carla/carla_lane_follow_flat-v0",
    "carla-town-v0": "carla/carla_town_subsamp_flat-v0",
    "carla-town-full-v0": "carla/carla_town_flat-v0",
}
D4RL_FILES = {
    name: f"{stem}.hdf5"
    for name, stem in (_locomotion() | _adroit() | _maze2d() | _antmaze() | _OTHER_D4RL).items()
}

_OG_MARL = {
    "core/smac_v1": "3m 8m 5m_vs_6m 2s3z 3s5z_vs_3s6z",
    "core/smac_v2": "terran_5_vs_5 terran_10_vs_10 zerg_5_vs_5",
    "core/mamujoco": "2halfcheetah 2ant",
    "core/gymnasium_mamujoco": "2ant 4ant 2halfcheetah 6halfcheetah 2walker 3hopper",
    "core/flatland": "20_trains 30_trains",
    "prior_work/cfcql/smac_v1": "2s3z 3s_vs_5z 5m_vs_6m 6h_vs_8z",
    "prior_work/omar/mpe": "simple_spread simple_tag simple_world",
    "prior_work/omar/mamujoco": "2halfcheetah",
    "prior_work/omiga/smac_v1": "2c_vs_64zg 5m_vs_6m 6h_vs_8z corridor",
    "prior_work/omiga/mamujoco": "2ant 3hopper 6halfcheetah",
    "prior_work/alberdice/rware": "tiny-2ag tiny-4ag tiny-6ag small-2ag small-4ag small-6ag",
}
OG_MARL_FILES = {
    f"{folder.partition('/')[2]}/{scenario}": f"{folder}/{scenario}.zip"
    for folder, scenarios in _OG_MARL.items()
    for scenario in scenarios.split()
}


def og_marl_scenario(name: str) -> tuple[str, str]:
    """The key in `OG_MARL_FILES` and the quality, if any, of a name in one of OG-MARL's forms."""
    plain = re.sub(r"^(og_marl|core|prior_work)/|\.(vlt|zip)(?=/|$)|/$", "", name)
    plain = re.sub(r"^(\w+)_(alberdice|cfcql|omar|omiga)/", r"\2/\1/", plain)
    scenario, _, quality = (plain, "", "") if plain in OG_MARL_FILES else plain.rpartition("/")
    if scenario not in OG_MARL_FILES or not re.fullmatch(r"[-\w]*", quality):
        raise unknown("OG-MARL dataset", name, OG_MARL_FILES)
    return scenario, quality


def lookalike_warnings(file: str, env: str, arguments: Mapping[str, Any]) -> list[str]:
    """Warn of an environment that has the spaces of a public file, but is another task."""
    if re.match(r"(tiny|small)-\dag\.vlt/", file) and "rware" in env:
        return [
            f"AlberDICE logged {file} in its own warehouse, whose rewards are shaped. "
            f"Returns in {env} are not comparable with the data's or with published ones."
        ]
    ant = re.fullmatch(r"ant[-_][-\w]+-v2\.hdf5", file) and env.endswith(":Ant-v4")
    if ant and "contact_force_range" not in arguments:
        return [
            f"The contact forces in D4RL's {file} are all zero, and Ant-v4's are not. "
            "Set env_args.contact_force_range=[0,0] to match them."
        ]
    return []
