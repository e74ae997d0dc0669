"""Arguments that several commands share."""

import ast
import json
import shlex
import subprocess
import sys
from typing import Annotated, Any, Optional

from typer import Argument, Exit, Option

SETTINGS: dict[str, Any] = {
    "add_completion": False,
    "rich_markup_mode": None,
    "pretty_exceptions_enable": False,
    "no_args_is_help": True,
    "context_settings": {"help_option_names": ["-h", "--help"], "max_content_width": 110},
}
Scenes = Annotated[
    Optional[list[str]],
    Argument(
        metavar="SCENES",
        help="A suite (demo, hazards, val, train, city, city-val, city-train, avenues), a fetched dataset (av2, "
        "av2-train), or a log, CARLA route file, NAVSIM metric cache, scenario TOML file, scene file, store, run or "
        "folder of them; or hard:RUN.",
        show_default="demo",
    ),
]
Maps = Annotated[
    Optional[str],
    Option(help="The folder of nuPlan's, py123d's or Lanelet2 maps, or of route files' towns.", metavar="DIR"),
]
Rules = Annotated[
    Optional[str],
    Option(
        help="The rule set for route files.", show_default="told from the files", metavar="lb1|lb2.0|lb2.1|bench2drive"
    ),
]
Seed = Annotated[int, Option(min=0, help="Seeds generated scenes and the planner.", metavar="N")]
Limit = Annotated[Optional[int], Option(min=1, help="Take the first N scenes. demo and train generate N.", metavar="N")]
Only = Annotated[
    Optional[str],
    Option(help="Take the scenes whose id, route id, scenario type or derived:TAG matches this.", metavar="PATTERN"),
]
Subset = Annotated[
    Optional[str],
    Option(help="Take the training logs, or the tenth that is held out, by a hash of each log.", metavar="train|val"),
]
Perturb = Annotated[
    float,
    Option(
        help="Start the ego off its logged state: at 1, by up to 1.5 m, 15 degrees and 20% of its speed.",
        metavar="SCALE",
    ),
]
Workers = Annotated[Optional[int], Option(min=1, help="Processes.", show_default="one a core", metavar="N")]
Ray = Annotated[
    Optional[str],
    Option(help="Run the workers on this Ray cluster: auto, HOST:PORT or ray://HOST:PORT.", metavar="ADDRESS"),
]
RayGpus = Annotated[float, Option(help="The cluster's GPUs for each worker, such as 1 or 0.25.", metavar="SHARE")]
Splat = Annotated[
    Optional[str], Option(help="Cameras show this splat, whose log is then the usual SCENES.", metavar="DIR")
]
PlannerArg = Annotated[
    Optional[list[str]], Option(help="An argument for the planner's class or factory.", metavar="KEY=VALUE")
]
PlannerPython = Annotated[
    Optional[str], Option(help="Run the planner in this interpreter, which needs only numpy.", metavar="PATH")
]
PlanTimeout = Annotated[float, Option(help="A planner call that takes longer fails its scene.", metavar="SECONDS")]
Gpus = Annotated[Optional[str], Option(help="Give each worker one of these GPUs.", metavar="0,1,...")]
BatchSize = Annotated[int, Option(min=1, help="Observations in one call of plan_batch.", metavar="N")]
Device = Annotated[str, Option(help="Where the network runs: cpu, cuda, cuda:1, ...", metavar="NAME")]
OtherEgos = Annotated[bool, Option("--other-egos", help="Also make each other moving vehicle of a log an ego.")]
Overwrite = Annotated[bool, Option("--overwrite", help="Replace what --out holds instead of resuming it.")]
Json = Annotated[bool, Option("--json", help="Print JSON.")]


def usual_scenes(splat: Optional[str], otherwise: str = "suite:demo") -> str:
    import driving

    return (splat and driving.load_splat(splat).log) or otherwise


def finish(all_well: bool) -> None:
    raise Exit(0 if all_well else 1)


def quoted(path: str) -> str:
    """For a command that the user may copy."""
    return subprocess.list2cmdline([path]) if sys.platform == "win32" else shlex.quote(path)


def planner_arguments(given: Optional[list[str]]) -> dict[str, Any]:
    return pairs("--planner-arg", given, "speed=8")


def pairs(flag: str, given: Optional[list[str]], example: str) -> dict[str, Any]:
    """A value is read as JSON or a Python literal, and is text otherwise."""
    from driving.support.errors import InputError

    arguments = {}
    for pair in given or []:
        key, separator, text = pair.partition("=")
        if not separator or not key.strip().isidentifier():
            raise InputError(f"{flag} {pair!r} is not KEY=VALUE. Write it as in {flag} {example}.")
        arguments[key.strip()] = _value(text)
    return arguments


def _value(text: str) -> Any:
    for parse in (json.loads, ast.literal_eval):
        try:
            return parse(text)
        except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            continue
    return text
