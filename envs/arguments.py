"""Checks of the tasks' arguments."""


def require_counts(**counts: object) -> None:
    for name, count in counts.items():
        if isinstance(count, bool) or not isinstance(count, int) or count < 1:
            raise ValueError(f"{name} must be a positive whole number")


def require_flags(**flags: object) -> None:
    for name, flag in flags.items():
        if not isinstance(flag, bool):
            raise ValueError(f"{name} must be true or false")


def require_render_mode(render_mode: object) -> None:
    if render_mode not in (None, "rgb_array"):
        raise ValueError("the only render_mode is rgb_array")
