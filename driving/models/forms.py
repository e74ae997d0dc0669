"""Constrained decoding: a local model fills numbers into a fixed text, since a small one strays from the format."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Any

_BEGUN, _WHOLE = re.compile(r"-?(\d(\.\d{0,3})?)?"), re.compile(r"-?\d(\.\d{1,3})?")


class Form:
    """A number from -9.999 to 9.999, and then each of `texts` in turn with another number between them."""

    def __init__(self, tokenizer: Any, texts: Sequence[str]) -> None:
        self._texts = [tokenizer.encode(text, add_special_tokens=False) for text in texts]
        self._characters = {tokenizer.encode(one, add_special_tokens=False)[-1]: one for one in "0123456789.-"}

    def allowed_after(self, tokens: Sequence[int]) -> list[int]:
        """The tokens that may follow those that the model has said."""
        rest = list(tokens)
        for text in self._texts:
            number = ""
            while rest and rest[0] in self._characters:
                number += self._characters[rest.pop(0)]
            if not rest:
                more = [token for token, one in self._characters.items() if _BEGUN.fullmatch(number + one)]
                return more + text[:1] * bool(_WHOLE.fullmatch(number))
            if len(rest) < len(text):
                return [text[len(rest)]]
            del rest[: len(text)]
        return list(self._texts[-1][-1:])


class Choices:
    """One of these whole texts."""

    def __init__(self, tokenizer: Any, texts: Sequence[str]) -> None:
        self._end, self._next = tokenizer.eos_token_id, dict[tuple[int, ...], set[int]]()
        for text in texts:
            tokens = tokenizer.encode(text, add_special_tokens=False)
            for n, token in enumerate(tokens):
                self._next.setdefault(tuple(tokens[:n]), set()).add(token)

    def allowed_after(self, tokens: Sequence[int]) -> list[int]:
        return list(self._next.get(tuple(tokens), [self._end]))
