"""The `driving augment` command."""

from collections.abc import Mapping
from typing import Annotated, Any, Optional

from typer import Option

import driving
from driving.cli import options, printing
from driving.support.errors import InputError, unknown_name
from driving.support.imports import importing


def augment(
    out: Annotated[str, Option(help="The dataset's folder.", metavar="DIR")],
    scenes: options.Scenes = None,
    mix: Annotated[
        Optional[list[str]],
        Option(
            help="A share of the rows for logged, recovery, cross_agent or takeover. Kinds left out get none.",
            show_default="logged=0.2, recovery=0.5, cross_agent=0.3",
            metavar="KIND=SHARE",
        ),
    ] = None,
    density: Annotated[float, Option(help="Rows for each second of driving.", metavar="N")] = 50.0,
    horizon: Annotated[float, Option(help="How far a target looks ahead.", metavar="SECONDS")] = 4.0,
    rate: Annotated[float, Option(help="Of a target's poses and the image history.", metavar="1|2|5|10")] = 2.0,
    max_offset: Annotated[float, Option(help="Of a perturbed state, sideways.", metavar="M")] = 1.5,
    max_yaw: Annotated[float, Option(help="Of a perturbed state.", metavar="DEG")] = 15.0,
    max_speed_change: Annotated[float, Option(help="Of a perturbed state, over its speed.", metavar="SHARE")] = 0.2,
    max_steering: Annotated[float, Option(help="Of a perturbed state's front wheels.", metavar="DEG")] = 5.0,
    rig: Annotated[
        Optional[str],
        Option(
            "--rig",
            help="Draw images through these cameras: front, surround, a TOML file, or a log's calibration.",
            show_default="no images",
            metavar="RIG",
        ),
    ] = None,
    camera: Annotated[Optional[list[str]], Option(help="Take only this camera of the rig.", metavar="NAME")] = None,
    width: Annotated[Optional[int], Option(min=1, help="Resize each camera to this width.", metavar="PIXELS")] = None,
    image_history: Annotated[int, Option(help="Frames from each camera, the present among them.", metavar="N")] = 1,
    palette: Annotated[str, Option(help="The images' colours.", metavar="rap|natural")] = "rap",
    observation: Annotated[
        Optional[list[str]],
        Option(
            help="Add agents' history and lane polylines, with these sizes of an ObservationSpec, as in radius=90.",
            metavar="KEY=VALUE",
        ),
    ] = None,
    commentary: Annotated[
        Optional[list[str]],
        Option(
            help="Write prompts and true answers for a language model, in place of trajectories. Repeat it for the "
            "task's settings, as in answer=waypoints.",
            metavar="text|camera|KEY=VALUE",
        ),
    ] = None,
    validation: Annotated[float, Option(help="Of the logs, for the validation split.", metavar="SHARE")] = 0.1,
    planner: Annotated[
        Optional[str], Option(help="The planner to take over from, named as for bench.", metavar="NAME")
    ] = None,
    planner_arg: options.PlannerArg = None,
    planner_python: options.PlannerPython = None,
    plan_timeout: options.PlanTimeout = 30.0,
    traffic: Annotated[
        str,
        Option(
            help="Whether logged vehicles react, where a planner or the expert drives.",
            metavar="replay|idm|nuplan-idm|selfplay|RUN",
        ),
    ] = "replay",
    splat: options.Splat = None,
    maps: options.Maps = None,
    overwrite: options.Overwrite = False,
    only: options.Only = None,
    subset: options.Subset = None,
    limit: options.Limit = None,
    seed: options.Seed = 0,
    workers: options.Workers = None,
    ray: options.Ray = None,
    ray_gpus: options.RayGpus = 0.0,
) -> None:
    """Write a Parquet dataset of logged drives, recoveries from perturbed states, and takeovers."""
    with importing():
        augment_scenes = driving.augment_scenes
    made = augment_scenes(
        scenes or options.usual_scenes(splat),
        out,
        mix=_mix(mix or []),
        density=density,
        horizon=horizon,
        rate=rate,
        max_offset=max_offset,
        max_yaw=max_yaw,
        max_speed_change=max_speed_change,
        max_steering=max_steering,
        cameras=_cameras(rig, camera or [], width),
        image_history=image_history,
        palette=palette,
        observation=_observation(observation) if observation else None,
        commentary=_commentary(commentary) if commentary else None,
        validation=validation,
        planner=planner,
        planner_args=options.planner_arguments(planner_arg),
        planner_python=planner_python,
        plan_timeout=plan_timeout,
        traffic=traffic,
        splat=splat,
        maps=maps,
        only=only,
        subset=subset,
        limit=limit,
        seed=seed,
        workers=workers,
        ray=ray,
        ray_gpus=ray_gpus,
        overwrite=overwrite,
    )
    _print(made)
    options.finish(all(problem["status"] != "failed" for problem in made["problems"]))


def _mix(pairs: list[str]) -> dict[str, Any]:
    mix = {}
    for pair in (part for text in pairs for part in text.split(",")):
        kind, separator, share = pair.partition("=")
        if not separator:
            raise InputError(f"--mix {pair!r} is not KIND=SHARE. Write it as in --mix recovery=0.5.")
        if kind in mix:
            raise InputError(f"--mix names {kind} twice. Give each kind once.")
        mix[kind] = share
    return mix


def _commentary(texts: list[str]) -> dict[str, Any]:
    return options.pairs("--commentary", [text if "=" in text else f"input={text}" for text in texts], "views=2")


def _observation(pairs: list[str]) -> Any:
    sizes = options.pairs("--observation", [part for text in pairs for part in text.split(",")], "radius=90")
    known = vars(driving.ObservationSpec())
    for key in sizes:
        if key.lower() not in known:
            raise unknown_name("--observation has no size", key, known)
    return driving.ObservationSpec(**{key.lower(): value for key, value in sizes.items()})


def _cameras(rig: Optional[str], names: list[str], width: Optional[int]) -> list[Any]:
    if rig is None and not names:
        if width is not None:
            raise InputError("--width sizes images, and there are none. Add --rig, or drop it.")
        return []
    from driving.logs.rigs import load_rig

    cameras, wanted = load_rig("surround" if rig is None else rig), [name.lower() for name in names]
    known = [camera.name for camera in cameras]
    if unknown := [name for name in names if name.lower() not in map(str.lower, known)]:
        raise InputError(f"--camera {unknown[0]!r} is not in the rig. Use {', '.join(known)}, or give another --rig.")
    chosen = [camera for camera in cameras if not names or camera.name.lower() in wanted]
    return [camera.resized(width) if width else camera for camera in chosen]


def _print(made: Mapping[str, Any]) -> None:
    printing.print_problems(made["problems"], made["folder"] + "/_driving-dataset.json")
    rows: list[list[Any]] = [["kind", "rows", "share", "rejected"]]
    for kind, count in made["kinds"].items():
        rows.append([kind, count, f"{count / made['rows']:.0%}", sum(made["rejected"].get(kind, {}).values())])
    print()
    printing.print_table(rows)
    splits = ", ".join(f"{sum(kinds.values())} {split}" for split, kinds in made["splits"].items())
    print(f"\n{made['folder']} holds {made['rows']} rows ({splits}) from {made['scenes']} scenes")
    print(f"Card: {made['card']}")
