"""The `driving render` command."""

from typing import Annotated, Optional

from typer import Option

import driving
from driving.cli import options


def render(
    out: Annotated[str, Option(help="A .png of one moment, or a .gif or .mp4 of the drive.", metavar="FILE")],
    scenes: options.Scenes = None,
    shift: Annotated[float, Option(help="Move the ego to the left of its drive.", metavar="M")] = 0.0,
    yaw: Annotated[float, Option(help="Turn the ego to the left.", metavar="DEG")] = 0.0,
    view: Annotated[str, Option(help="What to show.", metavar="both|camera|birds-eye")] = "both",
    rig: Annotated[
        str,
        Option("--rig", help="front, surround, a TOML file, an Argoverse 2 sensor log or a nuPlan .db.", metavar="RIG"),
    ] = "front",
    camera: Annotated[
        Optional[list[str]], Option(help="Show this camera of the rig.", show_default="all", metavar="NAME")
    ] = None,
    width: Annotated[int, Option(help="Each picture's longer side.", metavar="PIXELS")] = 640,
    palette: Annotated[str, Option(help="The cameras' colours.", metavar="natural|rap")] = "natural",
    start: Annotated[float, Option(help="From when the planner takes over.", metavar="SECONDS")] = 0.0,
    seconds: Annotated[
        Optional[float], Option("--seconds", help="A video's length.", show_default="to the end", metavar="SECONDS")
    ] = None,
    only: options.Only = None,
    other_egos: options.OtherEgos = False,
    splat: options.Splat = None,
    maps: options.Maps = None,
    seed: options.Seed = 0,
    overlay: Annotated[
        bool, Option("--overlay/--no-overlay", help="Draw the plan, the agents' ids and the time over the pictures.")
    ] = True,
) -> None:
    """Draw a scene or a finished run: the first, or the first that --only matches."""
    drawn = driving.render(
        scenes or options.usual_scenes(splat),
        out,
        shift=shift,
        yaw=yaw,
        view=view,
        rig=rig,
        cameras=camera or (),
        width=width,
        palette=palette,
        start=start,
        seconds=seconds,
        only=only,
        other_egos=other_egos,
        seed=seed,
        splat=splat,
        maps=maps,
        overlay=overlay,
    )
    frames = "1 frame" if drawn["frames"] == 1 else f"{drawn['frames']} frames"
    print(f"Wrote {drawn['file']}: {frames} of {drawn['scene']}, driven by {drawn['driver']}")
