"""A language model learns the commentator's answers by supervision, and then by GRPO. TRL trains, on PEFT's LoRA.

The rewards are AlphaDrive's (Jiang et al. 2025, arXiv:2503.07608), Alpamayo-R1's consistency (arXiv:2511.00088),
DriveAgent-R1's cost of a view (arXiv:2507.20879), and PDMS. docs/language.md lists where it departs.
"""

from __future__ import annotations

import functools
import math
import tempfile
import warnings
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Callable
from unittest import mock

import datasets
import numpy as np
import torch
import transformers
import trl

from driving.augment.commentary import CommentaryRows
from driving.augment.folder import TRAIN, VALIDATION
from driving.language.answers import MOST_LISTED
from driving.language.task import CAMERA, TEXT, Prompt, Task, make_task
from driving.models.files import POLICY, read_config
from driving.models.local_vlm import takes_pictures
from driving.models.policy import NotFiniteError
from driving.models.tuned_language import KIND, TunedLanguageModel
from driving.models.vlms import SMOL_LM, SMOL_VLM
from driving.planners.language.driver import question_for
from driving.rewards import language as rewards
from driving.rewards.reward import named_weights
from driving.support.errors import InputError
from driving.support.settings import choice, setting
from driving.training.common.optimiser import Optimiser
from driving.training.common.settings import Settings
from driving.training.config import TrainConfig
from driving.training.data.datasets import find_datasets
from driving.training.language.evaluation import evaluate
from driving.training.language.rows import Batch, from_scenes, from_shards
from driving.training.run import Run

WEIGHTS = {"accuracy": 1.0, "diversity": 0.0, "format": 1.0, "commentary": 0.0}
WEIGHTS.update(consistency=1.0, pdms=0.0, views=0.25)
# Unless a hidden cause is common and naming it pays, GRPO learns never to ask.
_WEIGHTS_WITH_VIEWS, _ROUTINE_WITH_VIEWS = {**WEIGHTS, "commentary": 1.0}, 0.15
_SMALL_LAYERS = 6  # of the default text model's 30. A CPU then tunes it several times as fast.
_RAMP, _LAST_RATE = 0.03, 0.05  # of a stage, over which the learning rate rises; and of its highest
_OF_THE_TASK = ("input", "answer", "questions", "cameras", "views", "instructions")


@dataclass(frozen=True)
class Config(Settings):
    steps: int = setting(16_000, 1, 1e15)  # answers that it learns from: the commentator's, and then its own
    learning_rate: float = setting(1e-3, 1e-12)
    batch_size: int = setting(8, 1, 4096)  # answers
    rows: int = setting(2048, 1, 1 << 16)  # that are made at once, and held in memory
    evaluated: int = setting(256, 1, 1 << 16)  # rows
    supervised: float = setting(0.8, 0, 1)  # the share of the run before GRPO
    routine: float = setting(0.15, 1e-3, 1)  # the share that is kept of the states without a cause, or at rest
    grpo_learning_rate: float = setting(1e-4, 1e-12)
    grpo_routine: float = setting(0.5, 1e-3, 1)
    group_size: int = setting(4, 2, 256)
    groups: int = setting(8, 1, 4096)  # in one of GRPO's updates
    temperature: float = setting(1.0, 0.01, 10)
    tokens: int = setting(96, 1, 128)  # of an answer, at most
    rank: int = setting(32, 1, 1024)  # LoRA's
    layers: int = setting(0, 0, 1000)  # that are kept of the language model; 0 keeps all
    input: str = choice(TEXT, CAMERA)
    answer: str = choice("decisions", "waypoints")
    questions: str = choice("none", "all")
    cameras: str = choice("none", "front", "all")  # `none` leaves them to the task
    views: int = setting(0, 0, MOST_LISTED)
    instructions: bool = False

    def defaults_for(self, config: TrainConfig, ranks: int) -> dict[str, Any]:
        """A tuned start brings its own. Pictures take far more memory and time than text."""
        init, found = config.model.init, dict[str, Any]()
        if tuned := _checkpoint(init):
            stored = read_config(tuned, KIND)
            found = {key: stored[key] for key in ("layers", "rank")}
            found.update({key: stored["task"][key] for key in _OF_THE_TASK})
            found["questions"] = "all" if found["questions"] else "none"
            found["cameras"] = ("none", "front", "all")[min(len(found["cameras"]), 2)]
        elif init is not None:
            found["input"] = CAMERA if takes_pictures(init) else TEXT
        else:
            written = find_datasets(config.selection.scenes, of_commentary=True)
            found["input"] = written[0].config["commentary"]["input"] if written else self.input
            found["layers"] = _SMALL_LAYERS if found["input"] == TEXT else 0
        if config.settings.get("input", found.get("input")) == CAMERA:
            found.update(rows=128, evaluated=16, groups=2)
        if config.settings.get("views", found.get("views")):
            found["grpo_routine"] = _ROUTINE_WITH_VIEWS
        return found


