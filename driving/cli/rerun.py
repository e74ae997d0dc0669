"""The `driving rerun` command."""

import shlex
from typing import Annotated, Optional

from typer import Argument, Option

import driving
from driving.cli import options, printing


def rerun(
    run: Annotated[str, Argument(metavar="RUN", help="The folder of a closed-loop run.")],
    scene: Annotated[str, Argument(metavar="SCENE", help="The id of one of its scenes.")],
    step: Annotated[int, Option(min=0, help="Where the planner takes over. A step is 0.1 s.", metavar="N")] = 0,
    planner: Annotated[
        Optional[str], Option(help="As for bench.", show_default="the run's, with its arguments", metavar="NAME")
    ] = None,
    planner_arg: options.PlannerArg = None,
    planner_python: options.PlannerPython = None,
    gpus: options.Gpus = None,
    out: Annotated[Optional[str], Option(help="The new run folder.", show_default="under runs/", metavar="DIR")] = None,
    overwrite: options.Overwrite = False,
    plan_timeout: options.PlanTimeout = 30.0,
) -> None:
    """Drive one scene of a run again from any step, with another planner or argument."""
    results = driving.rerun(
        run,
        scene,
        step=step,
        planner=planner,
        planner_args=options.planner_arguments(planner_arg),
        planner_python=planner_python,
        gpus=() if gpus is None else gpus,
        out=out,
        overwrite=overwrite,
        plan_timeout=plan_timeout,
    )
    printing.print_results(results)
    print(f"Watch both drives: {shlex.join(['driving', 'view', run, results['folder']])}")
    options.finish(not results["counts"]["failed"])
