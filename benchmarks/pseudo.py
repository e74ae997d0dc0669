"""How well pseudo-simulation predicts closed-loop CLS, across the fixed planners of `pseudo_planners.py`.

    python benchmarks/pseudo.py SCENES... [--limit N] [--ingredients] [--plot FILE] [--cache DIR]

Every moving vehicle of the logs is the ego of at most one scene, and the logs take turns until there are N.
The protocol is the paper's: CLS over 8 s, reactive traffic in both modes, and EPDMS without TLC, LK and EC.
R² is the squared correlation of the planners' means. The headline is over the planners without injected noise whose
CLS is above 0.5. Keys that begin with `default` are of the full EPDMS, as in `pseudo_epdms`.
`--ingredients` adds the steps that lead from the paper's score to the chained one, and two controls.
Scores and checkpoints are kept in the cache, so an interrupted run resumes. Empty it after a change to the package.
"""

import argparse
import contextlib
import itertools
import json
import re
import sys
from functools import partial
from pathlib import Path
from xml.sax.saxutils import escape

import numpy as np
from pseudo_planners import population
from pseudo_scores import CHUNK, INGREDIENTS, MEASURES, Chunk

import driving
from driving.eval.modes.pseudo import starts
from driving.eval.modes.pseudo.stages import real_frame
from driving.logs.log import SHORTEST_FUTURE, cuts, make_scene
from driving.logs.readers import READERS, open_recording
from driving.planners.guard import GuardedPlanner
from driving.scenarios.listing import list_scenes
from driving.scenarios.loader import Loader
from driving.scene.files import scene_hash
from driving.scene.moments import STRIDE
from driving.support.errors import UnscorableError
from driving.support.files import Journal, cache_folder, write_atomically
from driving.support.worker import Link

FORMAT = 2
GOOD = 0.5  # CLS
LEAST_TRAVEL = 5.0  # m
RESAMPLES = 2000
PREDICTORS = ("two_stage", "one_stage", "default_two_stage", "default_one_stage", "chained")
STEPS_BETWEEN = ("own_end", "chained_2", "chained_4", "chained_8", "chained_16", "logged_short", "logged_long")
COUNTERPARTS = {"nc": "cls_collisions", "dac": "cls_drivable", "ep": "cls_progress", "ttc": "cls_ttc"}
COLOURS = {"rule-based": "#2563eb", "learned": "#059669", "noisy": "#d97706"}
PANELS = {"one_stage": "One stage, reduced", "two_stage": "Two stages, reduced", "chained": "Chained CLS"}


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
    """Each scene, with the one of `names` that it comes from."""
    logs = [
        zip(scenes_of(list(refs)), itertools.repeat(name))
        for name in names
        for _, refs in itertools.groupby(list_scenes([name]).refs, lambda ref: ref.path)
    ]
    return dict(itertools.islice(filter(None, itertools.chain.from_iterable(itertools.zip_longest(*logs))), limit))


def measure(scenes, planners, measures, journal):
    """Arrays (planners, scenes) by score."""
    known = {tuple(line["key"]): line["scores"] for line in journal.entries}
    hashes = [*map(scene_hash, scenes)]
    for first in range(0, len(scenes), CHUNK):
        chunk = Chunk(scenes[first : first + CHUNK])
        for (name, member), kind in itertools.product(planners.items(), measures):
            keys = [(name, member.stamp, kind, its) for its in hashes[first : first + CHUNK]]
            if all(key in known for key in keys):
                continue
            print(f"scenes {first + 1} to {first + len(keys)} of {len(scenes)}: {name}: {kind}", file=sys.stderr)
            for key, scores in zip(keys, measures[kind](chunk, GuardedPlanner(member.planner, Link(print), 0.0))):
                known[key] = scores
                journal.append({"key": key, "scores": scores})
    table = {}
    for kind in measures:
        rows = [[known[name, member.stamp, kind, its] for its in hashes] for name, member in planners.items()]
        table.update({score: np.array([[cell[score] for cell in row] for row in rows]) for score in rows[0][0]})
    return table


def correlations(scores, logs, planners, scenes=slice(None)):
    """R² of each predictor over some planners and scenes, with 95% intervals from drawing whole logs."""
    _, log = np.unique(logs[scenes], return_inverse=True)
    count = log.max() + 1
    sizes = {"planners": int(planners.sum()), "scenes": len(log), "logs": int(count)}
    if planners.sum() < 3 or count < 2:
        return sizes
    draws = np.random.default_rng(0).multinomial(count, np.full(count, 1 / count), RESAMPLES)
    weights = np.vstack([np.ones(count), draws])[:, log]  # the first row is the scenes as they are

    def standardised(score):
        sums = weights @ scores[score][planners][:, scenes].T
        return (sums - sums.mean(1, keepdims=True)) / sums.std(1, keepdims=True)

    keys = [key for key in PREDICTORS + STEPS_BETWEEN if key in scores]
    figures = {f"{key}_r2": (standardised(key) * standardised("cls")).mean(1) ** 2 for key in keys}
    figures["second_stage_gain"] = figures["two_stage_r2"] - figures["one_stage_r2"]
    return {
        **{key: values[0] for key, values in figures.items()},
        "intervals": {key: np.nanpercentile(values[1:], [2.5, 97.5]).tolist() for key, values in figures.items()},
        **sizes,
    }


