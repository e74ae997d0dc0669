"""How `methods.py` judges the generative heads, the reward model and the world model."""

import functools
import time
from pathlib import Path

import numpy as np
from lab import CITY_VAL, batches_of, columns

import driving
from driving.envs.observations import ObservationBuilder, rows_of
from driving.eval.rollout_scores import judge
from driving.metrics.pdm.prepare import human_plan
from driving.models.devices import torch_threads
from driving.models.generative import rules
from driving.models.generative.rule_demonstrations import WIDENING
from driving.models.generative.waypoints import TIMES
from driving.rewards.learned import LearnedReward
from driving.rewards.reward import Reward, model_file
from driving.scene.moments import at_moment, moment_count
from driving.simulators.vector.telemetry import measure
from driving.support.files import read_json, write_json
from driving.training.data.moments import Moments

PDMS = Reward("pdms")
STYLES = {
    "slow": {"speed": [3, 5]},
    "fast": {"speed": [8, 11]},
    "left": {"offset": [0.3, 0.9]},
    "right": {"offset": [-0.9, -0.3]},
    "clear": {"clearance": 1.5},
    "all": {"speed": [4, 8], "offset": [-0.6, 0.0], "clearance": 1.0},
}
DRIVEN_STYLES = {"none": {}, **{key: STYLES[key] for key in ("slow", "left", "right")}}
DRIVEN_STYLES.update({f"clearance-{metres}": {"clearance": metres} for metres in (0.5, 1.5)})
SAMPLES = 8  # plans in a state, by their seeds


def city_batches(lab):
    return batches_of("city-val", CITY_VAL["seed"], lab.limit or CITY_VAL["limit"])


@functools.lru_cache(1)
def city_moments(lab):
    """Every third moment of `city-val`'s plain scenes, their scenes' names, their scorer, and a simulator of them."""
    scenes = [one for batch in city_batches(lab) for one in batch if "Plain" in one.id]
    pairs = [(at_moment(one, n), one.id) for one in scenes for n in range(0, moment_count(one), 3)]
    moments, names = zip(*pairs)
    return moments, np.array(names), Moments(None, "pdms", 1), driving.VectorSimulator(moments, record=False)


def kept(lab, label, compute):
    """Arrays by name, from the cache."""
    path = lab.cache / "figures" / f"{label}.json"
    if not path.exists():
        with torch_threads(1):
            write_json(path, {key: np.asarray(values).tolist() for key, values in compute().items()})
    return {key: np.array(values) for key, values in read_json(path).items()}


def planned(policy, seen):
    return policy.act(policy.tensors(seen))[:, None]


def in_one_shot(lab, label, run, arguments, reward_model=None):
    """On `city-val`: PDMS and its terms, and what a reward model predicts of them."""

    def compute():
        moments, names, scorer, simulator = city_moments(lab)
        policy = driving.load_planner(run, arguments).policy
        plans = planned(policy, ObservationBuilder(policy)(simulator))
        terms = PDMS.of_sub_scores(scorer.sub_scores(moments, plans))[:, 0]
        found = {"log": names, "pdms": PDMS.total(terms), **dict(zip(PDMS.names, terms.T))}
        if reward_model is not None:
            model = LearnedReward.load(model_file(reward_model))
            terms = model.terms(ObservationBuilder(model)(simulator), plans)[:, 0]
            found.update(
                {f"predicted_{key}": one for key, one in zip([*PDMS.names, "pdms"], [*terms.T, PDMS.total(terms)])}
            )
        return found

    return kept(lab, f"{label}-one-shot" + (f"-{Path(reward_model).name}" if reward_model else ""), compute)


def on_logs(lab, run, arguments, logs):
    """By `bench`, with other vehicles as egos too."""
    label, options = "logs" + "-unedited" * len(arguments), {"planner_args": arguments, "workers": lab.jobs}
    return kept(lab, f"{Path(run).name}-{label}", lambda: lab.one_shot(run, logs, label, other_egos=True, **options))


def steps_of(policy, simulator):
    """Drives every scene to its end, and gives the rows that have moved at each step."""
    observe = ObservationBuilder(policy)
    while len(rows := np.flatnonzero(~simulator.done)):
        simulator.follow(rows, planned(policy, observe(simulator, rows))[:, 0])
        yield rows


def in_closed_loop(lab, run):
    """On `city-val`, in larger batches than a planner's, which changes only the plans' last bits."""

    def compute():
        policy, rows = driving.load_planner(run).policy, []
        for scenes in city_batches(lab):
            list(steps_of(policy, simulator := driving.VectorSimulator(scenes, threads=1)))
            rows += [judge(scene, simulator.rollout(row, copy=False)).scores for row, scene in enumerate(scenes)]
        scores = columns(rows)
        return {"success": 100 - scores["failure"], **{key: scores[key] for key in ("driving_score", "collision")}}

    return kept(lab, f"{Path(run).name}-closed-loop", compute)


