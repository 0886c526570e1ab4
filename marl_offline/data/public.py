"""The names of public datasets, and where their authors keep them."""

HOSTS = {
    "d4rl": "https://rail.eecs.berkeley.edu/datasets/offline_rl/",
    "minari": "https://huggingface.co/datasets/farama-minari/",
    "og-marl": "https://huggingface.co/datasets/InstaDeepAI/og-marl/resolve/main/",
}

_LOCOMOTION = {
    f"{task}-{quality}-v2": f"gym_mujoco_v2/{task}_{quality.replace('-', '_')}-v2.hdf5"
    for task in ("ant", "halfcheetah", "hopper", "walker2d")
    for quality in ("random", "medium", "expert", "medium-replay", "medium-expert", "full-replay")
}
_ADROIT = {
    f"{task}-{quality}-v1": f"hand_dapg_v1/{task}-{quality}-v1.hdf5"
    for task in ("door", "hammer", "pen", "relocate")
    for quality in ("human", "cloned", "expert")
}
_MAZE2D = {
    f"maze2d-{maze}-v1": f"maze2d/maze2d-{maze}-sparse-v1.hdf5"
    for maze in ("umaze", "medium", "large")
}
_ANTMAZE = {
    f"antmaze-{name}-v2": (
        f"ant_maze_v2/Ant_maze_{maze}-maze_noisy_multistart_{name != 'umaze'}"
        f"_multigoal_{name.endswith('diverse')}_sparse_fixed.hdf5"
    )
    for maze, names in {
        "u": ("umaze", "umaze-diverse"),
        "big": ("medium-play", "medium-diverse"),
        "hardest": ("large-play", "large-diverse"),
    }.items()
    for name in names
}
D4RL_FILES = _LOCOMOTION | _ADROIT | _MAZE2D | _ANTMAZE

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
