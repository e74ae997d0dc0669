"""Reading a TOML file of bounded size."""

from __future__ import annotations

import itertools
import re
import sys
from pathlib import Path
from typing import Any

from driving.support.errors import InputError, one_line

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

MAX_BYTES = 1 << 20
MAX_KEY_PARTS = 16
MAX_DEPTH = 32

# An unclosed string matches too, so that no text is scanned twice.
_STRING_OR_COMMENT = re.compile(
    r'''"""(?:[^"\\]+|\\[\s\S]|"(?!""))*"{0,5}'''
    r"""|'''(?:[^']+|'(?!''))*'{0,5}"""
    r"""|"(?:[^"\\\n]+|\\.)*"?|'[^'\n]*'?|#.*"""
)


def read_toml(path: Path) -> dict[str, Any]:
    """In UTF-8, with or without a byte order mark, and with any line ends."""
    try:
        if path.stat().st_size > MAX_BYTES:
            raise ValueError(f"it is over {MAX_BYTES >> 20} MiB")
        text = path.read_text(encoding="utf-8-sig")
        _require_shallow(text)
        return tomllib.loads(text)
    except (OSError, ValueError) as error:
        raise InputError(f"{path} is not readable TOML ({one_line(error)}). Fix it, and save it as UTF-8.") from error


def _require_shallow(text: str) -> None:
    """The parser's time and memory grow with the square of a dotted key's length, and it recurses into brackets."""
    bare = _STRING_OR_COMMENT.sub("", text)
    if any(piece.count(".") >= MAX_KEY_PARTS for piece in re.split(r"[=,\n]", bare)):
        raise ValueError(f"a dotted key has more than {MAX_KEY_PARTS} parts")
    depths = itertools.accumulate(1 if bracket in "[{" else -1 for bracket in re.findall(r"[][{}]", bare))
    if any(depth > MAX_DEPTH for depth in depths):
        raise ValueError(f"arrays and tables are nested more than {MAX_DEPTH} deep")
