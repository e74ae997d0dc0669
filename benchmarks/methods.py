"""Methods against their controls, trained on `city-train` for at most twenty minutes of one core, judged on `city-val`.

    python benchmarks/methods.py NAME... [--seeds 0 1] [--cache DIR] [--jobs N] [--scale X] [--logs DIR]

Each NAME ends with one line of JSON. Its `gain` is the method's success rate less the control's, in points, and its
`interval` is the gain's 95% interval, paired by scene. `completion` has the same for the routes' completion, and `arms`
each planner's own figures, by seed. With `--logs`, which holds `av2`, `scenarionet` and `taf_bw`, `residual` and
`monitor` also drive those.
The `gain` of `diffusion`, `tokens` and the reward models is in PDMS, which `--logs` adds for those logs, and that of
`stl` is in the share of plans that keep their rules. Their success rates are under `closed_loop`, which is where
to look for `driving-diffusion` and `driving-tokens`: those are tuned in closed loop.
The language methods, `embedding` and `paper-rewards` train on `train`, and language_methods.py judges them. Their
gains are in Driving Score, but that of `decisions` is in points of macro-F1, that of `consistency` in the share of
answers that agree with their waypoints, and that of `views` in the answer score.
Those three take long, so give them `--seeds 0`.
Finished runs are kept in the cache, and an interrupted one resumes. `--jobs N` trains N arms at once, on one core
each. `--scale` shrinks the budgets and the suite, to try the script.
"""

import json
from pathlib import Path
from typing import NamedTuple

import language_methods
import numpy as np
import plan_methods
from lab import Lab, Minutes, lab_parser, means, minutes_of
from wrapper_controls import RandomAsking, TimeToCollisionTrigger

import driving
from driving import load_planner
from driving.rewards.semantic.options import TERMS

EXAMPLE = f"{Path(__file__).parents[1]}/examples/my_planner.py:RouteFollower"
ASKING = {"fast": "learned", "slow": "expert"}
SEARCH = {"seed": 7, "limit": 900}  # of city-train, in which hard cases are found
TRAIN, BLIND = "suite:train", "--reward collision=0 --reward ttc=0"
SUPERVISED, PLAIN = "--set supervised=1", "--only Plain"
FURTHER, BY_PDMS = f"{SUPERVISED} --set learning_rate=5e-4", f"{PLAIN} --reward pdms=1 --reward accuracy=0"
BY_GRPO = "--set supervised=0"
SUMMED = "--order safety+rules+progress+comfort"


class Arm(NamedTuple):
    algorithm: str
    flags: str = ""
    start: str = ""  # the arm that it starts from
    budget: float = Minutes(10)  # or steps
    base: str = ""
    hard: bool = False  # it trains on the hard cases of its start, or else of `learned`
    reward: str = ""  # the arm whose reward model it has
    scenes: str = "city-train"


def sac(flags=""):
    return Arm(
        "sac",
        flags + " --semantic synchronous=true" * any(f" {term}=" in flags for term in TERMS),
        "",
        10**6,
        scenes=TRAIN,
    )


def language(flags, start, answers, scenes=None):
    return Arm("language", flags, start, answers, scenes=scenes or TRAIN)


