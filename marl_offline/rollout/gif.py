"""One episode as an animated picture."""

from pathlib import Path
from typing import Any

import numpy as np

from marl_offline.errors import InputError, require
from marl_offline.files import atomic, free_path
from marl_offline.rollout.behaviours import BehaviourFactory
from marl_offline.rollout.environments.interface import Environment
from marl_offline.rollout.episodes import start_seeds, steps

LONGEST_SIDE = 400
MAX_PICTURES = 1000
MILLISECONDS = 100


def save_gif(
    environment: Environment, behaviour: BehaviourFactory, seed: list[int], path: Path
) -> None:
    if path.suffix.lower() != ".gif":
        raise InputError(f"The path for 'gif' should end in .gif, unlike {path}.")
    path, images = free_path(path), require("PIL.Image", "gif")

    def picture() -> Any:
        try:
            pixels = environment.render()
        except Exception as error:  # each graphics library has its own, as for a missing display
            raise InputError(f"The environment failed to draw: {error!r}") from error
        if np.ndim(pixels) != 3:
            raise InputError(
                "The environment draws no picture. It needs a render_mode of 'rgb_array'."
            )
        image = images.fromarray(np.asarray(pixels, np.uint8))
        image.thumbnail((LONGEST_SIDE, LONGEST_SIDE))
        return image

    frame = environment.reset(start_seeds(seed, 1))
    first, played = picture(), steps(environment, behaviour(), frame, np.random.default_rng(seed))
    rest = (picture() for _ in zip(range(MAX_PICTURES - 1), played, strict=False))
    with atomic(path) as scratch:
        first.save(scratch, "GIF", save_all=True, append_images=rest, duration=MILLISECONDS, loop=0)
