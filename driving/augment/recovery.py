"""Recovery rows: perturb a state, propose ways back to the drive's path, and keep the best that is safe."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from typing import Union

import numpy as np

from driving.augment.checks import CLEAR, COLLISION, FAULTS, OFFROAD, SCORE_NAMES, Judge, scored_fault
from driving.augment.drives import Drive
from driving.augment.samples import Sample, sample_at, spread
from driving.augment.settings import Settings
from driving.geometry.path import make_path, project_points
from driving.geometry.poses import to_local
from driving.geometry.vehicle import STEERING, VX
from driving.metrics.pdm.frame import STEPS
from driving.scene.perturbation import draw_perturbations
from driving.support.arrays import Array

FAR = 1.0  # m; draws offset by more are also counted apart
FAR_DRAWS, FAR_KEPT = "far_draws", "far_kept"
# The shares of the drive's travel over the horizon within which a proposal is back. Of equals, the first is taken.
_RETURNS = np.array([0.75, 0.55, 1.0, 0.4])
_SHORTEST_RETURN = 4.0  # m
_FULL_RANGE_TRAVEL, _LEAST_RANGE = 10.0, 0.2  # m over the horizon; and the share of the ranges at a standstill
_END_OFFSET = 0.45  # m from the path, at most
# The tracker lags and then overshoots. Where it misses the path with every proposal, they aim beside it (m, left).
_AIMS = (0.0, 0.3, -0.3)
_NO_RETURN = "no_return"
_LOCK, _GRIP = 0.7, 6.0  # rad of steering, and m/s² sideways
_DRAWS_A_ROW = 8  # at most, so that a hopeless scene ends
_BATCH = 64
_START_FAULTS = {COLLISION: "start_in_contact", OFFROAD: "start_offroad"}
_DDC, _TLC, _TTC, _LK, _HC = map(SCORE_NAMES.index, ("ddc", "tlc", "ttc", "lk", "hc"))

_Outcome = Union[tuple[Array, Array], str]  # a future and its sub-scores, or why there is none


class Recoverer:
    """Counts what it rejects by cause, and the draws beyond FAR that start on the road and clear of others."""

    def __init__(self, drive: Drive, judge: Judge, settings: Settings) -> None:
        self._drive, self._judge, self._settings = drive, judge, settings
        self._path = make_path(drive.scene.ego[:, :3])
        self.rejected: Counter[str] = Counter()
        self.far: Counter[str] = Counter()

    def rows(self, rng: np.random.Generator, count: int) -> Iterator[Sample]:
        """Draws again, at other moments, until it has `count` rows or has made eight draws for each."""
        drive, draws_left = self._drive, _DRAWS_A_ROW * count
        while count and draws_left:
            moments = spread(rng, drive.moments, min(count, draws_left))
            draws_left -= len(moments)
            for first in range(0, len(moments), _BATCH):
                steps = drive.scene.start + moments[first : first + _BATCH]
                for sample in self.recover(steps, self._draw(rng, steps)):
                    count -= 1
                    yield sample

    def _draw(self, rng: np.random.Generator, steps: Array) -> Array:
        """A car moves sideways only as it moves on, so offset and yaw narrow where the drive hardly does."""
        draws = draw_perturbations(rng, self._drive.scene.ego[steps, VX], self._settings.ranges)
        travel = self._drive.trail.travel(steps, self._settings.reach)
        draws[:, :2] *= np.clip(travel / _FULL_RANGE_TRAVEL, _LEAST_RANGE, 1.0)[:, None]
        return draws

    def recover(self, steps: Array, draws: Array) -> Iterator[Sample]:
        """A row for each of the perturbations `draws` (n, 4) that has a safe way back."""
        histories = self._drive.trail.histories(steps, draws)
        starts = self._judge.faults(steps, histories[:, -1:])
        outcomes: list[_Outcome] = [_START_FAULTS.get(fault, _NO_RETURN) for fault in starts.tolist()]
        for aim in _AIMS:
            if left := [n for n, outcome in enumerate(outcomes) if outcome is _NO_RETURN]:
                proposals = self._propose(steps[left], draws[left], aim)
                for n, *parts in zip(left, proposals, self._screen(steps[left], proposals)):
                    outcome = self._choose(int(steps[n]), histories[n], *parts)
                    outcomes[n] = _NO_RETURN if aim and isinstance(outcome, str) else outcome
        for n, outcome in enumerate(outcomes):
            far = int(abs(draws[n, 0]) > FAR and starts[n] == CLEAR)
            self.far[FAR_DRAWS] += far
            if isinstance(outcome, str):
                self.rejected[outcome] += 1
            else:
                self.far[FAR_KEPT] += far
                yield Sample(self._drive, int(steps[n]), histories[n], *outcome, draws[n])

    def _propose(self, steps: Array, draws: Array, aim: float) -> Array:
        """World states (n, 8, span + 1, 11): each length of return, with each way of shedding the error in speed."""
        trail, settings = self._drive.trail, self._settings
        share = np.minimum(np.arange(settings.span + 1) / settings.reach, 1.0)
        # The first keeps the time that it has gained or lost, and the second ends level with the drive.
        fading = np.repeat([(1 - share) ** 2, (1 - share) * (1 - 3 * share)], len(_RETURNS), axis=0)
        paces = (1.0 + draws[:, 2, None, None] * fading).reshape(-1, len(share))
        lengths = np.maximum(np.outer(trail.travel(steps, settings.reach), np.tile(_RETURNS, 2)), _SHORTEST_RETURN)
        each = len(fading)
        futures = trail.futures(np.repeat(steps, each), np.repeat(draws, each, axis=0), lengths.ravel(), paces, aim)
        return futures.reshape(len(steps), each, *futures.shape[1:])

    def _screen(self, steps: Array, proposals: Array) -> Array:
        """(n, 3, 8) whether a car can drive each proposal's own poses, whether they return, and their fault."""
        flat = proposals.reshape(-1, *proposals.shape[2:])
        sideways = flat[..., VX] ** 2 * np.tan(flat[..., STEERING]) / self._drive.trail.wheelbase
        drivable = ((np.abs(flat[..., STEERING]) <= _LOCK) & (np.abs(sideways) <= _GRIP)).all(1)
        returns = self._is_back(flat[:, self._settings.reach])
        faults = self._judge.faults(np.repeat(steps, proposals.shape[1]), flat)
        return np.reshape([drivable, returns, faults], (3, *proposals.shape[:2])).swapaxes(0, 1)

    def _is_back(self, poses: Array) -> Array:
        return project_points(self._path, poses)[1] <= _END_OFFSET

    def _choose(self, step: int, history: Array, proposals: Array, stages: Array) -> _Outcome:
        """The cause of a rejection is that of a proposal which passed the most tests."""
        judge, (drivable, returns, faults) = self._judge, stages
        if not drivable.any():
            return "too_sharp"
        if not (possible := (drivable & returns) > 0).any():
            return _NO_RETURN
        if not (clear := possible & (faults == CLEAR)).any():
            return str(FAULTS[faults[possible][0]])
        moment, futures = judge.moment(step, history), to_local(proposals[clear, :, :3], history[-1])
        scores, causes = judge.scores(moment, futures), []
        # EPDMS without progress, in which the proposals differ only by chance.
        merit = scores[:, _DDC] * scores[:, _TLC] * (1 + 5 * scores[:, _TTC] + 2 * scores[:, _LK] + 2 * scores[:, _HC])
        for best in np.argsort(-merit, kind="stable"):
            causes.append(self._flaw(step, judge.tracked(moment, history[-1, STEERING], futures[best]), scores[best]))
            if causes[-1] is None:
                return futures[best], scores[best]
        return _NO_RETURN if _NO_RETURN in causes else str(causes[0])

    def _flaw(self, step: int, tracked: Array, scores: Array) -> str | None:
        """What is wrong with a proposal once the tracker has driven it."""
        if fault := scored_fault(scores) or FAULTS[self._judge.faults(np.array([step]), tracked[None])[0]]:
            return fault
        if self._settings.reach <= STEPS and not self._is_back(tracked[self._settings.reach, None])[0]:
            return _NO_RETURN
        if min(scores[_TLC], scores[_DDC]) < 1:  # as in EPDMS, what the drive itself does is forgiven
            own = sample_at(self._drive, self._judge, step, self._settings.span).scores
            return "red_light" if scores[_TLC] < own[_TLC] else "wrong_way" if scores[_DDC] < own[_DDC] else None
        return None
