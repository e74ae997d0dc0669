"""Tune a pretrained model on captioned frames, and distil it into a small image encoder as it learns."""

from __future__ import annotations

from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from driving.models.files import METRICS, write_checkpoint
from driving.models.pretrained import Reader, load_pretrained
from driving.models.scorer_names import LARGE, SCORER, SIGLIP, SMALL, TUNED, VIEWS, scorer_file, view_named
from driving.models.scorers import SmallEncoder, load_scorer
from driving.rewards.semantic.alignment import CHOICES
from driving.rewards.semantic.frames import captioned, matched_pairs
from driving.rewards.semantic.probe import figures_of, usual_pairs
from driving.rewards.semantic.sentences import ACTIONS, CAUSES, DANGER, SAFE, SITUATIONS, UNSEEN
from driving.support.arrays import Array
from driving.support.errors import InputError
from driving.support.files import read_json, write_json
from driving.support.settings import choice, setting
from driving.training.common.buffer import SampleBuffer
from driving.training.common.folder import FORMAT
from driving.training.common.optimiser import Optimiser
from driving.training.common.settings import LARGEST_BATCH, MOST_ROWS, Settings
from driving.training.run import Run

_LABEL_SMOOTHING = 0.02  # of every caption, so that the contrast stays graded
_ACTION_WEIGHT = 0.5
_TARGET_BATCHES = 32  # of the large model's last batches, which the small one copies


@dataclass(frozen=True)
class Config(Settings):
    steps: int = setting(300, 1, 1e15)  # updates of the large model
    learning_rate: float = setting(2e-3, 1e-12)  # the small model's
    large_learning_rate: float = setting(1e-4, 1e-12)
    batch_size: int = setting(256, 1, LARGEST_BATCH)
    large_batch_size: int = setting(32, 1, LARGEST_BATCH)
    small_updates: int = setting(32, 1)  # for each step
    rows: int = setting(128, 1, MOST_ROWS)
    checkpoint_seconds: float = setting(120.0)
    layers: int = setting(3, 1, 1000)  # the large model's last, which are tuned
    distillation: float = setting(2.0)
    reuse: float = setting(6.0, 0.1)
    memory_mb: int = setting(1000, 1)
    pairs: int = setting(500, 2, 10_000)  # to test on
    view: str = choice(*VIEWS)


class Distillation:
    """The two models. `network` is the small one, and `tuned` what is learned of the large one."""

    def __init__(self, base: str, settings: Config, device: str) -> None:
        self.large, self._view = load_pretrained(base, device, SMALL), settings.view
        self.name, self.device = base, self.large.device
        self._layers = self.large.last_layers(settings.layers)
        self.tuned = nn.ParameterList(self._layers.values()).requires_grad_(True)
        self.reader = Reader(base, device, self.large)
        self.captions = torch.as_tensor(self.reader.lasting([*SITUATIONS, *ACTIONS]), device=self.device)
        self.network = SmallEncoder(self.captions.shape[1]).to(self.device)
        with torch.no_grad():  # so that it starts among the large model's images, where sentences have their meaning
            self.network.head.bias.copy_(self.large.embed(np.full((1, SMALL, SMALL, 3), 64, np.uint8))[0])

    def save_in(self, folder: Path, **about: Any) -> None:
        config = {"base": self.name, "view": self._view, "scale": self.large.scale, **about}
        write_checkpoint(folder / TUNED, "scorer", config, self._layers)
        tensors = {**self.network.state_dict(), "sentences": self.captions.half()}
        write_checkpoint(folder / SCORER, "scorer", {**config, "sentences": [*SITUATIONS, *ACTIONS]}, tensors)

    def axis(self, positive: str = SAFE[0], negative: str = DANGER[0]) -> Array:
        return np.subtract(*self.reader.lasting([positive, negative]))


def caption_losses(logits: Tensor, batch: dict[str, Tensor]) -> dict[str, Tensor]:
    """`logits` (n, captions). A frame's share of danger goes half to general sentences, and half to its cause's."""
    danger = batch["danger"][:, None].clamp(_LABEL_SMOOTHING, 1 - _LABEL_SMOOTHING)
    causes = functional.one_hot(batch["cause"], len(CAUSES)).repeat_interleave(len(CAUSES[0]), dim=1)
    groups = (1 - danger).expand(-1, len(SAFE)) / len(SAFE), danger.expand(-1, len(DANGER)) / len(DANGER) / 2
    shares = torch.cat([*groups, danger * causes / len(CAUSES[0]) / 2], dim=1).float()
    actions = logits[:, len(SITUATIONS) :].unflatten(1, (-1, CHOICES))[torch.arange(len(logits)), batch["condition"]]
    errors = functional.cross_entropy(actions, batch["choice"], ignore_index=-1, reduction="sum")
    return {
        "situation": functional.kl_div(logits[:, : len(SITUATIONS)].log_softmax(1), shares, reduction="batchmean"),
        "action": _ACTION_WEIGHT * errors / len(logits),
    }


