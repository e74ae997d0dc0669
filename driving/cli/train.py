"""The `driving train` command."""

import os
import sys
from typing import Annotated, Optional

from typer import Argument, Option

import driving
from driving.cli import options
from driving.simulators.carla.server import DEFAULT_HOST, DEFAULT_PORT
from driving.support.errors import InputError
from driving.training.registry import ALGORITHMS


def train(
    algorithm: Annotated[str, Argument(metavar="ALGORITHM", help=f"One of {', '.join(ALGORITHMS)}.")],
    out: Annotated[str, Option(help="The run's folder, which is then a PLANNER, or a SCORER.", metavar="DIR")],
    scenes: Annotated[
        Optional[list[str]],
        Argument(
            metavar="SCENES",
            help="As for bench; for il, dpo and language, also `driving augment` datasets.",
            show_default="train for il, grpo, ppo, sac, language, clip and traffic; else city-train",
        ),
    ] = None,
    init: Annotated[
        Optional[str],
        Option(
            help="Start from a run's folder, a checkpoint, a state dict, or learned; for clip and language, a model.",
            metavar="CHECKPOINT",
        ),
    ] = None,
    network: Annotated[
        Optional[str],
        Option(
            "--network",
            help="vocabulary, path-speed, diffusion, tokens, vector, polyline, camera, or your own as file.py:NAME.",
            show_default="vector",
            metavar="NETWORK",
        ),
    ] = None,
    network_arg: Annotated[
        Optional[list[str]], Option(help="An argument for the network's constructor.", metavar="KEY=VALUE")
    ] = None,
    reward: Annotated[
        Optional[list[str]],
        Option(
            help="The weight of progress, collision, offroad, red_light, ttc, comfort, lane_keeping, speed_limit; "
            "of semantic, vlm_rl, drivevlm_rl, found_rl; of your own file.py:function; or of a reward model's RUN.",
            metavar="NAME=WEIGHT",
        ),
    ] = None,
    preset: Annotated[
        Optional[str], Option(help="The reward that the weights change.", metavar="default|carl|rift|pdms|epdms|pseudo")
    ] = None,
    scorer: Annotated[
        Optional[str],
        Option("--scorer", help="The model behind semantic terms.", show_default="distilled", metavar="SCORER"),
    ] = None,
    semantic: Annotated[
        Optional[list[str]], Option(help="One of their settings; see docs/semantic.md.", metavar="KEY=VALUE")
    ] = None,
    teacher: Annotated[Optional[str], Option(help="Guides sac: vlm, or any planner.", metavar="PLANNER")] = None,
    base: Annotated[Optional[str], Option(help="What residual and monitor wrap.", metavar="PLANNER")] = None,
    planner_arg: Annotated[
        Optional[list[str]], Option(help="A keyword argument for the teacher or the base.", metavar="KEY=VALUE")
    ] = None,
    planner_python: options.PlannerPython = None,
    order: Annotated[
        Optional[str],
        Option(help="The priorities of ranked.", show_default="safety,rules,progress,comfort", metavar="A,B,..."),
    ] = None,
    config: Annotated[Optional[str], Option(help="TOML, with settings and [weights].", metavar="FILE")] = None,
    setting: Annotated[
        Optional[list[str]], Option("--set", help="One setting; see docs/training.md.", metavar="KEY=VALUE")
    ] = None,
    steps: Annotated[
        Optional[int],
        Option(
            min=1,
            help="Updates for il, dpo, reward-model and clip, and simulated steps for RL.",
            show_default="10 to 20 minutes",
            metavar="N",
        ),
    ] = None,
    minutes: Annotated[Optional[float], Option(help="Train for this long instead.", metavar="N")] = None,
    eval_scenes: Annotated[
        Optional[list[str]],
        Option(
            "--eval",
            help="The scenes of the periodic evaluation.",
            show_default="held-out logs, or hazards",
            metavar="SCENES",
        ),
    ] = None,
    traffic: Annotated[
        str, Option(help="Whether logged vehicles react.", metavar="replay|idm|nuplan-idm|selfplay|RUN")
    ] = "replay",
    perturb: options.Perturb = 0.0,
    simulator: Annotated[str, Option(help="Where dreamer drives.", metavar="vector|carla")] = "vector",
    host: Annotated[str, Option("--host", help="The CARLA server's.", metavar="HOST")] = DEFAULT_HOST,
    port: Annotated[int, Option(min=1, max=65535, help="The CARLA server's.", metavar="N")] = DEFAULT_PORT,
    splat: options.Splat = None,
    maps: options.Maps = None,
    only: options.Only = None,
    subset: options.Subset = None,
    limit: options.Limit = None,
    other_egos: options.OtherEgos = False,
    seed: options.Seed = 0,
    workers: Annotated[Optional[int], Option(min=1, help="Threads.", show_default="one a core", metavar="N")] = None,
    ray: Annotated[
        Optional[str], Option(help="Drive on this Ray cluster: auto, HOST:PORT or ray://HOST:PORT.", metavar="ADDRESS")
    ] = None,
    device: options.Device = "auto",
    log: Annotated[
        Optional[list[str]], Option(help="Also send the curves to wandb, or another tracker.", metavar="TRACKER")
    ] = None,
    overwrite: options.Overwrite = False,
) -> None:
    """Train a policy by imitation or RL, improve any planner, or train a model of the world, a reward or traffic."""
    semantics = {**options.pairs("--semantic", semantic, "view=camera"), **({"scorer": scorer} if scorer else {})}
    done = driving.train(
        algorithm,
        scenes or options.usual_scenes(splat, "") or None,
        out=out,
        init=init,
        network=network,
        network_args=options.pairs("--network-arg", network_arg, "width=128"),
        preset=preset,
        weights=dict(map(_weight, reward or [])),
        semantic=semantics,
        teacher=teacher,
        base=base,
        planner_args=options.planner_arguments(planner_arg),
        planner_python=planner_python,
        order=order,
        config=config,
        settings=options.pairs("--set", setting, "learning_rate=1e-4"),
        steps=steps,
        minutes=minutes,
        eval_scenes=eval_scenes or None,
        traffic=traffic,
        perturb=perturb,
        simulator=simulator,
        host=host,
        port=port,
        splat=splat,
        maps=maps,
        only=only,
        subset=subset,
        limit=limit,
        other_egos=other_egos,
        seed=seed,
        workers=workers,
        ray=ray,
        device=device,
        log=log or (),
        overwrite=overwrite,
    )
    if done["stopped"]:
        print(f"Stopped: {done['stopped']}", file=sys.stderr)
    if os.environ.get("RANK", "0") != "0":  # the main rank reports
        options.finish(not done["stopped"])
    for cause, count in done["faults"].items():
        print(f"Warning: {count:,} labels were lost: {cause}", file=sys.stderr)
    print(f"{done['steps']:,} steps in {done['seconds']:.0f} s")
    if done["evaluation"]:
        print("Last evaluation: " + ", ".join(f"{key} {value:.4g}" for key, value in done["evaluation"].items()))
    use = ALGORITHMS[algorithm].next_command.format(options.quoted(done["folder"]))
    if not done["stopped"]:
        print(f"Curves: {done['folder']}/report.html\nNext: driving {use}")
    options.finish(not done["stopped"])


def _weight(pair: str) -> tuple[str, float]:
    name, _, text = pair.rpartition("=")
    try:
        if name.strip():
            return name.strip(), float(text)
    except ValueError:
        pass
    raise InputError(f"--reward {pair!r} is not NAME=WEIGHT. Write it as in --reward comfort=2.")
