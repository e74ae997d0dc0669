"""A language model in transformers, with or without pictures."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any, Callable

import torch
from PIL import Image

from driving.models.devices import device_named, has_bfloat16
from driving.models.forms import Choices, Form
from driving.models.pretrained import loading, quiet_transformers
from driving.models.vlms import CutAnswer, NoAnswer, Question, chat
from driving.support.errors import InputError

_MOST_TOKENS = 128  # it is made to begin with its answer, and is stopped at the end of that
_AT_ONCE, _AT_ONCE_WITH_PICTURES = 32, 8


def takes_pictures(name: str) -> bool:
    with loading(name):
        config = quiet_transformers(f"the model {name}").AutoConfig.from_pretrained(name, trust_remote_code=False)
    return hasattr(config, "vision_config")


class LocalVlm:
    """It runs in bfloat16 where the device has that. With `layers`, its language part keeps only the first so many."""

    def __init__(self, name: str, device: str, layers: int = 0) -> None:
        library, where = quiet_transformers(f"the model {name}"), device_named(device)
        self.name, self.takes_pictures, options = name, takes_pictures(name), {"trust_remote_code": False}
        with loading(name):
            config = library.AutoConfig.from_pretrained(name, **options)
            text = config.get_text_config()
            if 0 < layers < text.num_hidden_layers:
                text.num_hidden_layers = layers
                if getattr(text, "layer_types", None):
                    text.layer_types = text.layer_types[:layers]
            kind = library.AutoModelForImageTextToText if self.takes_pictures else library.AutoModelForCausalLM
            dtype = torch.bfloat16 if has_bfloat16(where) else torch.float32
            self.model = kind.from_pretrained(name, config=config, dtype=dtype, **options).to(where)
            reader = library.AutoProcessor if self.takes_pictures else library.AutoTokenizer
            self.processor = reader.from_pretrained(name, **options)
        # With frozen weights and a sliced input, torch would copy the whole vocabulary's matrix for each row.
        self.model.get_output_embeddings().register_forward_pre_hook(lambda _, inputs: inputs[0].contiguous())
        self.tokenizer = getattr(self.processor, "tokenizer", self.processor)
        self.tokenizer.pad_token = self.tokenizer.pad_token or self.tokenizer.eos_token
        if not self.processor.chat_template:
            raise InputError(f"the model {name} has no chat template. Use one that was tuned on instructions.")
        if hasattr(getattr(self.processor, "image_processor", None), "do_image_splitting"):
            self.processor.image_processor.do_image_splitting = False  # it would enlarge a frame to 17 tiles
        self._choices = functools.cache(functools.partial(Choices, self.tokenizer))

    def precision(self) -> torch.autocast:
        """Adapters are stored in float32, and in this block compute as the rest does."""
        is_mixed = self.model.dtype == torch.bfloat16
        return torch.autocast(self.model.device.type, torch.bfloat16, enabled=is_mixed, cache_enabled=False)

    def __call__(self, questions: Sequence[Question]) -> list[str | NoAnswer]:
        if not self.takes_pictures and any(question.frames for question in questions):
            raise InputError(f"the model {self.name} takes no pictures. Give it input=text.")
        size = _AT_ONCE_WITH_PICTURES if self.takes_pictures else _AT_ONCE
        return [said for n in range(0, len(questions), size) for said in self._answers(questions[n : n + size])]

    def _answers(self, questions: Sequence[Question]) -> list[str | NoAnswer]:
        """They share their `ending` and `tokens`."""
        texts = [self._text(question) for question in questions]
        pictures = [list(map(Image.fromarray, question.frames)) for question in questions]
        options = {"padding": True, "padding_side": "left", "add_special_tokens": False, "return_tensors": "pt"}
        inputs = self.processor(text=texts, **({"images": pictures} if any(pictures) else {}), **options)
        inputs = {
            key: one.to(self.model.device, self.model.dtype if one.is_floating_point() else None)
            for key, one in inputs.items()
        }
        first, start, forms = questions[0], inputs["input_ids"].shape[1], [*map(self._form, questions)]
        limits: dict[str, Any] = {"stop_strings": [first.ending], "tokenizer": self.tokenizer} if first.ending else {}
        if all(forms):
            limits["prefix_allowed_tokens_fn"] = lambda n, tokens: forms[n](tokens[start:].tolist())  # type: ignore[misc]
        most, pad = min(first.tokens, _MOST_TOKENS), self.tokenizer.pad_token_id
        with self.precision():
            tokens = self.model.generate(**inputs, max_new_tokens=most, do_sample=False, pad_token_id=pad, **limits)
        return [
            CutAnswer()
            if len(its) >= most and its[-1] != pad
            else question.opening + self.tokenizer.decode(its, skip_special_tokens=True)
            for question, its in zip(questions, tokens[:, start:].tolist())
        ]

    def _text(self, question: Question) -> str:
        messages: list[dict[str, Any]] = chat(question.system, question.text)
        if self.takes_pictures:
            messages = [{**one, "content": [{"type": "text", "text": one["content"]}]} for one in messages]
            messages[-1]["content"][:0] = [{"type": "image"} for _ in question.frames]
        text = self.processor.apply_chat_template(messages, add_generation_prompt=True, tokenize=False)
        return f"{text}{question.opening}"

    def _form(self, question: Question) -> Callable[[Sequence[int]], list[int]] | None:
        if question.between:
            return Form(self.tokenizer, [*question.between, question.ending]).allowed_after
        return self._choices(tuple(question.choices)).allowed_after if question.choices else None
