"""Vision-language models that answer in words: one in transformers, or one behind an OpenAI-compatible endpoint."""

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

from driving.models.forms import Form
from driving.support.arrays import Array
from driving.support.errors import InputError
from driving.support.outages import OutageError
from driving.support.plugins import require_extra

SMOL_VLM = "HuggingFaceTB/SmolVLM-256M-Instruct"
KEY_VARIABLE = "DRIVING_API_KEY"
_AT_ONCE = 8  # requests
_LONGEST_ANSWER = 1 << 20  # bytes
_LONGEST_PAUSE = 60.0  # s
_LOCAL_TOKENS = 128  # a local model is made to begin with its answer, and is stopped at the end of that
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


def load_vlm(model: str, url: str | None = None, device: str = "cpu", timeout: float = 30.0) -> WatchedVlm:
    return WatchedVlm(_Local(model, device) if url is None else _Endpoint(model, url, timeout))


class WatchedVlm:
    """Raises OutageError for a model that has never answered, or that has stopped answering."""

    def __init__(self, vlm: Vlm) -> None:
        self._vlm, self._has_answered, self._failures = vlm, False, 0

    def __call__(self, questions: Sequence[Question], needed: bool = False) -> list[str | NoAnswer]:
        """With `needed`, it does not let a call pass in which the model was not reached."""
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
            if self._failures + len(answers) < most and (is_cut or not needed):
                self._failures += len(answers)
                break
            if pause is None or is_cut:
                raise OutageError(
                    f"the VLM gives no answers: {failures[0]}. {failures[0].fix}, and repeat the command."
                )
            time.sleep(pause)
            answers[:1] = self._vlm(questions[:1])
        return answers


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


class _Local:
    def __init__(self, name: str, device: str) -> None:
        require_extra("vlm", f"the model {name}", "torch")
        from driving.models.devices import device_named
        from driving.models.pretrained import loading, quiet_transformers

        library, where = quiet_transformers(f"the model {name}"), device_named(device)
        options = {"trust_remote_code": False}
        with loading(name):
            dtype = "float32" if where.type == "cpu" else "auto"
            self._model = library.AutoModelForImageTextToText.from_pretrained(name, dtype=dtype, **options).to(where)
            self._processor = library.AutoProcessor.from_pretrained(name, **options)
        if hasattr(self._processor.image_processor, "do_image_splitting"):
            self._processor.image_processor.do_image_splitting = False  # it would enlarge a frame to 17 tiles

    def __call__(self, questions: Sequence[Question]) -> list[str | NoAnswer]:
        return [self._answer(question) for question in questions]

    def _answer(self, question: Question) -> str | NoAnswer:
        content = [*({"type": "image"} for _ in question.frames), {"type": "text", "text": question.text}]
        prompt = self._processor.apply_chat_template([{"role": "user", "content": content}], add_generation_prompt=True)
        images = list(map(Image.fromarray, question.frames))
        inputs = self._processor(text=prompt + question.opening, images=images, return_tensors="pt")
        inputs = inputs.to(self._model.device, self._model.dtype)
        most = min(question.tokens, _LOCAL_TOKENS)
        tokenizer, start = self._processor.tokenizer, inputs["input_ids"].shape[1]
        limits: dict[str, Any] = {"stop_strings": [question.ending], "tokenizer": tokenizer} if question.ending else {}
        if question.between:
            form = Form(tokenizer, [*question.between, question.ending])
            limits["prefix_allowed_tokens_fn"] = lambda _, tokens: form.allowed_after(tokens[start:].tolist())
        new = self._model.generate(**inputs, max_new_tokens=most, do_sample=False, **limits)[0, start:]
        if len(new) >= most:
            return CutAnswer()
        return question.opening + self._processor.decode(new, skip_special_tokens=True)


class _Endpoint:
    def __init__(self, model: str, url: str, timeout: float) -> None:
        require_url(url)
        key = os.environ.get(KEY_VARIABLE, "").strip()
        if not (key.isascii() and key.isprintable()):
            raise InputError(f"{KEY_VARIABLE} holds characters that no key has. Set it again.")
        self._client = httpx.Client(headers={"Authorization": f"Bearer {key}"} if key else {}, timeout=timeout)
        self._url = url.rstrip("/").removesuffix("/chat/completions") + "/chat/completions"
        self._model, self._timeout, self._not_before = model, timeout, 0.0

    def __call__(self, questions: Sequence[Question]) -> list[str | NoAnswer]:
        with ThreadPoolExecutor(_AT_ONCE) as pool:
            return list(pool.map(self._answer, questions))

    def _answer(self, question: Question) -> str | NoAnswer:
        time.sleep(max(self._not_before - time.monotonic(), 0.0))
        content = [*map(_as_part, question.frames), {"type": "text", "text": question.text}]
        request = {"model": self._model, "messages": [{"role": "user", "content": content}], "temperature": 0}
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
        return said if isinstance(said, str) else NoAnswer("the endpoint's answer is no chat completion")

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
