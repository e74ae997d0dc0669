"""How well pseudo-simulation predicts closed-loop CLS, across a fixed list of planners.

    python benchmarks/pseudo.py SCENES... [--limit N] [--plot FILE] [--cache DIR]

Every moving vehicle of the logs is the ego of at most one scene, and the logs take turns until there are N. Traffic
reacts in both modes. R² is the squared correlation of the planners' means. One stage is stage 1 alone.
Scores and checkpoints are kept in the cache, so an interrupted run resumes. Empty it after a change to the package.
"""

import argparse
import contextlib
import hashlib
import itertools
import json
import re
import sys
from dataclasses import replace
from functools import partial
from pathlib import Path
from xml.sax.saxutils import escape

import numpy as np

import driving
from driving.eval.modes.closed_loop import drive
from driving.eval.modes.pseudo import mode, starts
from driving.eval.modes.pseudo.stages import Stages, real_frame
from driving.geometry.polylines import interpolate
from driving.geometry.poses import shifted, to_world
from driving.logs.log import SHORTEST_FUTURE, cuts, make_scene
from driving.logs.readers import READERS, open_recording
from driving.metrics.cls import closed_loop_score
from driving.metrics.pdm.two_stage import COLUMNS
from driving.planners.builtin import ConstantVelocity, Idm, PdmClosed
from driving.planners.guard import GuardedPlanner
from driving.planners.learned import SHIPPED, Learned
from driving.scenarios.listing import list_scenes
from driving.scenarios.loader import Loader
from driving.scene.actions import NAVSIM_TIMES
from driving.scene.files import scene_hash
from driving.scene.moments import STRIDE
from driving.support.errors import UnscorableError
from driving.support.files import Journal, cache_folder, write_atomically
from driving.support.worker import Link

FORMAT = 1
GOOD = 0.5  # CLS
LEAST_TRAVEL = 5.0  # m
CHUNK = 32  # scenes that are driven together
RESAMPLES = 2000
COUNTERPARTS = {"nc": "cls_collisions", "dac": "cls_drivable", "ep": "cls_progress", "ttc": "cls_ttc"}


class Cruise:
    """Along the route at the present speed, changing by `acceleration`, and blind to everybody."""

    def __init__(self, acceleration=0.0):
        self.acceleration = acceleration

    def plan(self, seen):
        return seen.route_ahead(0.5 * np.cumsum(np.maximum(seen.speed + self.acceleration * NAVSIM_TIMES, 0.0)))


class Noisy:
    """Errors with the deviations `left` (m), `yaw` (rad) and `pace` (of the log of the speed).

    A "bias" is drawn once for a scene, and "jitter" for every plan.
    """

    def __init__(self, planner, kind, left=0.0, yaw=0.0, pace=0.0):
        self.planner, self.kind, self.deviations = planner, kind, [left, yaw, pace]

    def plan(self, seen):
        scene = re.sub(r"(@-0\.5)?(#\d+)?$", "", seen.scene_id)  # the same for all its frames
        seed = list(scene.encode()) if self.kind == "bias" else [seen.seed, round(10 * seen.time)]
        left, yaw, pace = np.random.default_rng(seed).normal(0.0, self.deviations)
        plan = self.planner.plan(seen)
        # A faster plan goes straight on past its end.
        onward = shifted(plan.poses[-1], 200 * np.hypot(*(plan.poses[-1, :2] - plan.poses[-2, :2])))
        poses = interpolate(plan.times * np.exp(pace), np.append(plan.times, 24.0), np.vstack([plan.poses, onward]))
        return driving.Plan(to_world(shifted(poses, 0.0, left), np.array([0.0, 0.0, yaw])), plan.times)


class ShortSighted:
    """Sees only the agents within `metres`."""

    def __init__(self, planner, metres):
        self.planner, self.metres = planner, metres

    def plan(self, seen):
        near = np.hypot(*(seen.agents.states[:, -1, :2] - seen.ego[:2]).T) < self.metres
        return self.planner.plan(replace(seen, agents=seen.agents.select(near)))


