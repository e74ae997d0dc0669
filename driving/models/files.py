"""Checkpoints: safetensors, with their config as JSON in the metadata."""

from __future__ import annotations

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from driving.support.errors import InputError, one_line
from driving.support.file_reads import note_read
from driving.support.files import require_format, write_atomically

FORMAT = 1
SUFFIX = ".safetensors"
POLICY, RESUME, METRICS = f"policy{SUFFIX}", f"resume{SUFFIX}", "metrics.json"  # in a run's folder
ADAPTER = "adapter"  # a language model's, as PEFT stores it
REWARD_MODEL = f"reward_model{SUFFIX}"


def write_checkpoint(path: Path, kind: str, config: Mapping[str, Any], tensors: Mapping[str, Any]) -> None:
    from safetensors.torch import save

    # Copies, because safetensors refuses tensors that share memory, as tied weights do.
    copies = {name: tensor.detach().cpu().contiguous().clone() for name, tensor in tensors.items()}
    write_atomically(path, save(copies, {"driving": json.dumps({"kind": kind, "format": FORMAT, **config})}))


def read_config(path: Path, kind: str) -> dict[str, Any]:
    return read_checkpoint(path, kind, None)[0]


def kind_of(path: Path) -> Any:
    return read_checkpoint(path, None, None)[0].get("kind")


def read_checkpoint(
    path: Path, kind: str | None, framework: str | None = "pt"
) -> tuple[dict[str, Any], dict[str, Any]]:
    """Its config, and its tensors for torch or for numpy ("np"); or with None, no tensors."""
    from safetensors import safe_open

    note_read(path)
    try:
        with safe_open(str(path), framework or "np") as file:
            config = json.loads((file.metadata() or {}).get("driving", "{}"))
            tensors = {name: file.get_tensor(name) for name in file.keys() if framework}  # noqa: SIM118
    except Exception as error:  # safetensors has its own
        raise InputError(
            f"{path} is not a readable checkpoint ({one_line(error)}). Name one that `driving train` wrote."
        ) from error
    if not isinstance(config, dict) or "kind" not in config or kind not in (None, config["kind"]):
        raise InputError(f"{path} is not a {kind or 'driving'} checkpoint. Name one that `driving train` wrote.")
    require_format(path, config.get("format"), FORMAT)
    return config, tensors
