"""The `driving` command. Library modules load inside the commands, so that help is quick."""

import json
import sys
import warnings
from typing import Annotated, Optional

import typer
from typer import Argument, Option

import driving
from driving.cli import options, printing
from driving.cli.augment import augment
from driving.cli.bench import bench
from driving.cli.data import data
from driving.cli.leaderboard import leaderboard
from driving.cli.probe import probe
from driving.cli.render import render
from driving.cli.rerun import rerun
from driving.cli.rescore import rescore
from driving.cli.splat import splat
from driving.cli.submit import submit
from driving.cli.train import train
from driving.cli.view import view
from driving.support.errors import InputError

app = typer.Typer(**options.SETTINGS)
app.add_typer(data, name="data")
app.add_typer(splat, name="splat")
app.add_typer(leaderboard, name="leaderboard")


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"driving {driving.__version__}")
        raise typer.Exit


@app.callback()
def root(
    version: Annotated[
        bool, Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    """Benchmark driving planners in closed loop, with the field's official scores."""


app.command()(bench)
app.command()(view)


@app.command()
def compare(
    runs: Annotated[
        list[str],
        Argument(metavar="RUN", help="Run folders or NAVSIM result CSVs. The first is the baseline. a,b pools seeds."),
    ],
    fail_below: Annotated[
        Optional[float],
        Option(help="Exit 1 if the mean drops by more than this, and name the scenes that do.", metavar="DELTA"),
    ] = None,
    metric: Annotated[
        Optional[str],
        Option(help="The score that --fail-below watches.", show_default="cls, driving_score or pdms", metavar="KEY"),
    ] = None,
    as_json: options.Json = False,
) -> None:
    """Show paired differences between runs, with intervals."""
    comparisons = driving.compare(*runs, metric=metric, fail_below=fail_below)
    if as_json:
        print(json.dumps({"baseline": runs[0], "comparisons": comparisons}))
    for comparison in [] if as_json else comparisons:
        printing.print_comparison(runs[0], comparison, gated=fail_below is not None)
    options.finish(all(comparison["passed"] for comparison in comparisons))


app.command()(rerun)
app.command()(rescore)
app.command()(render)
app.command()(augment)
app.command()(train)
app.command()(probe)
app.command()(submit)


@app.command()
def doctor() -> None:
    """Check the installation, and the scorer against official values."""
    checks = driving.doctor(progress=True)
    printing.print_table([["ok" if c["ok"] else "FAILED", c["name"], c["detail"]] for c in checks], left=3)
    options.finish(all(check["ok"] for check in checks))


def main() -> None:
    # Ids and paths may hold characters that the terminal's encoding lacks.
    sys.stdout.reconfigure(errors="replace")  # type: ignore[union-attr]
    warnings.formatwarning = lambda message, *_, **__: f"Warning: {message}\n"
    try:
        app(prog_name="driving")
    except InputError as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(2)
    except OSError as error:
        print(f"Error: {error}. Fix that and repeat the command; finished work is kept.", file=sys.stderr)
        sys.exit(2)
