"""Asking a language model, with or without pictures: behind an OpenAI-compatible endpoint, or in `local_vlm`."""

from __future__ import annotations

import base64
import io
import json
import os
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple, Protocol

import httpx
from PIL import Image

from driving.support.arrays import Array
from driving.support.errors import InputError
from driving.support.outages import OutageError
from driving.support.plugins import require_extra
from driving.support.secrets import scrubbed

SMOL_VLM, SMOL_LM = "HuggingFaceTB/SmolVLM-256M-Instruct", "HuggingFaceTB/SmolLM2-135M-Instruct"
KEY_VARIABLE = "DRIVING_API_KEY"
_AT_ONCE = 8  # requests
_LONGEST_ANSWER = 1 << 20  # bytes
_LONGEST_PAUSE = 60.0  # s
_MOST_FAILURES, _MOST_AT_FIRST = 20, 3  # in a row, which end a run; and before the first answer
_RETRY_PAUSES = (0.2, 1.0)  # s
_CUT_SHORT = ("length", "max_tokens", "model_length", "content_filter", "abort", "error")  # of finish_reason
_FIXES = {
    **dict.fromkeys((401, 403), f"Set {KEY_VARIABLE} to a key that it accepts"),
    404: "Check the model's name, and that url is the endpoint's base, as in http://localhost:11434/v1",
    **dict.fromkeys((400, 422), "Check that it has this model, and that the model takes images"),
}


class Question(NamedTuple):
    frames: Sequence[Array]  # each (H, W, 3) uint8
    text: str
    opening: str = ""  # how the answer must begin, where that can be forced
    ending: str = ""  # after which the answer is whole, where it can be stopped
    between: Sequence[str] = ()  # if given, all that lies between those two is numbers with these texts between them
    tokens: int = 1024  # at most
    system: str = ""
    choices: Sequence[str] = ()  # if given, the whole answer is one of these, where that can be forced


class NoAnswer(Exception):
    """The message is the cause, and never holds what a server sent: that may repeat the key."""

    fix = "Check that it is running and that url is its address, or raise timeout"
    refused = False  # asking again would not help


class CutAnswer(NoAnswer):
    """The model had more to say. What it said so far may end in the middle of a number."""

    fix = "Use a model that answers briefly, or turn its reasoning off"

    def __init__(self) -> None:
        super().__init__("the VLM's answer was cut short")


class Vlm(Protocol):
    def __call__(self, questions: Sequence[Question]) -> list[str | NoAnswer]: ...


def chat(system: str, text: str) -> list[dict[str, Any]]:
    return [*[{"role": "system", "content": system}] * bool(system), {"role": "user", "content": text}]


def load_vlm(model: str, url: str | None = None, device: str = "cpu", timeout: float = 30.0) -> WatchedVlm:
    if url is not None:
        return WatchedVlm(_Endpoint(model, url, timeout))
    require_extra("vlm", f"the model {model}", "torch")
    from driving.models.local_vlm import LocalVlm

    return WatchedVlm(LocalVlm(model, device))


class WatchedVlm:
    """Raises OutageError for a model that has never answered, or that has stopped answering."""

    def __init__(self, vlm: Vlm) -> None:
        self._vlm, self._has_answered, self._failures = vlm, False, 0

    def insisting(self, questions: Sequence[Question]) -> list[str | NoAnswer]:
        """For a driver, which needs every answer. The only failure that it gives is a CutAnswer."""
        answers = self._vlm(questions) if questions else []
        for pause in (*_RETRY_PAUSES, None):
            lost = {n: one for n, one in enumerate(answers) if type(one) is NoAnswer}
            if not lost:
                break
            if pause is None:
                raise _outage(next(iter(lost.values())))
            time.sleep(pause)
            for n, answer in zip(lost, self._vlm([questions[n] for n in lost])):
                answers[n] = answer
        return answers

    def __call__(self, questions: Sequence[Question]) -> list[str | NoAnswer]:
        """For labels, of which some may be lost."""
        if not questions:
            return []
        answers = self._vlm(questions)
        for pause in (*_RETRY_PAUSES, None):
            failures = [answer for answer in answers if isinstance(answer, NoAnswer)]
            if len(failures) < len(answers):
                self._has_answered, self._failures = True, 0
                break
            is_cut = any(isinstance(failure, CutAnswer) for failure in failures)
            most = _MOST_FAILURES if self._has_answered or is_cut else 0 if failures[0].refused else _MOST_AT_FIRST
            if self._failures + len(answers) < most:
                self._failures += len(answers)
                break
            if pause is None or is_cut:
                raise _outage(failures[0])
            time.sleep(pause)
            answers[:1] = self._vlm(questions[:1])
        return answers