RULE_BASED = {
    "constant-velocity": ConstantVelocity(),
    **{f"cruise {change:+g} m/s²": Cruise(change) for change in (-0.5, 0.0, 0.5)},
    **{f"idm {speed} m/s": Idm(speed) for speed in (2, 4, 6, 8, 10, 13, 16)},
    **{f"pdm-closed {speed} m/s": PdmClosed(speed) for speed in (5, 10, 15)},
    "pdm-closed by EPDMS": PdmClosed(version=2),
    **{f"idm sees {metres} m": ShortSighted(Idm(), metres) for metres in (8, 15, 25)},
}
NOISY = {
    **{
        f"idm, {error} {kind} {size}": Noisy(Idm(), kind, **{error: size})
        for kind in ("bias", "jitter")
        for error, sizes in (("left", (0.3, 1.0)), ("yaw", (0.02, 0.06)), ("pace", (0.1, 0.3)))
        for size in sizes
    },
    **{f"pdm-closed, {kind}": Noisy(PdmClosed(), kind, left=0.3, yaw=0.02, pace=0.1) for kind in ("bias", "jitter")},
}
IMITATION_STEPS = (100, 200, 400)
COLOURS = {"rule-based": "#2563eb", "noisy": "#d97706", "learned": "#059669"}


def all_planners(cache):
    """By name: the family, the planner, and what else its cached scores depend on."""
    checkpoints = {"learned": SHIPPED}
    for steps in IMITATION_STEPS:
        out = cache / f"il-{steps}"
        driving.train("il", out=out, steps=steps, limit=46, settings={"evaluations": 0}, workers=1, device="cpu")
        checkpoints[f"il, {steps} updates"] = out / "policy.safetensors"
    return {
        **{name: ("rule-based", planner, "") for name, planner in RULE_BASED.items()},
        **{name: ("noisy", planner, "") for name, planner in NOISY.items()},
        **{
            name: ("learned", Learned(path, head="plan"), hashlib.sha256(path.read_bytes()).hexdigest())
            for name, path in checkpoints.items()
        },
    }


def entries(log, road_map, cut):
    """Makers of a vehicle's scene, entered at every half second that leaves 8 s. Some start outside the map."""
    for start in range(cut.start, cut.end - SHORTEST_FUTURE, STRIDE):
        yield partial(make_scene, log, road_map, cut._replace(start=start, steps=min(cut.steps, cut.end - 1 - start)))


def first_usable(makers):
    for make in makers:
        with contextlib.suppress(UnscorableError):
            scene = make()
            if np.hypot(*(scene.human[-1, :2] - scene.human[0, :2])) >= LEAST_TRAVEL:
                real = real_frame(scene)
                starts.find_starts(real, starts.later(real))
                return scene
    return None


def scenes_of(refs):
    """From one source, each with another ego."""
    if refs[0].kind in READERS:
        log, road_map = open_recording(refs[0].kind, Path(refs[0].path), None).read(0)
        earliest = {cut.track: cut for cut in reversed(cuts(log, other_egos=True))}
        egos = [entries(log, road_map, cut) for cut in reversed(earliest.values())]
    else:
        loader = Loader()
        egos = [[partial(loader.load, ref)] for ref in refs if not re.search(r"\+\d+$", ref.id)]
    yield from filter(None, map(first_usable, egos))


def choose_scenes(names, limit):
    logs = [scenes_of(list(refs)) for _, refs in itertools.groupby(list_scenes(names).refs, lambda ref: ref.path)]
    return list(itertools.islice(filter(None, itertools.chain.from_iterable(itertools.zip_longest(*logs))), limit))


