"""A gate's name. It becomes part of paths, keys and labels, so it is checked first."""

import re

from oodgate.errors import UsageError

NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9._-]{0,63}")


def checked_name(name: str) -> str:
    if not NAME.fullmatch(name):
        raise UsageError(
            "a gate's name has up to 64 letters, digits, '.', '_' and '-', and begins with a "
            f"letter or digit: not {name[:80]!r}"
        )
    return name