def train(run: Run, settings: Config) -> None:
    """A step is one update of the large model, and then several of the small one."""
    base, pairs = _pretrained(run.config.model.init or SIGLIP), PairEvaluation(run.scenes.evaluation, settings)
    models = Distillation(base, settings, run.config.resources.device)
    multiplier = settings.large_learning_rate / settings.learning_rate
    optimiser = Optimiser(run, models.network, models.tuned, apart=models.tuned, lr_multiplier=multiplier)
    run.start(models, lambda: pairs(models), {"optimiser": optimiser}, extras=models.tuned, pretrained=[base])
    if run.budget.done < 1:
        (run.folder.path / METRICS).unlink(missing_ok=True)
    view, rows = view_named(settings.view, SMALL), min(settings.rows, 8 * run.budget.steps_left)
    samples = captioned(run.scenes.train, view, rows, run.rng, run.config.resources.threads)
    buffer, captions, used = SampleBuffer(settings.memory_mb), models.large.scale * models.captions.T, 0
    targets: deque[tuple[Tensor, Tensor]] = deque(maxlen=_TARGET_BATCHES)

    def draw(count: int) -> dict[str, Tensor]:
        return {
            name: torch.as_tensor(part, device=models.device) for name, part in buffer.sample(count, run.rng).items()
        }

    for _ in run.iterations():
        used += settings.small_updates * settings.batch_size
        while buffer.added < used / settings.reuse + min(20, settings.steps) * settings.batch_size:
            buffer.add(next(samples)._asdict())
        batch = draw(settings.large_batch_size)
        embeddings = models.large.embed(batch["frames"].cpu().numpy())
        optimiser.step({f"large_{name}": loss for name, loss in caption_losses(embeddings @ captions, batch).items()})
        targets.append((batch["frames"], embeddings.detach()))
        for _ in range(settings.small_updates):
            batch, (frames, wanted) = draw(settings.batch_size), targets[run.rng.integers(len(targets))]
            own, copies = models.network(torch.cat([batch["frames"], frames])).split([settings.batch_size, len(frames)])
            distance = (1 - (copies * wanted).sum(1)).mean()
            losses = {**caption_losses(own @ captions, batch), "distillation": settings.distillation * distance}
            optimiser.step({f"small_{name}": loss for name, loss in losses.items()})
        run.budget.steps += 1

    if not (path := run.folder.path / METRICS).exists():
        run.bar.update(status="testing the three models")
        write_json(path, {"format": FORMAT, **pairs.metrics(models)})
    run.evaluation = {key: value for key, value in read_json(path).items() if key.endswith("auc")}


def _pretrained(init: str) -> str:
    if scorer_file(init) is not None:
        raise InputError(f"--init {init} is tuned already. Name a pretrained model, as in {SIGLIP}.")
    return str(path.absolute()) if (path := Path(init).expanduser()).is_dir() else init


class PairEvaluation:
    """Matched pairs from scenes that are not trained on."""

    def __init__(self, sources: Sequence[Any], settings: Config) -> None:
        self._sources, self._view = sources, settings.view
        self._pairs = matched_pairs(sources, view_named(settings.view, SMALL), settings.pairs)

    def __call__(self, models: Distillation) -> dict[str, float]:
        return {"auc": figures_of([*map(models.network.images, self._pairs)], models.axis())["auc"]}

    def metrics(self, models: Distillation) -> dict[str, Any]:
        """The pretrained model is slow, so it is shown fewer pairs, at its own size."""
        small, tuned = ([*map(model.images, self._pairs)] for model in (models.network, models.large))
        view, pairs = view_named(self._view, LARGE), self._pairs.shape[1]
        few = matched_pairs(self._sources, view, min(usual_pairs(view), pairs))
        untuned = [*map(load_scorer(models.name, str(models.device)).images, few)]
        unseen = {" / ".join(goals): figures_of(small, models.axis(*goals))["auc"] for goals in UNSEEN}
        return {
            "auc": figures_of(small, models.axis())["auc"],
            "tuned_auc": figures_of(tuned, models.axis())["auc"],
            "zero_shot_auc": figures_of(untuned, models.axis())["auc"],
            "new_sentences_auc": float(np.mean(list(unseen.values()))),
            "by_new_sentences": unseen,
            "pairs": pairs,
            "zero_shot_pairs": few.shape[1],
        }
