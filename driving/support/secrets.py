"""Keeping keys out of what is saved or shown."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from typing import Any
from urllib.parse import unquote

SECRET_NAME = re.compile(
    r"(token|secret|passw(or)?d|passphrase|credentials?|authorization|cookie|bearer"
    r"|(api|access|secret|private|auth|license|subscription)[_-]?key(_id)?|(^|[_-])(auth|pwd|key))$",
    re.IGNORECASE,
)
# A URL's user and password, and its query.
_IN_A_URL = re.compile(r"(?<=://)[^/]*(?=@)|(?<=\?).+", re.DOTALL)
_URL = re.compile(r"\s*[a-z][a-z0-9+.-]{0,30}://", re.IGNORECASE)
HIDDEN = "(hidden)"
_SHORTEST = 4  # characters; hiding a shorter text wherever it occurs would garble a message


def without_secrets(arguments: Mapping[str, Any]) -> dict[str, Any]:
    """At any depth, values that are named like one are hidden, and so are a URL's user, password and query."""
    return {key: HIDDEN if SECRET_NAME.search(str(key)) else _shown(value) for key, value in arguments.items()}


def _shown(value: Any) -> Any:
    if isinstance(value, Mapping):
        return without_secrets(value)
    if isinstance(value, (list, tuple)):
        return [_shown(item) for item in value]
    return _IN_A_URL.sub(HIDDEN, value) if isinstance(value, str) and _URL.match(value) else value


def scrubbed(text: str, arguments: Mapping[str, Any]) -> str:
    """A message without the secrets among these arguments, which an exception may have repeated."""
    for secret in sorted(set(_secrets(arguments, False)), key=len, reverse=True):
        text = text.replace(secret, HIDDEN) if len(secret) >= _SHORTEST else text
    return text


def _secrets(value: Any, is_secret: bool) -> Iterator[str]:
    if isinstance(value, Mapping):
        for key, item in value.items():
            yield from _secrets(item, is_secret or bool(SECRET_NAME.search(str(key))))
    elif isinstance(value, (list, tuple)):
        for item in value:
            yield from _secrets(item, is_secret)
    elif is_secret and isinstance(value, (str, int)) and not isinstance(value, bool):
        yield str(value)
    elif isinstance(value, str) and _URL.match(value):
        for part in _IN_A_URL.findall(value):
            yield from (part, password := part.partition(":")[2], unquote(password))
