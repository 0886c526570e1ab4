"""A file that cannot be read gives an `InputError` that names it. A reader's own bug does not."""

import errno
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from tokenize import TokenError
from typing import Any
from zipfile import BadZipFile

from pydantic import BaseModel, ValidationError

from marl_offline.data.text import printable
from marl_offline.errors import InputError

# Damaged content shows as any of these.
DAMAGE = (
    *(OSError, EOFError, BadZipFile, zlib.error, SyntaxError, TokenError),
    *(ArithmeticError, LookupError, RuntimeError, ValueError),
)
WRONG_CODE = (AttributeError, TypeError)
NOT_THE_FILES_FAULT = (errno.EACCES, errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EROFS)


@contextmanager
def reading(source: object) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(printable(f"{source}: {error}")) from None
    except DAMAGE as error:
        reason = " ".join(str(error).split())[:400]
        sound = getattr(error, "errno", None) in NOT_THE_FILES_FAULT
        guess = "" if sound else ", which may be damaged or cut short"
        raise InputError(printable(f"Cannot read {source}{guess}: {reason}")) from error
    except WRONG_CODE as error:
        error.add_note(printable(f"marl-offline failed while it read {source}. Please report it."))
        raise


@contextmanager
def decoding() -> Iterator[None]:
    """Around a library's call that takes types from a file, and so fails as wrong code would."""
    try:
        yield
    except WRONG_CODE as error:
        raise ValueError(str(error)) from error


def parse_header[Header: BaseModel](model: type[Header], values: Any, name: str) -> Header:
    """Check the types of what a file says about itself, before anything relies on them."""
    try:
        return model.model_validate(values)
    except ValidationError as error:
        first = error.errors()[0]
        key = ".".join(map(str, first["loc"]))
        raise InputError(f"{name} is damaged at '{key}': {first['msg']}.") from None
