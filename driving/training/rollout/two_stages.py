"""Groups in pseudo-simulation: a plan also earns what the policy would do from where it ends."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from driving.eval.modes.one_shot import at_every_step
from driving.eval.modes.pseudo.stages import Side, delay_count, real_frame
from driving.eval.modes.pseudo.starts import find_starts, later
from driving.metrics.pdm.frame import STEPS
from driving.metrics.pdm.scoring import SUB_SCORES
from driving.scenarios.stream import PREPARING
from driving.scene.actions import NAVSIM_TIMES, Plan
from driving.scene.moments import STRIDE
from driving.scene.scene import Scene
from driving.simulators.vector.simulator import VectorSimulator
from driving.support.arrays import Array, unchecked
from driving.support.errors import InputError, UnscorableError
from driving.training.rollout.groups import Groups
from driving.training.rollout.one_shot import SampledPlans, own_terms
from driving.training.rollout.worker import RolloutWorker

_KEPT = 256  # moments in memory, of a few megabytes each
_USES = 16  # of a moment, on average; preparing one takes as long as that
_PATIENCE = 100  # unusable draws before the first usable one


class _Moment(NamedTuple):
    side: Side
    seen: dict[str, Array]  # the network's inputs, a row for each frame


class TwoStageSampler:
    """The first half of the groups are at real frames. Each has a partner at a start state, drawn by the weights that
    its best proposal gives, so that the policy learns the second stage too."""

    def __init__(self, worker: RolloutWorker) -> None:
        self._traffic = "idm" if worker.traffic == "replay" else worker.traffic  # it always reacts
        self._worker, self._stream, self._rng = worker, worker.stream, worker.rng
        self._kept: OrderedDict[tuple[Scene, int], _Moment] = OrderedDict()

    def _take_in(self) -> None:
        """One more moment, in place of the oldest."""
        for _ in range(_PATIENCE):
            scene = self._stream.draw()
            key = scene, STRIDE * int(self._rng.integers(delay_count(scene)))
            try:
                self._kept[key] = self._kept.pop(key) if key in self._kept else self._prepare(real_frame(*key))
            except UnscorableError as error:
                cause = f"{scene.id}: {error}"
                continue
            if len(self._kept) > _KEPT:
                self._kept.popitem(last=False)
            return
        if not self._kept:
            raise InputError(
                f"pseudo can score none of {_PATIENCE} draws of these scenes. {cause}. Give logs, or demo."
            )

    def _prepare(self, real: Scene) -> _Moment:
        with PREPARING:
            second = later(real)
            side = Side(real, second, find_starts(real, second).drives, self._traffic)
            return _Moment(side, self._worker.observe(VectorSimulator(side.scenes, threads=1, record=False)))

    def _terms(self, side: Side, frames: Sequence[int], plans: Array, own: Array | None = None) -> Array:
        """(n, K) of plans (n, 8, 3) in these frames. The user's terms are 0 unless they are given."""
        reward = self._worker.reward
        dense = (at_every_step(unchecked(Plan, poses=poses, times=NAVSIM_TIMES)).poses for poses in plans)
        rows = np.array([side.frames[frame].score(poses) for frame, poses in zip(frames, dense)])
        own = np.zeros((len(plans), len(reward.own))) if own is None else own
        return reward.of_sub_scores({name: rows[:, row] for name, row in SUB_SCORES["epdms"].items()}, own)

    def __call__(self, count: int) -> Groups:
        policy, reward, rng, half = self._worker.policy, self._worker.reward, self._rng, -(-count // 2)
        for _ in range(-(-half // _USES) if self._kept else half):
            self._take_in()
        kept = list(self._kept.values())
        moments = [kept[index] for index in rng.integers(len(kept), size=half)]
        # The policy's own choice in every frame: it picks the partner, and drives the second stage.
        chosen = [policy.act(policy.tensors(moment.seen)) for moment in moments]
        partners = [1 + rng.choice(len(its) - 1, p=side.weights(its[0])) for (side, _), its in zip(moments, chosen)]
        frames = list(zip(2 * moments, [0] * half + partners))
        sampled = SampledPlans(
            self._worker, {key: np.array([m.seen[key][i] for m, i in frames]) for key in kept[0].seen}
        )
        scenes, scored = zip(*((m.side.scenes[i], m.side.frames[i].prepared.frame) for m, i in frames))
        own = own_terms(reward, scenes, scored, sampled.plans, self._traffic)
        terms = np.array(
            [
                self._terms(m.side, [i] * len(plans), plans, None if own is None else own[n])
                for n, ((m, i), plans) in enumerate(zip(frames, sampled.plans))
            ]
        )
        # The second stage multiplies the score and each of its sub-scores. The user's terms are added after that.
        is_own = np.isin(reward.names, reward.own)
        scores, added = reward.total(terms * ~is_own), reward.total(terms * is_own)
        metrics = reward.metrics(terms[:half, 0])
        for n, ((side, _), onward) in enumerate(zip(moments, chosen)):
            weights, second = side.weights(sampled.plans[n]), self._terms(side, range(1, len(onward)), onward[1:])
            scores[n] *= weights @ reward.total(second)
            terms[n] *= np.where(is_own, 1.0, weights @ second)
        totals, by_name = scores + added, dict(zip(reward.names, np.moveaxis(terms, 2, 0)))
        steps = STEPS * (totals.size + sum(map(len, chosen)) - half)
        return sampled.groups(totals, by_name, steps, {**metrics, "reward/total": float(totals[:half, 0].mean())})