ARMS = {
    "vector": Arm("il", "--network vector"),
    "vocabulary": Arm("il", "--network vocabulary"),
    "path-speed-start": Arm("il", "--network path-speed"),
    "imitated-speed": Arm("il", "--set learning_rate=5e-4", "path-speed-start"),
    "path-speed": Arm("grpo", "", "path-speed-start"),
    "grpo": Arm("grpo", "", "vocabulary"),
    "vade": Arm("grpo", "--set vade=0.5", "vocabulary"),
    "gdpo": Arm("grpo", "--set terms_apart=true", "vocabulary"),
    "mc-grpo": Arm("grpo", "--set median_baseline=true", "vocabulary"),
    "stale-grpo": Arm("grpo", "--set lag=1", "vocabulary"),
    "vcpo": Arm("grpo", "--set lag=1 --set vcpo=true", "vocabulary"),
    "ppo": Arm("ppo", "", "vocabulary"),
    "carl": Arm("ppo", "--preset carl", "vocabulary"),
    "dpo": Arm("dpo", "--init learned", budget=1500),
    "imitated-takeovers": Arm("dpo", "--init learned --set loss=imitation", budget=1500),
    "residual": Arm("residual", budget=600_000, base="pdm-closed"),
    "residual-example": Arm("residual", budget=600_000, base=EXAMPLE),
    "imitating-residual": Arm("residual", "--set value_weight=0", budget=600_000, base=EXAMPLE),
    "monitor": Arm("monitor", budget=600_000, base="pdm-closed"),
    "specialists": Arm("specialists", "", "path-speed-start", 3_000_000, hard=True),
    "fine-tuning": Arm("grpo", "", "path-speed-start", 3_000_000, hard=True),
    "specialists-learned": Arm("specialists", "--init learned", budget=3_000_000, hard=True),
    "ranked": Arm("ranked", budget=2_000_000),
    "weighted": Arm("ranked", SUMMED, budget=2_000_000),
    "ranked-100": Arm("ranked", "--reward progress=100", budget=2_000_000),
    "weighted-100": Arm("ranked", f"{SUMMED} --reward progress=100", budget=2_000_000),
    "practice": Arm("sac", "--set prior=40000 --set critics=10 --set resets=0.5", budget=200_000),
    "sac": Arm("sac", budget=200_000),
    "diffusion-start": Arm("il", "--network diffusion", budget=8000),
    "diffusion": Arm("grpo", "--preset pdms", "diffusion-start", 40_000_000),
    "imitated-diffusion": Arm("il", "--set learning_rate=5e-4", "diffusion-start", 5500),
    "tokens-start": Arm("il", "--network tokens", budget=8000),
    "tokens": Arm("grpo", "--preset pdms", "tokens-start", 40_000_000),
    "drafts-start": Arm("il", "--network tokens --network-arg edits=0", budget=8000),
    "drafts": Arm("grpo", "--preset pdms", "drafts-start", 40_000_000),
    "driving-diffusion": Arm("grpo", "", "diffusion-start", 3_000_000),
    "driving-tokens": Arm("grpo", "", "tokens-start", 3_000_000),
    "stl": Arm("il", "--network diffusion --network-arg rules=true", budget=8000),
    "logged-drives": Arm(
        "il", "--network diffusion --network-arg rules=true --network-arg optimised=false", budget=8000
    ),
    "scores": Arm("reward-model", budget=3000),
    "reward-model": Arm("grpo", "", "diffusion-start", 40_000_000, reward="scores"),
    "camera-scores": Arm("reward-model", "--network camera", budget=3000),
    "camera-reward-model": Arm("grpo", "--set kl=0.1", "diffusion-start", 40_000_000, reward="camera-scores"),
    "dreamer": Arm("dreamer", budget=100_000),
    "early-sac": Arm("sac", budget=100_000),
    "language-start": language(SUPERVISED, "", 12_000),
    "decisions": language(BY_GRPO, "language-start", 1920),
    "more-supervision": language(f"{FURTHER} --set routine=0.5", "language-start", 2560),
    "waypoints-start": language(f"{FURTHER} --set answer=waypoints {PLAIN}", "language-start", 4000, "city-train"),
    "consistency": language(f"{BY_GRPO} {BY_PDMS}", "waypoints-start", 1280, "city-train"),
    "pdms-alone": language(f"{BY_GRPO} {BY_PDMS} --reward consistency=0", "waypoints-start", 1280, "city-train"),
    "views-start": language(f"{FURTHER} --set views=2", "language-start", 4000),
    "views": language(BY_GRPO, "views-start", 1920),
    "front-view-start": language(f"{FURTHER} --set cameras=front", "language-start", 4000),
    "front-view": language(f"{BY_GRPO} --reward commentary=1 --set grpo_routine=0.15", "front-view-start", 1920),
    "full-reward": sac(),
    "semantic": sac("--reward semantic=9"),
    "blind-reward": sac(BLIND),
    "blind-semantic": sac(f"{BLIND} --reward semantic=9"),
    "blind-shuffled": sac(f"{BLIND} --reward semantic=9 --semantic shuffled=true"),
    "vlm-rl": sac("--reward vlm_rl=0.1"),
    "drivevlm-rl": sac("--reward drivevlm_rl=0.1 --semantic describe_every=500"),
    "found-rl": sac("--reward found_rl=1"),
    "embedding": sac("--network-arg agents=0 --network-arg embedding=distilled"),
    "shuffled-embedding": sac("--network-arg agents=0 --network-arg embedding=distilled --network-arg shuffled=true"),
}
TERM_PAIRS = [(arm, "full-reward") for arm in ("semantic", "vlm-rl", "drivevlm-rl", "found-rl")]
TERM_PAIRS += [("blind-semantic", "blind-reward"), ("blind-semantic", "blind-shuffled")]
# By method: its control, and then the other planners that are reported beside it. A name that is no arm is a PLANNER.
CONTROLS = {
    "vocabulary": ["vector"],
    "path-speed": ["imitated-speed"],
    "vade": ["grpo"],
    "vcpo": ["stale-grpo"],
    "gdpo": ["grpo"],
    "mc-grpo": ["grpo"],
    "carl": ["ppo"],
    "dpo": ["imitated-takeovers", "learned"],
    "residual": ["pdm-closed"],
    "residual-example": ["example"],
    "imitating-residual": ["residual-example"],
    "specialists": ["path-speed-start", "fine-tuning"],
    "specialists-learned": ["learned"],
    "monitor": ["time-to-collision", "pdm-closed"],
    "fast-slow": ["random-asking", "learned"],
    "ranked": ["weighted", "ranked-100", "weighted-100"],
    "practice": ["sac"],
    "diffusion": ["imitated-diffusion", "diffusion-start"],
    "tokens": ["drafts", "tokens-start", "drafts-start", "tokens-unedited", "tokens-start-unedited"],
    "driving-diffusion": ["diffusion-start"],
    "driving-tokens": ["tokens-start"],
    "stl": ["logged-drives"],
    "reward-model": ["diffusion-start", "diffusion"],
    "camera-reward-model": ["diffusion-start", "diffusion"],
    "dreamer": ["early-sac"],
    "commentator": ["corrupted"],
    "decisions": ["more-supervision", "language-start"],
    "consistency": ["pdms-alone", "waypoints-start"],
    "views": ["front-view", "views-start"],
    "embedding": ["shuffled-embedding", "full-reward"],
    "paper-rewards": ["full-reward", *dict.fromkeys(arm for pair in TERM_PAIRS for arm in pair)],
}
UNEDITED = "-unedited"  # after an arm's name: its weights, with `edits=0`


