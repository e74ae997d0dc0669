"""Other people's models that embed images and sentences in one space: CLIP and SigLIP, from either library."""

from __future__ import annotations

import contextlib
import functools
import json
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn
from torch.nn import functional

from driving.models.devices import device_named
from driving.support.arrays import Array
from driving.support.errors import InputError, one_line
from driving.support.files import cache_folder, read_npz, text_hash, write_npz
from driving.support.plugins import require_extra

OPEN_CLIP = "open_clip:"
_BATCH = 32


@contextlib.contextmanager
def loading(name: str) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except Exception as error:  # hubs, readers and tokenizers each raise their own
        raise InputError(f"cannot load the model {name} ({one_line(error, 300)}). Check its name.") from error


def quiet_transformers(purpose: str) -> Any:
    require_extra("vlm", purpose, "transformers")
    import transformers

    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    return transformers


class Pretrained:
    """With `size`, images are that many pixels square, in place of the model's own."""

    model: Any
    tower: nn.Module  # for images

    def __init__(self, name: str, device: str, size: int | None) -> None:
        self.name, self.device, self._size = name, device_named(device), size
        with loading(name):
            self._load()
            self.model.to(self.device).eval().requires_grad_(False)
            self.scale = float(self.model.logit_scale.exp())

    def _load(self) -> None:
        raise NotImplementedError

    def _images(self, frames: Array) -> Tensor:
        raise NotImplementedError

    def _sentences(self, sentences: list[str]) -> Tensor:
        raise NotImplementedError

    def embed(self, frames: Array) -> Tensor:
        """(B, D) of unit length, from (B, H, W, 3) uint8."""
        return functional.normalize(self._images(frames))

    @torch.no_grad()
    def images(self, frames: Array) -> Array:
        return torch.cat([self.embed(frames[i : i + _BATCH]) for i in range(0, len(frames), _BATCH)]).cpu().numpy()

    @torch.no_grad()
    def sentences(self, sentences: Sequence[str]) -> Array:
        parts = [self._sentences(list(sentences[i : i + _BATCH])) for i in range(0, len(sentences), _BATCH)]
        return functional.normalize(torch.cat(parts)).cpu().numpy()

    def last_layers(self, count: int) -> dict[str, nn.Parameter]:
        """Of the image tower: its last blocks, and all that follows them."""
        stacks = [module for module in self.tower.modules() if isinstance(module, (nn.ModuleList, nn.Sequential))]
        stack = max(stacks, key=lambda module: sum(parameter.numel() for parameter in module.parameters()))
        first = next(nn.ModuleList(list(stack)[-count:]).parameters())
        ordered = list(self.tower.named_parameters())
        return dict(ordered[[parameter is first for _, parameter in ordered].index(True) :])


class _InTransformers(Pretrained):
    def _load(self) -> None:
        library = quiet_transformers(f"the model {self.name}")
        self.model = library.AutoModel.from_pretrained(self.name, dtype=torch.float32, trust_remote_code=False)
        if not hasattr(self.model, "logit_scale") or not hasattr(self.model, "vision_model"):
            raise InputError(f"{self.name} is a {type(self.model).__name__}. A scorer must be a CLIP or a SigLIP.")
        self.tower = self.model.vision_model
        self._processor = library.AutoProcessor.from_pretrained(self.name, trust_remote_code=False)

    def _images(self, frames: Array) -> Tensor:
        as_they_are = {"do_resize": False, "do_center_crop": False} if self._size else {}
        pixels = self._processor.image_processor(list(map(Image.fromarray, frames)), return_tensors="pt", **as_they_are)
        resized = {"interpolate_pos_encoding": True} if self._size else {}
        return self.model.get_image_features(**pixels.to(self.device), **resized).pooler_output

    def _sentences(self, sentences: list[str]) -> Tensor:
        # SigLIP reads its last position, so it needs the padding that it was trained with.
        longest = self.model.config.text_config.max_position_embeddings
        options = {"padding": "max_length", "max_length": longest, "truncation": True, "return_tensors": "pt"}
        tokens = self._processor.tokenizer(sentences, **options)
        return self.model.get_text_features(input_ids=tokens["input_ids"].to(self.device)).pooler_output


class _InOpenClip(Pretrained):
    def _load(self) -> None:
        require_extra("vlm", f"the model {self.name}", "open_clip")
        import open_clip

        name, weights = self.name.removeprefix(OPEN_CLIP), None
        if not name.startswith(("hf-hub:", "local-dir:")):
            name, _, weights = name.partition(":")
            if not weights:
                raise InputError(f"{self.name} names no weights. Write it as {OPEN_CLIP}ViT-B-16:laion2b_s34b_b88k.")
        self.model, _, self._prepare = open_clip.create_model_and_transforms(name, weights, force_image_size=self._size)
        if name.startswith("hf-hub:"):  # by its name, transformers would also ask for a config that it does not have
            from huggingface_hub import snapshot_download

            files = ["*.json", "*.txt", "*.model"]
            name = "local-dir:" + snapshot_download(name.removeprefix("hf-hub:"), allow_patterns=files)
        self.tower, self._tokenizer = self.model.visual, open_clip.get_tokenizer(name)

    def _images(self, frames: Array) -> Tensor:
        pixels = torch.stack([self._prepare(Image.fromarray(frame)) for frame in frames])
        return self.model.encode_image(pixels.to(self.device))

    def _sentences(self, sentences: list[str]) -> Tensor:
        return self.model.encode_text(self._tokenizer(sentences).to(self.device))


def load_pretrained(name: str, device: str = "cpu", size: int | None = None) -> Pretrained:
    return (_InOpenClip if name.startswith(OPEN_CLIP) else _InTransformers)(name, device, size)


def model_stamp(name: str) -> list[Any]:
    """What tells one model from another, for caches. A model on this machine may be written again."""
    path = Path(name.rpartition(":")[2] if name.startswith(OPEN_CLIP) else name)
    files = sorted(path.iterdir()) if path.is_dir() else [path] * path.is_file()
    return [name, *((str(file.absolute()), file.stat().st_mtime_ns) for file in files)]


class Reader:
    """A model's sentences, which loads the model only for those that were never embedded."""

    def __init__(self, name: str, device: str, model: Pretrained | None = None) -> None:
        self._name = name
        self._model = functools.cache(lambda: model or load_pretrained(name, device))
        self.passing = functools.lru_cache(4096)(lambda sentence: self._model().sentences([sentence])[0])

    def lasting(self, sentences: Sequence[str]) -> Array:
        """(N, D), which the cache folder keeps."""
        path = cache_folder() / "sentences" / f"{text_hash(json.dumps([model_stamp(self._name), sentences]))}.npz"
        with contextlib.suppress(InputError):
            return read_npz(path, "sentences", 1)[1]["embeddings"]
        embeddings = np.asarray(self._model().sentences(sentences))
        with contextlib.suppress(OSError):
            write_npz(path, {"kind": "sentences", "format": 1}, {"embeddings": embeddings})
        return embeddings
