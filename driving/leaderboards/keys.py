"""Secrets: making, hashing and reading them."""

from __future__ import annotations

import hashlib
import json
import secrets
from pathlib import Path
from typing import Any

from driving.support.errors import InputError, one_line
from driving.support.files import PathLike

_LONGEST = 4096


def new_key() -> str:
    return secrets.token_hex(32)


def digest_of(content: Any) -> str:
    """Of any plain value. Our keys are random and long, so they need no slow hash."""
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()


def read_secret(path: PathLike, flag: str) -> str:
    try:
        with Path(path).expanduser().open(encoding="utf-8-sig") as file:
            secret = file.read(_LONGEST).strip()
    except UnicodeError:  # its message would show a byte of the secret
        raise InputError(f"{path} is not UTF-8 text. Save it as UTF-8, or check {flag}.") from None
    except (OSError, ValueError) as error:
        raise InputError(f"cannot read {path} ({one_line(error)}). Check {flag}.") from error
    if not secret:
        raise InputError(f"{path} is empty. Put the secret in it, or check {flag}.")
    return secret
