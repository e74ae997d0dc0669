"""The `driving data` commands."""

import json
import os
from typing import Annotated, Optional

from typer import Argument, Option, Typer

import driving
from driving.cli import options, printing

data = Typer(help="Fetch, inspect and convert scenes.", **options.SETTINGS)


@data.command()
def fetch(
    dataset: Annotated[
        str, Argument(metavar="DATASET", help="av2 or av2-train: Argoverse 2's validation or training scenes.")
    ],
    limit: Annotated[int, Option(min=1, help="How many scenes, of about 0.25 MB each.", metavar="N")] = 100,
    out: Annotated[Optional[str], Option(help="Keep them here, and name this folder as SCENES.", metavar="DIR")] = None,
    url: Annotated[
        Optional[str], Option("--url", help="A mirror of Argoverse's bucket. Also DRIVING_AV2_URL.", metavar="URL")
    ] = None,
    workers: Annotated[int, Option(min=1, help="Downloads at a time.", metavar="N")] = 8,
) -> None:
    """Download public scenes. The dataset's name is then SCENES."""
    done = driving.fetch(dataset, limit=limit, out=out, url=url, workers=workers)
    printing.print_fetched(done, done["folder"] if out or os.path.exists(dataset) else dataset)
    options.finish(not done["problems"])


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
    rows = driving.info(scenes or "suite:demo", other_egos=other_egos, limit=limit, seed=seed, maps=maps, progress=True)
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
    split: Annotated[Optional[str], Option(help="Take the scenarios of this nuPlan filter.", metavar="FILE")] = None,
    overwrite: options.Overwrite = False,
    only: options.Only = None,
    subset: options.Subset = None,
    limit: options.Limit = None,
    other_egos: options.OtherEgos = False,
    seed: options.Seed = 0,
    workers: options.Workers = None,
    ray: options.Ray = None,
) -> None:
    """Write a memory-mapped store of scenes, prepared for the scorer."""
    done = driving.convert(
        scenes or "suite:demo",
        out,
        other_egos=other_egos,
        only=only,
        subset=subset,
        limit=limit,
        seed=seed,
        maps=maps,
        split=split,
        workers=workers,
        ray=ray,
        overwrite=overwrite,
    )
    printing.print_problems(done["problems"])
    print(f"{out} holds {done['scenes']} closed-loop scenes and {done['one_shot_scenes']} one-shot scenes")
    options.finish(all(problem["status"] != "failed" for problem in done["problems"]))
