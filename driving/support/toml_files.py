"""Reading TOML as editors save it."""

from __future__ import annotations

import codecs
import sys
from pathlib import Path
from typing import Any

from driving.support.errors import InputError, one_line

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

MAX_BYTES = 1 << 20


def read_toml(path: Path) -> dict[str, Any]:
    """In UTF-8 or UTF-16, with or without a byte order mark, and with any line ends."""
    try:
        if path.stat().st_size > MAX_BYTES:
            raise ValueError(f"it is over {MAX_BYTES >> 20} MiB")
        content = path.read_bytes()
        marked = content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
        unmarked = "utf-16-le" if content[1:2] == b"\0" else "utf-16-be" if content[:1] == b"\0" else "utf-8-sig"
        text = content.decode("utf-16" if marked else unmarked)
        return tomllib.loads(text.replace("\r\n", "\n").replace("\r", "\n"))
    except (OSError, ValueError, RecursionError) as error:
        raise InputError(f"{path} is not readable TOML ({one_line(error)}). Fix it, and save it as UTF-8.") from error
