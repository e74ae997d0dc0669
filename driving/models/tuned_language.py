"""A pretrained language model with LoRA adapters, which are all that its checkpoint holds of it."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import peft
from torch import nn

from driving.models.files import ADAPTER, POLICY, read_checkpoint, write_checkpoint
from driving.models.local_vlm import LocalVlm
from driving.support.errors import InputError, one_line

KIND = "language"


class TunedLanguageModel:
    """`task` is stored beside the weights, for the planner. `network` has the adapters alone."""

    def __init__(self, name: str, layers: int, rank: int, task: Mapping[str, Any], device: str) -> None:
        self.name = str(Path(name).expanduser().absolute()) if Path(name).expanduser().is_dir() else name
        self.layers, self.rank, self.task = layers, rank, task
        self.vlm = LocalVlm(self.name, device, layers)
        # The image tower stays as it is, and then needs no backward pass.
        lora = peft.LoraConfig(
            task_type="CAUSAL_LM",
            r=rank,
            lora_alpha=2 * rank,
            target_modules="all-linear",
            exclude_modules=".*(vision|visual).*" if self.vlm.takes_pictures else None,
        )
        self.vlm.model = peft.get_peft_model(self.vlm.model, lora).eval()
        for module in self.vlm.model.modules():
            if isinstance(module, peft.tuners.lora.LoraLayer):
                module.cast_input_dtype_enabled = False  # `precision` casts the small weights instead
        adapters = {name: one for name, one in self.vlm.model.named_parameters() if one.requires_grad}
        self.network = nn.ParameterDict({name.replace(".", "/"): one for name, one in adapters.items()})

    @classmethod
    def load(cls, path: Path, device: str, base: str | None = None) -> TunedLanguageModel:
        """`base` is where its pretrained model is now."""
        config, weights = read_checkpoint(path, KIND)
        try:
            model = cls(base or config["base"], config["layers"], config["rank"], config["task"], device)
            model.network.load_state_dict(weights)
        except (KeyError, TypeError, RuntimeError) as error:
            raise InputError(f"{path} does not fit its model ({one_line(error, 200)}). Train it again.") from error
        return model

    def save_in(self, folder: Path, **about: Any) -> None:
        config = {"base": self.name, "layers": self.layers, "rank": self.rank, "task": self.task, **about}
        write_checkpoint(folder / POLICY, KIND, config, self.network.state_dict())
        self.vlm.model.save_pretrained(folder / ADAPTER, save_embedding_layers=False)
