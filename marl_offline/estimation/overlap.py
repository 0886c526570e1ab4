"""Whether a policy was trained on the episodes that judge it. Content decides, never a name."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from marl_offline.data.dataset import Dataset
from marl_offline.data.transforms.digests import recognises
from marl_offline.data.transforms.subsets import Subset, take_subset
from marl_offline.errors import InputError
from marl_offline.files import PathLike, expanded
from marl_offline.policy import Policy
from marl_offline.training.runs.folder import RunFolder

Origin = dict[str, Any]
Lineage = tuple[
    Any, list[Origin]
]  # some data that has a known content, and the subsets taken of it


def was_trained_on(data: Dataset, policy: Policy, source: Policy | PathLike) -> bool:
    """True if they share episodes, or come from the same data and no split keeps them apart.

    The second decides for tasks whose episodes recur by chance, and for policies without digests.
    """
    digests, origin = policy.origin.get("digests"), policy.origin.get("data") or {}
    if digests and recognises(digests, data):
        return True
    contents = [digests["sha256"]] if digests else _checkpointed(source)
    if contents and not digests and _with_same_subsets(data, origin) in contents:
        return True
    trained = [*_lineages(origin, []), *((content, []) for content in contents)]
    judged = [*_lineages(data.origin, []), (data.fingerprint, [])]
    return any(
        ours == theirs and not _split_apart(our_subsets, their_subsets)
        for ours, our_subsets in trained
        for theirs, their_subsets in judged
    )


def _checkpointed(source: Policy | PathLike) -> list[str]:
    if isinstance(source, Policy):
        return []
    checkpoint = RunFolder(expanded(source)).read_checkpoint()
    return checkpoint[0]["fingerprint"].split() if checkpoint else []  # online runs hash two inputs


def _with_same_subsets(data: Dataset, origin: Origin) -> str | None:
    """The hash that the training data would have, had it been chosen from this data."""
    with suppress(InputError):
        for subset in origin.get("subsets", ()):
            if subset["of_episodes"] != data.episodes:
                return None
            settings = {key: value for key, value in subset.items() if key in Subset.model_fields}
            data = take_subset(data, Subset.parse(settings))
        return data.fingerprint
    return None


def _lineages(origin: Origin, later: list[Origin]) -> Iterator[Lineage]:
    """What data came from: hashes of arrays, and the recipes of collections."""
    own = origin.get("subsets", ())
    subsets = [*own, *later]
    for place, subset in enumerate(own):
        if "of_sha256" in subset:
            yield subset["of_sha256"], subsets[place:]
    if "sha256" in origin:
        yield origin["sha256"], later
    if "merged" in origin:
        for part in origin["merged"]:
            yield from _lineages(part, subsets)
    elif origin.keys() & {"seed", "dataset_id"}:
        yield {key: origin[key] for key in origin.keys() - {"subsets", "sha256"}}, subsets


def _split_apart(ours: list[Origin], theirs: list[Origin]) -> bool:
    """Whether the first subsets in which they differ lie on two sides of one split."""
    for pair in zip(ours, theirs, strict=False):
        if _chosen(pair[0]) != _chosen(pair[1]):
            rest, held = sorted(pair, key=lambda subset: subset.get("part") == "holdout")
            sides = (rest.get("part"), held.get("part")) == (None, "holdout")
            same = ("by", "of_episodes", *["seed"] * (held.get("by") != "time"))
            alike = all(rest.get(key) == held.get(key) for key in same)
            return sides and alike and held["holdout"] <= rest.get("holdout", 0)
    return False


def _chosen(subset: Origin) -> Origin:
    return {key: value for key, value in subset.items() if key != "of_sha256"}
