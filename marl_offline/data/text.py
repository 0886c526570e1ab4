"""Names that come from users' files."""

import re
import unicodedata


def printable(text: str) -> str:
    """One line that cannot drive a terminal."""
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)


def visible(text: str) -> str:
    """Without the characters that take no room, such as a zero-width space."""
    if text.isascii():
        return text
    return "".join(c for c in text if unicodedata.category(c) != "Cf")


def trimmed(text: str) -> str:
    """Without spaces, tabs and invisible characters at its ends."""
    text = unicodedata.normalize("NFC", text).strip()
    if text.isprintable():
        return text
    return text.strip("".join(c for c in text if c.isspace() or not visible(c) or c < " "))


def spellings(names: list[str]) -> list[str]:
    """Each name, but one with a stray tab or the like inside becomes the name that it resembles."""
    names = list(map(trimmed, names))
    if all(map(str.isprintable, names)):
        return names
    keys = ["".join(visible(name).split()) for name in names]
    usual: dict[str, str] = {}
    for key, name in sorted(zip(keys, names, strict=True), key=lambda p: not p[1].isprintable()):
        usual.setdefault(key, name)
    return [n if n.isprintable() else usual[key] for key, n in zip(keys, names, strict=True)]


def essence(name: str) -> str:
    """The same for names that differ only in case, letter width or closing punctuation."""
    return re.sub(r"\W+$", "", unicodedata.normalize("NFKC", name).casefold())


def natural_order(name: str) -> tuple[list[str | int], str]:
    """A sort key that puts `obs_2` before `obs_10`."""
    parts = re.split(r"(\d{1,18})", name)
    return [int(part) if index % 2 else part for index, part in enumerate(parts)], name


def listed(items: list[str], most: int = 8) -> str:
    more = f" and {len(items) - most:,} more" if len(items) > most else ""
    return ", ".join(items[:most]) + more


def abridged(names: list[str]) -> str:
    """A list as Python shows it, without the middle of a long one."""
    return str(names) if len(names) <= 4 else f"[{names[0]!r}, ..., {names[-1]!r}] ({len(names)})"
