"""Turns logs of people playing Overcooked into datasets for the `kitchen` task.

FOLDER holds one `LAYOUT.csv.gz` for each layout, with the columns game, step, layout, state,
joint_action, reward and next_state. Each becomes the dataset OUT/LAYOUT.
"""

import argparse
import csv
import gzip
from ast import literal_eval
from functools import cache
from pathlib import Path

import numpy as np
from marl_offline_envs.kitchen import VIEWS, Kitchen
from marl_offline_envs.kitchen_layouts import DIRECTIONS, INTERACT, LAYOUTS, POT, STAY
from marl_offline_envs.kitchen_rules import COOKING_STEPS, DISH, ONION, SOUP, SOUP_REWARD, Scene

import marl_offline as mo

LOGGED_SOUP_REWARD = 5
ITEMS = {"onion": ONION, "dish": DISH, "soup": SOUP}
MOVES = {(x, y): move for move, (y, x) in enumerate(DIRECTIONS.tolist())} | {(0, 0): STAY}
parsed = cache(literal_eval)  # people stand still a lot, so most texts recur


def read_games(path):
    """The layout's name or rows, and each game's steps in order."""
    with gzip.open(path, "rt", newline="") as file:
        steps = sorted(csv.DictReader(file), key=lambda step: int(step["step"]))
    games = {}
    for step in steps:
        games.setdefault(int(step["game"]), []).append(step)
    rows = parsed(steps[0]["layout"])
    name = next((name for name, known in LAYOUTS.items() if list(known) == rows), None)
    return name or rows, [games[number] for number in sorted(games)]


def scenes(layout, game):
    """A game's logged states, the final one included, as the copies of one scene."""
    states = [*(step["state"] for step in game), game[-1]["next_state"]]
    scene = Scene.opening(layout, len(states))

    def cell_of(thing):
        x, y = thing["position"]
        return y * layout.shape[1] + x

    for row, state in enumerate(map(parsed, states)):
        for cook, player in enumerate(state["players"]):
            scene.poses[row, cook] = 4 * cell_of(player) + MOVES[tuple(player["orientation"])]
            if held := player.get("held_object"):
                scene.held[row, cook] = ITEMS[held["name"]]
        for thing in state["objects"].values():
            if layout.kinds[cell := cell_of(thing)] == POT:
                _, scene.onions[row, cell], cooked = thing["state"]
                scene.cooked[row, cell] = min(cooked, COOKING_STEPS)
            else:
                scene.items[row, cell] = ITEMS[thing["name"]]
    return scene


def actions(game):
    """`[step, cook]`."""
    joint = (parsed(step["joint_action"]) for step in game)
    return np.array(
        [[INTERACT if own == "INTERACT" else MOVES[tuple(own)] for own in both] for both in joint]
    )


def rewards(game):
    return np.array([float(step["reward"]) for step in game]) * SOUP_REWARD / LOGGED_SOUP_REWARD


def dataset(path, observation="flat"):
    """Every game is an episode that ends in a time-out."""
    layout, games = read_games(path)
    arguments = {"layout": layout} | ({} if observation == "flat" else {"observation": observation})
    task = Kitchen(**arguments)
    frames = [task.observe(scenes(task.layout, game)) for game in games]
    seen, state = (np.concatenate([f[key] for f in frames]) for key in ("observations", "state"))
    data = mo.from_arrays(
        seen.reshape(-1, 2, *task.shape),
        np.concatenate([actions(game) for game in games]),
        np.concatenate([rewards(game) for game in games]),
        state=state,
        truncated=np.concatenate([np.arange(len(game)) == len(game) - 1 for game in games]),
        agents=task.possible_agents,
        action_space={"discrete": INTERACT + 1},
    )
    return data.changed(origin={"env": "kitchen", "env_args": arguments, "behaviour": "people"})


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("--observation", choices=VIEWS, default="flat")
    given = parser.parse_args()
    if not (paths := sorted(given.folder.glob("*.csv.gz"))):
        parser.error(f"{given.folder} has no .csv.gz files")
    for path in paths:
        name, data = path.name.removesuffix(".csv.gz"), dataset(path, given.observation)
        try:
            data.save(given.out / name)
        except mo.InputError as error:
            parser.error(str(error))
        pace = 400 * data.returns.sum() / data.steps
        print(f"{name}: {data.episodes} games, {data.steps} steps, {pace:.0f} per 400 steps")