def pseudo_scores(stages, frames, planner):
    group = stages.judge(mode.ask(frames, planner, CHUNK))
    parts = dict(zip(COLUMNS, np.moveaxis(group.frames, -1, 0)))
    # The paper compares with CLS after leaving out TLC, LK and EC, which CLS lacks.
    reduced = parts["nc"] * parts["dac"] * parts["ddc"] * (5 * parts["ep"] + 5 * parts["ttc"] + 2 * parts["hc"]) / 12
    return {
        "two_stage": group.combined[-1],
        "one_stage": group.stage_one[:, -1].mean(),
        "reduced_two_stage": (reduced[:, 0] * (group.weights * reduced[:, 1:]).sum(1)).mean(),
        "reduced_one_stage": reduced[:, 0].mean(),
        "equal_weights": (np.ptp(group.weights, axis=1) == 0).mean(),
        "starts": group.weights.shape[1],
        **dict(zip(COLUMNS[:-1], group.combined)),
    }


def measure(scenes, planners, journal):
    """Arrays (planners, scenes) by score."""
    known = {tuple(line["key"]): line["scores"] for line in journal.entries}
    hashes = {scene: scene_hash(scene) for scene in scenes}
    keys = {name: {scene: (name, stamp, hashes[scene]) for scene in scenes} for name, (*_, stamp) in planners.items()}
    for first in range(0, len(scenes), CHUNK):
        chunk = scenes[first : first + CHUNK]
        left = [name for name in planners if any(keys[name][scene] not in known for scene in chunk)]
        if not left:
            continue
        simulator, stages = driving.VectorSimulator(chunk, traffic="idm", threads=1), [*map(Stages, chunk)]
        frames = [driving.VectorSimulator(its.scenes, threads=1) for its in stages]
        for name in left:
            print(f"scenes {first + 1} to {first + len(chunk)} of {len(scenes)}: {name}", file=sys.stderr)
            planner = GuardedPlanner(planners[name][1], Link(print), 0.0)
            simulator.reset()
            for scene, rollout, *prepared in zip(chunk, drive(simulator, planner), stages, frames):
                key = keys[name][scene]
                known[key] = {**closed_loop_score(scene, rollout).scores, **pseudo_scores(*prepared, planner)}
                journal.append({"key": key, "scores": known[key]})
    table = [[known[key] for key in its.values()] for its in keys.values()]
    return {score: np.array([[cell[score] for cell in row] for row in table]) for score in table[0][0]}


def correlations(scores, planners, logs, prefix=""):
    """R² over some planners, with 95% intervals from drawing whole logs."""
    _, log = np.unique(logs, return_inverse=True)
    count = log.max() + 1
    draws = np.random.default_rng(0).multinomial(count, np.full(count, 1 / count), RESAMPLES)
    weights = np.vstack([np.ones(count), draws])[:, log]  # the first row is the scenes as they are

    def standardised(score):
        sums = weights @ scores[score][planners].T
        return (sums - sums.mean(1, keepdims=True)) / sums.std(1, keepdims=True)

    two, one = ((standardised(prefix + key) * standardised("cls")).mean(1) ** 2 for key in ("two_stage", "one_stage"))
    figures = {"two_stage_r2": two, "one_stage_r2": one, "difference": two - one}
    return {
        **{key: values[0] for key, values in figures.items()},
        "intervals": {key: np.percentile(values[1:], [2.5, 97.5]).tolist() for key, values in figures.items()},
        "planners": int(planners.sum()),
    }


def panel(left, title, xs, ys, planners):
    """SVG for a square from 0 to 1, with the line of least squares."""
    top, side = 36, 320

    def at(x, y):
        return round(left + side * x, 1), round(top + side * (1 - y), 1)

    def line(a, b, colour):
        return '<line x1="{}" y1="{}" x2="{}" y2="{}" stroke="{}"/>'.format(*at(*a), *at(*b), colour)

    def text(x, y, words):
        return '<text x="{}" y="{}">{}</text>'.format(*at(x, y), words)

    yield from (text(0.5, 1.04, title), text(0.5, -0.13, "Closed-loop CLS"))
    for tick in np.linspace(0, 1, 6):
        yield from (line((tick, 0), (tick, 1), "#e2e5ea"), line((0, tick), (1, tick), "#e2e5ea"))
        yield from (text(tick, -0.06, f"{tick:.1f}"), text(-0.06, tick - 0.015, f"{tick:.1f}"))
    yield line(*((x, np.polyval(np.polyfit(xs, ys, 1), x)) for x in (xs.min(), xs.max())), "#626b78")
    for x, y, (name, (family, *_)) in zip(xs, ys, planners.items()):
        dot = '<circle cx="{}" cy="{}" r="4.5" fill="{}" fill-opacity="0.75"><title>{}</title></circle>'
        yield dot.format(*at(x, y), COLOURS[family], escape(name))