def _outage(failure: NoAnswer) -> OutageError:
    return OutageError(f"the VLM gives no answers: {failure}. {failure.fix}, and repeat the command.")


def require_url(url: Any) -> None:
    """The message leaves the URL out, since it may hold a key."""
    try:
        parsed = httpx.URL(url)
    except (httpx.InvalidURL, TypeError):
        parsed = httpx.URL()
    if parsed.scheme not in ("http", "https") or not parsed.host:
        raise InputError("url must be an endpoint's base, as in http://localhost:11434/v1")
    if parsed.userinfo or parsed.query or parsed.fragment:
        raise InputError(f"url is saved with the run, so it may hold no password or query. Set {KEY_VARIABLE} instead.")


class _Endpoint:
    def __init__(self, model: str, url: str, timeout: float) -> None:
        require_url(url)
        key = os.environ.get(KEY_VARIABLE, "").strip()
        if not (key.isascii() and key.isprintable()):
            raise InputError(f"{KEY_VARIABLE} holds characters that no key has. Set it again.")
        self._client = httpx.Client(headers={"Authorization": f"Bearer {key}"} if key else {}, timeout=timeout)
        self._url = url.rstrip("/").removesuffix("/chat/completions") + "/chat/completions"
        self._model, self._key, self._timeout, self._not_before = model, key, timeout, 0.0

    def __call__(self, questions: Sequence[Question]) -> list[str | NoAnswer]:
        with ThreadPoolExecutor(_AT_ONCE) as pool:
            return list(pool.map(self._answer, questions))

    def _answer(self, question: Question) -> str | NoAnswer:
        time.sleep(max(self._not_before - time.monotonic(), 0.0))
        content = [*map(_as_part, question.frames), {"type": "text", "text": question.text}]
        messages = chat(question.system, question.text)
        messages[-1]["content"] = content if question.frames else question.text
        request = {"model": self._model, "messages": messages, "temperature": 0}
        try:
            completion = json.loads(self._post({**request, "max_tokens": question.tokens}))
            choice, used = completion["choices"][0], (completion.get("usage") or {}).get("completion_tokens") or 0
            if str(choice.get("finish_reason")).lower() in _CUT_SHORT or used >= question.tokens:
                return CutAnswer()
            said = choice["message"]["content"]
        except NoAnswer as failure:
            return failure
        except httpx.TimeoutException:
            return NoAnswer("the endpoint timed out")
        except httpx.HTTPError as error:
            return NoAnswer(f"the endpoint could not be reached ({type(error).__name__})")
        except (ValueError, AttributeError, LookupError, TypeError, RecursionError):
            said = None
        if not isinstance(said, str):
            return NoAnswer("the endpoint's answer is no chat completion")
        return scrubbed(said, {"api_key": self._key})  # a run keeps what was said

    def _post(self, request: dict[str, Any]) -> bytes:
        body, deadline = b"", time.monotonic() + self._timeout
        with self._client.stream("POST", self._url, json=request) as response:
            if response.status_code == 429:
                asked = response.headers.get("retry-after", "")
                self._not_before = time.monotonic() + min(float(asked) if asked.isdecimal() else 1.0, _LONGEST_PAUSE)
            if response.status_code != 200:
                refusal = NoAnswer(f"the endpoint answered {response.status_code}")
                refusal.fix = _FIXES.get(response.status_code, "See its log for the cause")
                refusal.refused = response.status_code in _FIXES
                raise refusal
            for piece in response.iter_bytes():
                body += piece
                if len(body) > _LONGEST_ANSWER or time.monotonic() > deadline:
                    raise NoAnswer("the endpoint's answer did not end")
        return body


def _as_part(frame: Array) -> dict[str, Any]:
    content = io.BytesIO()
    Image.fromarray(frame).save(content, "PNG", compress_level=1)
    url = f"data:image/png;base64,{base64.b64encode(content.getvalue()).decode()}"
    return {"type": "image_url", "image_url": {"url": url}}