def train(lab, arms, seeds):
    """Gives each arm's folders, by seed."""
    starts = dict.fromkeys(one for arm in arms for one in (ARMS[arm].start, ARMS[arm].reward) if one)
    starts, runs = train(lab, starts, seeds) if starts else {}, {}
    for name in arms:
        arm = ARMS[name]
        flags = [*arm.flags.split(), *["--base", arm.base] * bool(arm.base), "--workers", 1]
        for index, seed in enumerate(seeds):
            init = ["--init", starts[arm.start][index]] if arm.start else []
            scenes = f"hard:{hard_cases(lab, init[1] if init else 'learned')}" if arm.hard else arm.scenes
            init += ["--reward", f"{starts[arm.reward][index]}=1"] if arm.reward else []
            # Another seed than its start's, so that it meets other scenes.
            runs[f"{name}-{seed}"] = arm.algorithm, arm.budget, seed + 1000 * bool(arm.start), scenes, *init, *flags
    folders = iter(lab.train(runs))
    return {arm: [next(folders) for _ in seeds] for arm in arms}


def hard_cases(lab, planner):
    folder, limit = lab.cache / f"bench/{Path(planner).name}-search", 20 * lab.limit if lab.limit else SEARCH["limit"]
    if not (folder / "results.json").exists():
        driving.bench("city-train", planner, out=folder, workers=lab.jobs, **{**SEARCH, "limit": limit})
    return folder