def train(run: Run, settings: Config) -> None:
    config, budget, init = run.config, run.budget, _checkpoint(run.config.model.init)
    task = _task(run, settings)
    weights = named_weights("language", _WEIGHTS_WITH_VIEWS if task.views else WEIGHTS, config.weights)
    if weights["pdms"] and (task.answer != "waypoints" or run.scenes.datasets):
        raise InputError("pdms scores waypoints in scenes. Add --set answer=waypoints, and give no dataset.")
    model = _model(run, settings, task, init)
    optimiser, maker = Optimiser(run, model.network), CommentaryRows(task, config.selection.traffic)

    def answer(prompts: list[Prompt]) -> Sequence[Any]:
        return model.vlm([question_for(task, prompt)._replace(tokens=settings.tokens) for prompt in prompts])

    def rows_of(split: str, sources: Sequence[Any], rng: np.random.Generator) -> Callable[..., Batch]:
        shards = [path for path in run.scenes.shards if path.parent.name == split]
        if not shards and not sources:
            raise InputError("the dataset has no rows in its train split. Make it with --validation 0.")
        return from_shards(shards, rng) if shards else from_scenes(maker, sources, rng)

    @functools.cache
    def held_out() -> Batch:
        return rows_of(VALIDATION, run.scenes.evaluation, np.random.default_rng(0))(settings.evaluated)

    run.start(
        model,
        lambda: evaluate(held_out(), answer),
        {"optimiser": optimiser},
        init=init,
        pretrained=[model.name],
        described={"weights": weights},
    )
    draw, iterations = rows_of(TRAIN, run.scenes.train, run.rng), run.iterations()
    datasets.disable_progress_bars()
    if config.resources.device == "cpu":
        _speed_up_on_a_cpu(run)
    shared = {
        "output_dir": run.stack.enter_context(tempfile.TemporaryDirectory()),
        "use_cpu": config.resources.device == "cpu",
        "max_grad_norm": settings.max_gradient,
        "num_train_epochs": 1,
        "logging_steps": 1,
        "pad_to_multiple_of": 4,
        **dict.fromkeys(("bf16", "activation_checkpointing", "dataloader_pin_memory"), False),
        "save_strategy": "no",
        "report_to": "none",
        "disable_tqdm": True,
    }
    stage = _Stage(run, iterations, settings)
    # Each trainer makes one pass over new rows. All share the optimiser, which the run saves and restores.
    while stage.goes_on:
        shared["seed"] = int(run.rng.integers(2**31))
        parts = {"model": model.vlm.model, "processing_class": model.vlm.processor, "callbacks": [stage]}
        parts["optimizers"] = optimiser.adam, torch.optim.lr_scheduler.LambdaLR(optimiser.adam, lambda _: 1.0)
        left = math.ceil(min(settings.supervised * settings.steps - budget.steps, settings.rows))
        if stage.begin(budget.done < settings.supervised):
            arguments = trl.SFTConfig(per_device_train_batch_size=settings.batch_size, max_length=None, **shared)
            rows = draw(_rounded_up(left, settings.batch_size), settings.routine).rows
            kept = [name for name in ("prompt", "completion", "images") if name in rows.column_names]
            trainer = trl.SFTTrainer(args=arguments, train_dataset=rows.select_columns(kept), **parts)
        else:
            count = min(settings.rows, budget.steps_left) // settings.group_size
            batch = draw(_rounded_up(count, settings.groups), settings.grpo_routine, bool(weights["pdms"]))
            functions = _reward_functions(task, weights, batch, answer)
            arguments = trl.GRPOConfig(
                per_device_train_batch_size=settings.groups * settings.group_size,
                num_generations=settings.group_size,
                max_completion_length=settings.tokens,
                temperature=settings.temperature,
                reward_weights=[weights[name] for name in functions],
                scale_rewards="batch",  # by its group's deviation, the cost of a view would count as much as a crash
                **shared,
            )
            named = [_named(name, function) for name, function in functions.items()]
            trainer = trl.GRPOTrainer(args=arguments, train_dataset=batch.rows, reward_funcs=named, **parts)
        trainer.remove_callback(transformers.PrinterCallback)
        with model.vlm.precision():
            trainer.train()
    if stage.unread:
        warnings.warn(
            f"{stage.unread:,} of GRPO's answers were empty, cut or malformed, and earned the least", stacklevel=2
        )


