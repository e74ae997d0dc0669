"""The `driving submit` command."""

import json
from typing import Annotated, Optional

from typer import Argument, Option

import driving
from driving.cli import leaderboard as shared
from driving.cli import options


def submit(
    planner: Annotated[str, Argument(metavar="PLANNER", help="As for bench: built in, file.py:NAME, a run's folder.")],
    name: Annotated[
        Optional[str], Option("--name", help="The entry's name.", show_default="the planner's", metavar="NAME")
    ] = None,
    suite: shared.Suite = None,
    board: Annotated[
        Optional[str], Option(help="Enter this board, with its own scenes and settings.", metavar="NAME")
    ] = None,
    mode: shared.Mode = None,
    traffic: shared.Traffic = None,
    images: shared.Images = None,
    seed: shared.Seed = None,
    limit: options.Limit = None,
    only: options.Only = None,
    other_egos: options.OtherEgos = False,
    maps: options.Maps = None,
    rules: options.Rules = None,
    split: shared.Split = None,
    openscene: shared.OpenScene = None,
    planner_arg: options.PlannerArg = None,
    planner_python: options.PlannerPython = None,
    checkpoint: Annotated[
        Optional[str], Option(help="Record the hash of these weights, which the planner loads itself.", metavar="FILE")
    ] = None,
    gpus: options.Gpus = None,
    workers: options.Workers = None,
    ray: options.Ray = None,
    ray_gpus: options.RayGpus = 0.0,
    batch_size: options.BatchSize = 64,
    plan_timeout: options.PlanTimeout = 30.0,
    out: Annotated[
        Optional[str], Option(help="The run folder, without --server.", show_default="under runs/", metavar="DIR")
    ] = None,
    overwrite: Annotated[bool, Option("--overwrite", help="Begin anew instead of resuming.")] = False,
    database: shared.Database = None,
    server: shared.Server = None,
    token: shared.Token = None,
    token_file: shared.TokenFile = None,
    wait: Annotated[
        Optional[float],
        Option(help="How long the server may be away.", show_default="300; 10 at the start", metavar="SECONDS"),
    ] = None,
    as_json: options.Json = False,
) -> None:
    """Benchmark a planner, and enter it on a leaderboard."""
    entry = driving.submit(
        planner,
        name=name,
        suite=suite or None,
        board=board,
        mode=mode,
        traffic=traffic,
        images=images,
        seed=seed,
        limit=limit,
        only=only,
        other_egos=other_egos,
        maps=maps,
        rules=rules,
        split=split,
        openscene=openscene,
        planner_args=options.planner_arguments(planner_arg),
        planner_python=planner_python,
        checkpoint=checkpoint,
        gpus=() if gpus is None else gpus,
        workers=workers,
        ray=ray,
        ray_gpus=ray_gpus,
        batch_size=batch_size,
        plan_timeout=plan_timeout,
        out=out,
        overwrite=overwrite,
        database=database,
        server=server,
        token=token,
        token_file=token_file,
        wait=wait,
    )
    if as_json:
        print(json.dumps(entry))
    else:
        shared.print_entry(entry)
    options.finish(not entry["counts"]["failed"])
