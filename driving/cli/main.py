"""The `driving` command. Library modules load inside the commands, so that help is quick."""

import json
import sys
from typing import Annotated, Any, Optional

import typer
from typer import Argument, Option

import driving
from driving.cli import options, printing
from driving.cli.rescore import rescore
from driving.support.errors import InputError

_SETTINGS: dict[str, Any] = {
    "add_completion": False,
    "rich_markup_mode": None,
    "pretty_exceptions_enable": False,
    "no_args_is_help": True,
    "context_settings": {"help_option_names": ["-h", "--help"], "max_content_width": 110},
}
app = typer.Typer(**_SETTINGS)
data = typer.Typer(help="Inspect and convert scenes.", **_SETTINGS)
app.add_typer(data, name="data")


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"driving {driving.__version__}")
        raise typer.Exit


def _finish(all_well: bool) -> None:
    raise typer.Exit(0 if all_well else 1)


@app.callback()
def root(
    version: Annotated[
        bool, Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    """Benchmark driving planners in closed loop, with the field's official scores."""


@app.command()
def bench(
    scenes: options.Scenes = None,
    planner: Annotated[
        str,
        Option(
            help="constant-velocity, idm, pdm-closed, expert, log-replay, file.py:NAME, module:NAME, or a CARLA "
            "leaderboard agent's file.",
            metavar="NAME",
        ),
    ] = "pdm-closed",
    planner_arg: Annotated[
        Optional[list[str]], Option(help="An argument for the planner's class or factory.", metavar="KEY=VALUE")
    ] = None,
    mode: Annotated[
        str, Option(help="CLS and Driving Score, or PDMS and EPDMS.", metavar="closed-loop|one-shot")
    ] = "closed-loop",
    traffic: Annotated[str, Option(help="Whether other vehicles react.", metavar="replay|idm")] = "replay",
    maps: options.Maps = None,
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
    limit: options.Limit = None,
    other_egos: options.OtherEgos = False,
    max_agents: Annotated[Optional[int], Option(min=0, help="Keep the N agents nearest the ego.", metavar="N")] = None,
    seed: options.Seed = 0,
    workers: options.Workers = None,
    batch_size: Annotated[int, Option(min=1, help="Scenes in one call of plan_batch.", metavar="N")] = 32,
    plan_timeout: Annotated[
        float, Option(help="A planner call that takes longer fails its scene.", metavar="SECONDS")
    ] = 30.0,
) -> None:
    """Run a planner on scenes, score it, and write a report."""
    results = driving.bench(
        scenes or "demo",
        planner,
        mode=mode,
        traffic=traffic,
        maps=maps,
        simulator=simulator,
        host=host,
        port=port,
        server_timeout=server_timeout,
        planner_args=options.planner_arguments(planner_arg),
        out=out,
        overwrite=overwrite,
        only=only,
        limit=limit,
        other_egos=other_egos,
        max_agents=max_agents,
        seed=seed,
        workers=workers,
        batch_size=batch_size,
        plan_timeout=plan_timeout,
    )
    printing.print_results(results)
    _finish(not results["counts"]["failed"])


@app.command()
def compare(
    runs: Annotated[list[str], Argument(metavar="RUN", help="Run folders. The first is the baseline.")],
    fail_below: Annotated[
        Optional[float],
        Option(help="Exit 1 if the mean drops by more than this, and name the scenes that do.", metavar="DELTA"),
    ] = None,
    metric: Annotated[
        Optional[str], Option(help="The score that --fail-below watches.", show_default="cls or pdms", metavar="KEY")
    ] = None,
    as_json: options.Json = False,
) -> None:
    """Show paired differences between runs, with intervals."""
    comparisons = driving.compare(*runs, metric=metric, fail_below=fail_below)
    if as_json:
        print(json.dumps({"baseline": runs[0], "comparisons": comparisons}))
    for comparison in [] if as_json else comparisons:
        printing.print_comparison(runs[0], comparison, gated=fail_below is not None)
    _finish(all(comparison["passed"] for comparison in comparisons))


app.command()(rescore)


@app.command()
def doctor() -> None:
    """Check the installation, and the scorer against official values."""
    checks = driving.doctor(progress=True)
    printing.print_table([["ok" if c["ok"] else "FAILED", c["name"], c["detail"]] for c in checks], left=3)
    _finish(all(check["ok"] for check in checks))


@data.command()
def info(
    scenes: options.Scenes = None,
    maps: options.Maps = None,
    other_egos: options.OtherEgos = False,
    limit: options.Limit = None,
    seed: options.Seed = 0,
    as_json: options.Json = False,
) -> None:
    """List logs or scenes, with their sizes and problems."""
    rows = driving.info(scenes or "demo", other_egos=other_egos, limit=limit, seed=seed, maps=maps, progress=True)
    if as_json:
        print(json.dumps({"sources": rows}))
    else:
        printing.print_info(rows)
    _finish(all(row["status"] != "failed" for row in rows))


@data.command()
def convert(
    out: Annotated[str, Option(help="The store's folder.", metavar="DIR")],
    scenes: options.Scenes = None,
    maps: options.Maps = None,
    overwrite: options.Overwrite = False,
    only: options.Only = None,
    limit: options.Limit = None,
    other_egos: options.OtherEgos = False,
    seed: options.Seed = 0,
    workers: options.Workers = None,
) -> None:
    """Write a memory-mapped store of scenes, prepared for the scorer."""
    done = driving.convert(
        scenes or "demo",
        out,
        other_egos=other_egos,
        only=only,
        limit=limit,
        seed=seed,
        maps=maps,
        workers=workers,
        overwrite=overwrite,
    )
    printing.print_problems(done["problems"])
    print(f"{out} holds {done['scenes']} closed-loop scenes and {done['one_shot_scenes']} one-shot scenes")
    _finish(all(problem["status"] != "failed" for problem in done["problems"]))


def main() -> None:
    # Ids and paths may hold characters that the terminal's encoding lacks.
    sys.stdout.reconfigure(errors="replace")  # type: ignore[union-attr]
    try:
        app(prog_name="driving")
    except InputError as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(2)
    except OSError as error:
        print(f"Error: {error}. Fix that and repeat the command; finished work is kept.", file=sys.stderr)
        sys.exit(2)
