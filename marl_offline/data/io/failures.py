"""Whatever goes wrong inside a file's reader becomes an `InputError` that names the file."""

import errno
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from tokenize import TokenError
from zipfile import BadZipFile

from marl_offline.data.text import printable
from marl_offline.errors import InputError

# Libraries report damaged content with any of these.
DAMAGE = (
    *(OSError, EOFError, BadZipFile, zlib.error, SyntaxError, TokenError),
    *(ArithmeticError, AttributeError, LookupError, RuntimeError, TypeError, ValueError),
)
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