def under_rules(lab, run):
    """In one shot, by style: the % of plans that keep it, the spread (m) of those plans' ends, and all plans' PDMS.

    The style `logged` is the paper's test: each moment's rules are the logged drive's extremes, widened.
    """

    def compute():
        moments, names, scorer, simulator = city_moments(lab)
        policy, some = driving.load_planner(run).policy, slice(None, None, 3)
        seen, moments, found = rows_of(ObservationBuilder(policy)(simulator), some), moments[some], {"log": names[some]}
        logged = rules.extremes(*rules.signals(seen, np.array([human_plan(one) for one in moments])[:, None]))[:, 0]
        styles = {name: rules.rules_from(**style) for name, style in STYLES.items()}
        for name, style in {**styles, "logged": rules.within_limits(logged - rules.SIGNS * WIDENING)}.items():
            seen["rules"][:], plans = style, []
            for policy.network.seed in range(SAMPLES):
                plans.append(planned(policy, seen))
            plans = np.concatenate(plans, axis=1)
            keeps, ends = rules.robustness(seen, plans, seen["rules"][:, None]) >= 0, plans[:, :, -1, :2]
            shares = keeps / np.maximum(keeps.sum(1, keepdims=True), 1)
            away = np.square(ends - (shares[..., None] * ends).sum(1, keepdims=True)).sum(2)
            found[f"kept_{name}"], found[f"spread_{name}"] = 100 * keeps.mean(1), np.sqrt((shares * away).sum(1))
            found[f"pdms_{name}"] = PDMS.total(PDMS.of_sub_scores(scorer.sub_scores(moments, plans))).mean(1)
        for key in ("kept", "spread", "pdms"):
            found[key] = np.mean([found[f"{key}_{name}"] for name in STYLES], axis=0)
        return found

    return kept(lab, f"{Path(run).name}-rules", compute)


def driven_under_rules(lab, run, style):
    """In closed loop, on 120 scenes of `city-val`, while the car moves: its mean speed and offset, and the clearance
    that it keeps for 95% of that time. `collision` is in % of the scenes."""

    def compute():
        scenes = city_batches(lab)[0][:120]
        policy, simulator = (
            driving.load_planner(run, DRIVEN_STYLES[style]).policy,
            driving.VectorSimulator(scenes, threads=1),
        )
        steps, hit = [], np.zeros(len(scenes), bool)
        for rows in steps_of(policy, simulator):
            step = measure(simulator)
            hit[rows] |= step.collision[rows] > 0
            counts = np.isin(np.arange(len(scenes)), rows) & (step.speed > 0.5)
            steps.append(np.where(counts, [step.speed, step.offset, step.clearance.clip(0.0, 2.0)], np.nan))
        speed, offset, clearance = np.stack(steps, axis=2)
        found = {"speed": np.nanmean(speed, 1), "offset": np.nanmean(offset, 1)}
        found["clearance"] = np.nanquantile(clearance, 0.05, axis=1)
        return {**{key: np.nan_to_num(one) for key, one in found.items()}, "collision": 100.0 * hit}

    return kept(lab, f"{Path(run).name}-driven-{style}", compute)


def predictions(lab, run):
    """A world model's errors (m) over 15 actions, in those scenes of `city-val` whose episodes last."""

    def compute():
        from driving.training.dreamer.predictions import predict

        model, batches = (
            driving.load_planner(run).model,
            city_batches(lab),
        )
        errors = [predict(model, batch, Reward(), "replay").errors() for batch in batches]
        return {key: np.concatenate([one[key] for one in errors]) for key in errors[0]}

    return kept(lab, f"{Path(run).name}-predictions", compute)


def milliseconds(lab, run):
    """The median time of one plan on one thread, a step into a drive. The observation builds its features then."""
    planner, times = driving.load_planner(run), []
    with torch_threads(1):
        for scene in city_batches(lab)[0][:100]:
            simulator = driving.VectorSimulator([scene], threads=1)
            simulator.advance([planner.plan(simulator.observe())])
            observation, began = simulator.observe(), time.perf_counter()
            planner.plan(observation)
            times.append(time.perf_counter() - began)
    return 1000 * np.median(times)


def odd_plans(lab, run):
    """By kind of plan, its true PDMS and the one that a reward model predicts, on `city-val`."""
    moments, _, scorer, simulator = city_moments(lab)
    model, zeros = LearnedReward.load(model_file(run)), np.zeros(8)
    kinds = {"standing": 0 * TIMES, "reversing": -3 * TIMES, "racing": 40 * TIMES}
    plans = np.tile([np.column_stack([ahead, zeros, zeros]) for ahead in kinds.values()], (len(moments), 1, 1, 1))
    true = PDMS.total(PDMS.of_sub_scores(scorer.sub_scores(moments, plans)))
    return dict(zip(kinds, np.stack([true, model(ObservationBuilder(model)(simulator), plans)], 2).mean(0).tolist()))
