"""The `driving data` commands."""

import json
from typing import Annotated

from typer import Option, Typer

import driving
from driving.cli import options, printing

data = Typer(help="Inspect and convert scenes.", **options.SETTINGS)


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
    options.finish(all(row["status"] != "failed" for row in rows))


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
    options.finish(all(problem["status"] != "failed" for problem in done["problems"]))
