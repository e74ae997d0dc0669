"""Saved plans on a store of tokens: no scene is built, since nothing needs to observe it."""

from __future__ import annotations

import functools
from pathlib import Path
from typing import Any

from driving.eval.execution.messages import PlannerLoaded, ScenesFinished, Task
from driving.eval.execution.runner import failed_entry, plain_events, problem_entry, report_compiling, source_of
from driving.eval.modes.one_shot import OneShot
from driving.eval.modes.tokens.scoring import judge, logged_plan, plain_plan, prepare_any
from driving.eval.scorer import stored_frame
from driving.metrics.outcome import Outcome
from driving.planners.conventions import ConventionCheck
from driving.planners.saved import SavedPlans
from driving.scenarios.refs import Problem, SceneRef
from driving.scene.store import Store
from driving.support.errors import InputError
from driving.support.worker import Link


class StoredRunner:
    """Makes the same entries as a Runner, and sends those of a task together."""

    def __init__(self, link: Link, plans: SavedPlans) -> None:
        self._link, self._plans = link, plans
        self._store = functools.cache(lambda path: Store(Path(path)))
        report_compiling(link)
        link.post(PlannerLoaded(privileged=False, batched=True))

    def __call__(self, task: Task) -> None:
        self._link.post(ScenesFinished([self._entry(job.ref) for job in task.jobs]))

    def _entry(self, ref: SceneRef) -> dict[str, Any]:
        try:
            store = self._store(ref.path)
            prepared = stored_frame(store, ref) or prepare_any(store.scene(ref.key))
            facts = store.entries[ref.key]["token"]
        except InputError as error:
            return {**problem_entry(Problem.of(ref.id, error), OneShot.HEADLINE), "source": source_of(ref)}
        human = Outcome({}, [])
        if facts["human_plan"] is not None:
            human = judge(prepared, facts["origin"], facts["time_us"], logged_plan(facts))
        entry: dict[str, Any] = {"id": ref.id, "status": "ok", "reason": None, "scores": {}, "events": []}
        entry.update(human=human.scores, human_events=plain_events(human), token=facts, log=facts["log"])
        entry.update(source=source_of(ref), hash=facts["hash"])
        try:
            plan = self._plans.plan_of(ref.id)
        except InputError as error:
            return failed_entry(entry, str(error), OneShot.HEADLINE)
        outcome = judge(prepared, facts["origin"], facts["time_us"], plan)
        conventions = ConventionCheck()
        conventions.add(ref.id, plan, prepared.frame.ego)
        entry.update(scores=outcome.scores, events=plain_events(outcome), plan=plain_plan(plan))
        return conventions.hinted(entry)