def scores_of(lab, name, folders, seeds):
    """On `city-val`, by seed."""
    if name == "time-to-collision":
        return [
            lab.driven(f"{name}-{seed}", lambda run=run, one=one: TimeToCollisionTrigger(load_planner(run), acted(one)))
            for seed, run, one in zip(seeds, folders["monitor"], scores_of(lab, "monitor", folders, seeds))
        ]
    if name == "fast-slow":
        return [lab.driven(name, lambda: load_planner(name, ASKING))]
    if name == "random-asking":
        share = acted(scores_of(lab, "fast-slow", folders, seeds)[0])
        return [lab.driven(f"{name}-{seed}", lambda seed=seed: RandomAsking(share, seed, **ASKING)) for seed in seeds]
    runs = folders.get(name) or [EXAMPLE if name == "example" else name]
    return [lab.driven(Path(run).name if name in folders else name, lambda run=run: load_planner(run)) for run in runs]


def acted(scores):
    return scores["acted"].sum() / scores["plans"].sum()


def figures_of(scores, folders):
    keys = {"success": "success", "completion": "ds_completion", "driving_score": "driving_score"}
    found = {name: [one[key].mean() for one in scores] for name, key in keys.items()}
    found["at_fault_collisions"] = [one["at_fault"].sum() for one in scores]
    found.update({"acted": [*map(acted, scores)]} if "acted" in scores[0] else {})
    return {**found, **({"minutes": minutes_of(folders)} if folders else {})}


def real_logs(data):
    return [data / one for one in ("av2", "scenarionet", "taf_bw")]


def on_logs(lab, data, name, folders):
    """CLS, with replayed traffic. Other vehicles are egos too."""
    logs, base = real_logs(data), ARMS[name].base
    own, alone = ([lab.bench(run, logs, "logs", other_egos=True) for run in its] for its in (folders, [base]))
    for scores in (*own, *alone):
        scores["at_fault"] = 100.0 * (scores["cls_collisions"] < 1)
    keys = ("cls", "at_fault", "cls_progress")
    return {key: {**lab.report(name, key, own, base, alone), "base": alone[0][key].mean()} for key in keys}


def by_success(lab, everyone, folders, seeds, data):
    (name, control, *others), scores = everyone, {arm: scores_of(lab, arm, folders, seeds) for arm in everyone}
    answer = lab.gain("success", scores, name, control)
    answer["completion"] = lab.gain("ds_completion", scores, name, control)
    answer["over_others"] = {other: lab.gain("success", scores, name, other) for other in others}
    answer["arms"] = {arm: figures_of(scores[arm], folders.get(arm)) for arm in everyone}
    if data and name in ARMS and ARMS[name].base and control not in ARMS:
        answer["logs"] = on_logs(lab, data, name, folders[name])
    return answer