def summary(scores, names, families, chosen, logs, sources):
    """The headline's figures, and beside them those of other planners and of each source's scenes."""
    means, of = {key: values.mean(1) for key, values in scores.items()}, partial(correlations, scores, logs)
    plain = families != "noisy"
    gaps = (means["chained"] - means["cls"])[chosen]
    return {
        **of(chosen),
        "learned_planners": int((chosen & (families == "learned")).sum()),
        "learned": of(chosen & (families == "learned")),
        "rule_based": of(chosen & (families == "rule-based")),
        # Chosen once the results were known, to explain them: these networks hardly learn the later part of a plan.
        "without_vector_polyline": of(chosen & [not name.startswith(("vector", "polyline")) for name in names]),
        "at_any_cls": of(plain),
        "noisy": of(~plain),
        "with_noisy": of(chosen | ~plain),
        "by_source": {name: of(chosen, sources == name) for name in dict.fromkeys(sources.tolist())},
        "chained_minus_cls": {"mean": gaps.mean(), "least": gaps.min(), "most": gaps.max()},
        "starts_a_scene": means["starts"].mean(),
        "equal_weights": means["equal_weights"][chosen].mean(),
        "sub_scores_r2": {
            part: np.corrcoef(means[part][chosen], means[its][chosen])[0, 1] ** 2 for part, its in COUNTERPARTS.items()
        },
    }


def panel(left, title, xs, ys, planners, chosen):
    """SVG for a square from 0 to 1, with the line of least squares through the chosen planners."""
    top, side = 36, 280

    def at(x, y):
        return round(left + side * x, 1), round(top + side * (1 - y), 1)

    def line(a, b, colour):
        return '<line x1="{}" y1="{}" x2="{}" y2="{}" stroke="{}"/>'.format(*at(*a), *at(*b), colour)

    def text(x, y, words):
        return '<text x="{}" y="{}">{}</text>'.format(*at(x, y), words)

    yield from (text(0.5, 1.05, title), text(0.5, -0.14, "Closed-loop CLS"))
    for tick in np.linspace(0, 1, 6):
        yield from (line((tick, 0), (tick, 1), "#e2e5ea"), line((0, tick), (1, tick), "#e2e5ea"))
        yield from (text(tick, -0.07, f"{tick:.1f}"), text(-0.07, tick - 0.015, f"{tick:.1f}"))
    fit = np.polyfit(xs[chosen], ys[chosen], 1)
    yield line(*((x, np.polyval(fit, x)) for x in (xs[chosen].min(), xs[chosen].max())), "#626b78")
    for x, y, counts, (name, member) in zip(xs, ys, chosen, planners.items()):
        dot = '<circle cx="{0}" cy="{1}" r="3" fill="{2}" stroke="{2}" fill-opacity="{3}"><title>{4}</title></circle>'
        yield dot.format(*at(x, y), COLOURS[member.family], 0.7 * counts, escape(name))


def plot(means, planners, chosen, figures):
    parts = ['<rect width="1020" height="395" fill="#fff"/>']
    for place, (key, title) in enumerate(PANELS.items()):
        heading = f"{title}: R² {figures[f'{key}_r2']:.2f}"
        parts += panel(45 + 335 * place, heading, means["cls"], means[key], planners, chosen)
    for place, (family, colour) in enumerate(COLOURS.items()):
        parts.append(f'<text x="{230 + 100 * place}" y="383" fill="{colour}">● {family}</text>')
    parts.append(f'<text x="680" y="383" fill="#626b78">○ not in R²: noisy, or CLS of {GOOD} or less</text>')
    style = 'viewBox="0 0 1020 395" font-family="sans-serif" font-size="13" text-anchor="middle"'
    return "\n".join([f'<svg xmlns="http://www.w3.org/2000/svg" {style}>', *parts, "</svg>\n"])


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("scenes", nargs="+", metavar="SCENES")
    parser.add_argument("--limit", type=int, default=120, metavar="N")
    parser.add_argument("--ingredients", action="store_true")
    parser.add_argument("--plot", type=Path, default=Path("pseudo.svg"), metavar="FILE")
    parser.add_argument("--cache", type=Path, default=cache_folder() / "pseudo-benchmark", metavar="DIR")
    arguments = parser.parse_args()
    sources = choose_scenes(arguments.scenes, max(arguments.limit, 0))
    logs = np.array([scene.log for scene in sources])
    if len(set(logs)) < 2:
        parser.error("intervals need usable scenes from two logs or more. Give more SCENES, or raise --limit.")
    planners, measures = population(arguments.cache), {**MEASURES, **(INGREDIENTS if arguments.ingredients else {})}
    journal = Journal(arguments.cache / f"scores-{FORMAT}-{starts.VERSION}.jsonl")
    scores = measure(list(sources), planners, measures, journal)
    means = {key: values.mean(1) for key, values in scores.items()}
    print("| Planner | CLS | Chained | Two stages | One stage | `pseudo_epdms` |\n" + "| --- " * 6 + "|")
    for name, *row in zip(planners, *map(means.get, ("cls", "chained", "two_stage", "one_stage", "default_two_stage"))):
        print(f"| {name} |", *(f"{value:.2f} |" for value in row))
    families = np.array([member.family for member in planners.values()])
    chosen = (families != "noisy") & (means["cls"] > GOOD)
    if chosen.sum() < 3:
        parser.error(f"fewer than three planners have a CLS above {GOOD} on these scenes. Give other SCENES.")
    figures = summary(scores, planners, families, chosen, logs, np.array([*sources.values()]))
    write_atomically(arguments.plot, plot(means, planners, chosen, figures))
    print(f"Plot: {arguments.plot}", file=sys.stderr)
    print(json.dumps(figures))


if __name__ == "__main__":
    try:
        main()
    except driving.InputError as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(2)