def plot(means, planners, figures):
    parts = ['<rect width="780" height="430" fill="#fff"/>']
    for left, key, title in ((45, "two_stage", "Pseudo-EPDMS"), (435, "one_stage", "EPDMS of stage 1 alone")):
        parts += panel(left, f"{title}: R² {figures[f'{key}_r2']:.2f}", means["cls"], means[key], planners)
    for place, (family, colour) in enumerate(COLOURS.items()):
        parts.append(f'<text x="{290 + 100 * place}" y="420" fill="{colour}">● {family}</text>')
    style = 'viewBox="0 0 780 430" font-family="sans-serif" font-size="13" text-anchor="middle"'
    return "\n".join([f'<svg xmlns="http://www.w3.org/2000/svg" {style}>', *parts, "</svg>\n"])


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("scenes", nargs="+", metavar="SCENES")
    parser.add_argument("--limit", type=int, default=120, metavar="N")
    parser.add_argument("--plot", type=Path, default=Path("pseudo.svg"), metavar="FILE")
    parser.add_argument("--cache", type=Path, default=cache_folder() / "pseudo-benchmark", metavar="DIR")
    arguments = parser.parse_args()
    scenes = choose_scenes(arguments.scenes, max(arguments.limit, 0))
    logs = [scene.log for scene in scenes]
    if len(set(logs)) < 2:
        parser.error("intervals need usable scenes from two logs or more. Give more SCENES, or raise --limit.")
    planners = all_planners(arguments.cache)
    scores = measure(scenes, planners, Journal(arguments.cache / f"scores-{FORMAT}-{starts.VERSION}.jsonl"))
    means = {key: values.mean(1) for key, values in scores.items()}
    print("| Planner | CLS | Two stages | One stage | On the road: CLS | Two stages |\n" + "| --- " * 6 + "|")
    for name, *row in zip(planners, *map(means.get, ("cls", "two_stage", "one_stage", "cls_drivable", "dac"))):
        print(f"| {name} |", *(f"{value:.2f} |" for value in row))
    everyone, good = np.ones(len(planners), bool), means["cls"] > GOOD
    noisy, rules = (np.isin(list(planners), list(family)) for family in (NOISY, RULE_BASED))
    figures = {
        **correlations(scores, everyone, logs),
        "scenes": len(scenes),
        "logs": len(set(logs)),
        "starts_a_scene": means["starts"].mean(),
        "equal_weights": means["equal_weights"].mean(),
        "cls_above_0.5": correlations(scores, good, logs) if good.sum() > 2 else None,
        "noisy": correlations(scores, noisy, logs),
        "not_noisy": correlations(scores, ~noisy, logs),
        "without_tlc_lk_ec": correlations(scores, everyone, logs, "reduced_"),
        "rule_based": correlations(scores, rules, logs),
        "rule_based_without_tlc_lk_ec": correlations(scores, rules, logs, "reduced_"),
        "sub_scores_r2": {part: np.corrcoef(means[part], means[its])[0, 1] ** 2 for part, its in COUNTERPARTS.items()},
    }
    write_atomically(arguments.plot, plot(means, planners, figures))
    print(f"Plot: {arguments.plot}", file=sys.stderr)
    print(json.dumps(figures))


if __name__ == "__main__":
    try:
        main()
    except driving.InputError as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(2)