def by_pdms(lab, everyone, folders, seeds, data):
    name, control, *others = everyone
    models = train(lab, [ARMS[name].reward], seeds)[ARMS[name].reward] if ARMS[name].reward else [None] * len(seeds)
    city, logs = {}, {}
    for arm in everyone:
        runs, arguments = folders[arm.removesuffix(UNEDITED)], {"edits": 0} if arm.endswith(UNEDITED) else {}
        city[arm] = [
            plan_methods.in_one_shot(lab, f"{arm}-{seed}", run, arguments, model)
            for seed, run, model in zip(seeds, runs, models)
        ]
        logs[arm] = [plan_methods.on_logs(lab, run, arguments, real_logs(data)) for run in runs if data]

    def compared(scores):
        over = {other: lab.gain("pdms", scores, name, other) for other in others}
        return {**lab.gain("pdms", scores, name, control), "over_others": over, "arms": means(scores)}

    driven = {arm: [plan_methods.in_closed_loop(lab, run) for run in folders[arm]] for arm in everyone[:3]}
    answer = {**compared(city), "closed_loop": {**lab.gain("success", driven, name, control), "arms": means(driven)}}
    answer["milliseconds"] = plan_methods.milliseconds(lab, folders[name][0])
    answer["odd_plans"] = [plan_methods.odd_plans(lab, model) for model in models if model]
    answer["minutes"] = {arm: minutes_of(runs) for arm, runs in folders.items()}
    return {**answer, "logs": compared(logs)} if data else answer


def by_rules(lab, everyone, folders, seeds, data):
    scores = {arm: [plan_methods.under_rules(lab, run) for run in folders[arm]] for arm in everyone}
    answer = {key: lab.gain(key, scores, *everyone) for key in ("spread", "pdms", "kept_logged", "spread_logged")}
    driven = {
        style: [plan_methods.driven_under_rules(lab, run, style) for run in folders[everyone[0]]]
        for style in plan_methods.DRIVEN_STYLES
    }
    answer["driven"] = {**lab.gain("clearance", driven, "clearance-1.5", "clearance-0.5"), "styles": means(driven)}
    answer["without_rules"] = by_pdms(lab, everyone, folders, seeds, data)
    return {**lab.gain("kept", scores, *everyone), **answer, "arms": means(scores)}


def with_predictions(lab, everyone, folders, seeds, data):
    """Each seed's episodes that last are others, so each has its own intervals."""
    answer = {**by_success(lab, everyone, folders, seeds, data), "predictions": []}
    for run in folders[everyone[0]]:
        errors = {key: [{"error": one}] for key, one in plan_methods.predictions(lab, run).items()}
        worse = {key: lab.gain("error", errors, key, "prediction_error") for key in list(errors)[1:]}
        answer["predictions"].append(
            {"scenes": len(errors["prediction_error"][0]["error"]), **means(errors), "worse": worse}
        )
    return answer


def by_embedding(lab, everyone, folders, seeds, data):
    return language_methods.by_driving_score(lab, [(everyone[0], other) for other in everyone[1:]], folders)


def by_terms(lab, everyone, folders, seeds, data):
    return language_methods.by_driving_score(lab, TERM_PAIRS, folders)


JUDGES = {"stl": by_rules, "dreamer": with_predictions, "embedding": by_embedding, "paper-rewards": by_terms}
JUDGES.update(commentator=language_methods.by_answers_and_driving, decisions=language_methods.by_decisions)
JUDGES.update(consistency=language_methods.by_consistency, views=language_methods.by_views)
JUDGES.update(dict.fromkeys(["diffusion", "tokens", "reward-model", "camera-reward-model"], by_pdms))
JUDGES.update(dict.fromkeys(["driving-diffusion", "driving-tokens"], by_pdms))


def main():
    parser = lab_parser(__doc__, "methods")
    parser.add_argument("names", nargs="+", choices=CONTROLS, metavar="NAME", help=", ".join(CONTROLS))
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1])
    parser.add_argument("--logs", type=Path)
    arguments = parser.parse_args()
    lab, seeds = Lab(arguments), list(dict.fromkeys(arguments.seeds))
    for name in arguments.names:
        everyone = [name, *CONTROLS[name]]
        folders = train(lab, [arm for arm in dict.fromkeys(everyone) if arm in ARMS], seeds)
        answer = JUDGES.get(name, by_success)(lab, everyone, folders, seeds, arguments.logs)
        print(json.dumps({"method": name, "control": everyone[1], **answer}, default=np.generic.item), flush=True)


if __name__ == "__main__":
    main()
