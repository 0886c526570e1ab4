"""Whether a policy was trained on the episodes that judge it, as far as their records tell."""

from typing import Any

from marl_offline.data.dataset import Dataset
from marl_offline.files import PathLike, expanded
from marl_offline.policy import Policy
from marl_offline.training.folder import RunFolder

Origin = dict[str, Any]


def was_trained_on(data: Dataset, policy: Policy, source: Policy | PathLike) -> bool:
    """True if the content is the same, or the source is and no split keeps the two apart."""
    checkpoint = (
        None if isinstance(source, Policy) else RunFolder(expanded(source)).read_checkpoint()
    )
    origin = policy.origin.get("data") or {}
    content = checkpoint[0]["fingerprint"] if checkpoint else origin.get("sha256")
    if content and data.fingerprint in content.split():  # online runs hash two inputs
        return True
    if content and "file" in origin and origin == data.origin:  # another file of the same name
        return False
    return any(
        ours == theirs and not _split_apart(our_subsets, their_subsets)
        for ours, our_subsets in _sources(origin, [])
        for theirs, their_subsets in _sources(data.origin, [])
    )


def _sources(origin: Origin, later: list[Origin]) -> list[tuple[Origin, list[Origin]]]:
    """The files and collections that data came from, each with the subsets taken of it."""
    subsets = [*origin.get("subsets", ()), *later]
    if "merged" in origin:
        return [source for part in origin["merged"] for source in _sources(part, subsets)]
    source = {key: value for key, value in origin.items() if key not in ("subsets", "sha256")}
    return [(source, subsets)] if source.keys() & {"file", "seed", "dataset_id"} else []


def _split_apart(ours: list[Origin], theirs: list[Origin]) -> bool:
    """Whether the first subsets in which they differ lie on two sides of one split."""
    for pair in zip(ours, theirs, strict=False):
        if pair[0] != pair[1]:
            rest, held = sorted(pair, key=lambda subset: subset.get("part") == "holdout")
            sides = (rest.get("part"), held.get("part")) == (None, "holdout")
            alike = all(rest.get(key) == held.get(key) for key in ("seed", "of_episodes"))
            return sides and alike and held["holdout"] <= rest.get("holdout", 0)
    return False
