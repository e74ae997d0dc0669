"""The `driving rescore` command."""

import json
from typing import Annotated, Optional

from typer import Argument, Option

from driving.cli import options, printing


def rescore(
    files: Annotated[list[str], Argument(metavar="FILE", help="Leaderboard result files, or folders of them.")],
    rules: Annotated[
        Optional[str],
        Option(help="The rule set.", show_default="told from the files", metavar="lb1|lb2.0|lb2.1|bench2drive"),
    ] = None,
    routes: Annotated[
        Optional[int],
        Option(help="The divisor. Missing routes count as 0.", show_default="220, or as planned", metavar="N"),
    ] = None,
    stop_factor: Annotated[
        Optional[float],
        Option(help="For running a stop sign. longest6 v1 uses 1.0.", show_default="0.8", metavar="FACTOR"),
    ] = None,
    as_json: options.Json = False,
) -> None:
    """Merge CARLA leaderboard result files, and recompute their scores."""
    from driving.eval import rescore as rescoring

    results = rescoring.rescore(*files, rules=rules, routes=routes, stop_factor=stop_factor)
    if as_json:
        print(json.dumps(results))
    else:
        printing.print_rescored(results)