class _Stage(transformers.TrainerCallback):  # type: ignore[misc]
    """Makes each of a trainer's updates one of the run's iterations, and stops the trainer when its stage is over."""

    def __init__(self, run: Run, iterations: Iterator[None], settings: Config) -> None:
        self._run, self._iterations, self._settings = run, iterations, settings
        self.unread = 0  # of the answers that GRPO drew
        self._advance()

    def begin(self, is_supervised: bool) -> bool:
        self._is_supervised = is_supervised
        return is_supervised

    def _advance(self) -> None:
        self.goes_on = next(self._iterations, False) is None

    def on_pre_optimizer_step(self, *_: Any, optimizer: Any, **__: Any) -> None:
        settings, done, split = self._settings, self._run.budget.done, self._settings.supervised
        share = done / split if self._is_supervised else (done - split) / (1 - split)
        rate = settings.learning_rate if self._is_supervised else settings.grpo_learning_rate
        for group in optimizer.param_groups:
            group["lr"] = rate * min(0.1 + share / _RAMP, 1 - (1 - _LAST_RATE) * min(share, 1.0))

    def on_log(self, arguments: Any, state: Any, control: Any, logs: Mapping[str, float], **_: Any) -> None:
        if "loss" not in logs:  # its summary, at the end
            return
        if not math.isfinite(logs["loss"] + logs["grad_norm"]):
            raise NotFiniteError("the loss is not finite")
        run, size = self._run, arguments.per_device_train_batch_size
        terms = {
            f"reward/{key.split('/')[1]}": logs[key] for key in logs if key.startswith("rewards/") and "mean" in key
        }
        loss = "loss/supervised" if self._is_supervised else "loss/policy"
        run.logger.log({loss: logs["loss"], "gradient_norm": logs["grad_norm"]})
        run.logger.log({name: value for name, value in terms.items() if value is not None and math.isfinite(value)})
        if not self._is_supervised:
            self.unread += round(size * (1 - terms["reward/format"]))
            run.logger.log({"unread_answers": self.unread})
        run.budget.steps += size
        self._advance()
        is_over = self._is_supervised and run.budget.done >= self._settings.supervised
        control.should_training_stop |= is_over or not self.goes_on


def _reward_functions(
    task: Task, weights: Mapping[str, float], batch: Batch, answer: Callable[[list[Prompt]], Sequence[Any]]
) -> dict[str, Callable[..., Any]]:
    """Those that have a weight and apply. `format` is always among them, since it counts the unread answers."""
    of_answers = {
        "accuracy": rewards.weighted_accuracy_reward,
        "diversity": rewards.diversity_reward,
        "format": rewards.format_reward,
        "commentary": rewards.commentary_reward,
        "consistency": rewards.consistency_reward if task.answer == "waypoints" else None,
        "pdms": batch.scorer and rewards.pdms_reward(batch.scorer),
    }
    used = {name: one for name, one in of_answers.items() if one and (weights[name] or name == "format")}
    if not task.views:
        return used  # type: ignore[return-value]
    return {**dict(zip(used, rewards.after_views([*used.values()], answer))), "views": rewards.view_cost}  # type: ignore[list-item]


def _named(name: str, function: Callable[..., Any]) -> Callable[..., Any]:
    """TRL logs a reward under its function's name."""

    def named(**columns: Any) -> Any:
        return function(**columns)

    named.__name__ = name
    return named


def _speed_up_on_a_cpu(run: Run) -> None:
    """There TRL would project the prompts' positions too onto the vocabulary, in tiles that no cache holds.

    It has no option for either, and together they take longer than all the rest.
    """
    changes: dict[str, Any] = {"_use_triton": lambda _: True, "_CHUNKED_LOGPROB_CHUNK_SIZE": 1024}
    run.stack.enter_context(mock.patch.multiple("trl.trainer.utils", **changes))


def _rounded_up(count: int, size: int) -> int:
    return size * max(math.ceil(count / size), 1)


def _checkpoint(init: str | None) -> Path | None:
    """Of the run that --init names. Anything else is a pretrained model."""
    path = Path(init or "").expanduser()
    path = path if path.suffix == Path(POLICY).suffix else path / POLICY
    return path.absolute() if init and (path.is_file() or init.endswith(path.suffix)) else None


def _task(run: Run, settings: Config) -> Task:
    """A dataset's prompts are written already."""
    stored = [dataset.config["commentary"] for dataset in run.scenes.datasets]
    if stored and (stored.count(stored[0]) < len(stored) or set(_OF_THE_TASK) & set(run.config.settings)):
        raise InputError(f"a dataset fixes {', '.join(_OF_THE_TASK)}. Drop those settings, and give datasets alike.")
    return make_task(stored[0] if stored else {key: getattr(settings, key) for key in _OF_THE_TASK}, Task())


def _model(run: Run, settings: Config, task: Task, init: Path | None) -> TunedLanguageModel:
    device, name = run.config.resources.device, run.config.model.init or (SMOL_LM if task.input == TEXT else SMOL_VLM)
    if init is None:
        model = TunedLanguageModel(name, settings.layers, settings.rank, asdict(task), device)
    else:
        model = TunedLanguageModel.load(init, device)
        model.task = asdict(task)
    if (model.layers, model.rank) != (settings.layers, settings.rank):
        raise InputError(f"--init {name} has layers={model.layers} and rank={model.rank}. Drop those settings.")
    if task.input == CAMERA and not model.vlm.takes_pictures:
        raise InputError(f"the model {model.name} takes no pictures. Use input=text, or --init {SMOL_VLM}.")
    return model
