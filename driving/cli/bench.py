"""The `driving bench` command."""

from typing import Annotated, Optional

from typer import Option

import driving
from driving.cli import options, printing
from driving.scene.versions import SUITE_VERSION
from driving.support.imports import importing

_MOST_AHEAD = 8  # workers that start before the scenes are counted


def bench(
    scenes: options.Scenes = None,
    planner: Annotated[
        str,
        Option(
            help="constant-velocity, blind, idm, pdm-closed, expert, log-replay, learned, vlm, commentator, "
            "file.py:NAME, module:NAME, a training run, "
            "a CARLA leaderboard agent's file, a NAVSIM agent's YAML, or saved plans (.npz, submission.pkl).",
            metavar="NAME",
        ),
    ] = "pdm-closed",
    planner_arg: options.PlannerArg = None,
    planner_python: options.PlannerPython = None,
    gpus: options.Gpus = None,
    mode: Annotated[
        str,
        Option(
            help="CLS and Driving Score; PDMS and EPDMS; EPDMS in two stages; or CLS in a few stages.",
            metavar="closed-loop|one-shot|pseudo|chained",
        ),
    ] = "closed-loop",
    traffic: Annotated[
        Optional[str],
        Option(
            help="Whether other vehicles react.",
            show_default="replay; idm in pseudo and chained",
            metavar="replay|idm|nuplan-idm|selfplay|RUN",
        ),
    ] = None,
    splat: options.Splat = None,
    maps: options.Maps = None,
    rules: options.Rules = None,
    suite_version: Annotated[
        int, Option(help="The version of our hazards, and of Driving Score on logs and suites.", metavar="N")
    ] = SUITE_VERSION,
    split: Annotated[
        Optional[str],
        Option(
            help="A nuPlan scenario filter, such as val14_split.yaml; or a NAVSIM split's file or name.", metavar="FILE"
        ),
    ] = None,
    openscene: Annotated[
        Optional[str],
        Option(help="The logs and sensors for a metric cache.", show_default="OPENSCENE_DATA_ROOT", metavar="DIR"),
    ] = None,
    team: Annotated[
        Optional[list[str]],
        Option(help="For submission.pkl: team_name, authors, email, institution or country.", metavar="KEY=TEXT"),
    ] = None,
    images: Annotated[
        str,
        Option(
            help="What cameras show. auto: the log's images in one shot, CARLA's on CARLA, else rasterized boxes. A "
            "leaderboard agent gets boxes only by name.",
            metavar="auto|real|boxes",
        ),
    ] = "auto",
    simulator: Annotated[str, Option(help="What moves the ego.", metavar="vector|carla")] = "vector",
    host: Annotated[
        Optional[str], Option("--host", help="The CARLA server's address.", show_default="127.0.0.1", metavar="HOST")
    ] = None,
    port: Annotated[
        Optional[int], Option(min=1, max=65535, help="The CARLA server's port.", show_default="2000", metavar="N")
    ] = None,
    server_timeout: Annotated[
        float, Option(help="A CARLA server that is silent for longer has failed.", metavar="SECONDS")
    ] = 60.0,
    out: Annotated[Optional[str], Option(help="The run folder.", show_default="under runs/", metavar="DIR")] = None,
    overwrite: options.Overwrite = False,
    only: options.Only = None,
    subset: options.Subset = None,
    limit: options.Limit = None,
    other_egos: options.OtherEgos = False,
    max_agents: Annotated[Optional[int], Option(min=0, help="Keep the N agents nearest the ego.", metavar="N")] = None,
    perturb: options.Perturb = 0.0,
    seed: options.Seed = 0,
    workers: options.Workers = None,
    ray: options.Ray = None,
    ray_gpus: options.RayGpus = 0.0,
    batch_size: options.BatchSize = 32,
    plan_timeout: options.PlanTimeout = 30.0,
) -> None:
    """Run a planner on scenes, score it, and write a report."""
    from driving.compiled.threads import worker_count
    from driving.support.pool import workers_ahead

    ahead = 0 if ray or gpus or simulator != "vector" else min(worker_count(workers), limit or _MOST_AHEAD, _MOST_AHEAD)
    with workers_ahead(ahead, "driving.eval.execution.runner"):
        with importing():
            run = driving.bench
        results = run(
            scenes or options.usual_scenes(splat),
            planner,
            mode=mode,
            traffic=traffic,
            splat=splat,
            maps=maps,
            rules=rules,
            suite_version=suite_version,
            split=split,
            openscene=openscene,
            team={key.strip(): text for key, _, text in (pair.partition("=") for pair in team or [])},
            images=images,
            simulator=simulator,
            host=host,
            port=port,
            server_timeout=server_timeout,
            planner_args=options.planner_arguments(planner_arg),
            planner_python=planner_python,
            gpus=() if gpus is None else gpus,
            out=out,
            overwrite=overwrite,
            only=only,
            subset=subset,
            limit=limit,
            other_egos=other_egos,
            max_agents=max_agents,
            perturb=perturb,
            seed=seed,
            workers=workers,
            ray=ray,
            ray_gpus=ray_gpus,
            batch_size=batch_size,
            plan_timeout=plan_timeout,
        )
    printing.print_results(results)
    options.finish(not results["counts"]["failed"])
