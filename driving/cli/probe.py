"""The `driving probe` command."""

import json
from typing import Annotated, Optional

from typer import Argument, Option

import driving
from driving.cli import options


def probe(
    scorer: Annotated[
        str, Argument(metavar="SCORER", help="distilled, a run of `train clip`, or a pretrained model's name.")
    ] = "distilled",
    scenes: Annotated[
        Optional[list[str]], Argument(metavar="SCENES", help="As for bench.", show_default="hazards")
    ] = None,
    positive: Annotated[Optional[list[str]], Option(help="A goal that safe frames fit.", metavar="SENTENCE")] = None,
    negative: Annotated[Optional[list[str]], Option(help="One that dangerous frames fit.", metavar="SENTENCE")] = None,
    view: Annotated[Optional[str], Option(help="What a pretrained model sees.", metavar="birdseye|camera")] = None,
    pairs: Annotated[Optional[int], Option(show_default="500; 64 for a pretrained model", metavar="N")] = None,
    maps: options.Maps = None,
    only: options.Only = None,
    limit: options.Limit = None,
    other_egos: options.OtherEgos = False,
    seed: Annotated[int, Option(min=0, help="Seeds the pairs.", metavar="N")] = 0,
    device: options.Device = "auto",
    as_json: options.Json = False,
) -> None:
    """Measure how well a semantic scorer tells safe frames from dangerous ones."""
    goals = {name: given for name, given in (("positive", positive), ("negative", negative)) if given}
    found = driving.probe(
        scorer,
        scenes or "suite:hazards",
        view=view,
        pairs=pairs,
        maps=maps,
        only=only,
        limit=limit,
        other_egos=other_egos,
        seed=seed,
        device=device,
        **goals,
    )
    said = (
        "AUC {auc:.3f} on {pairs} matched pairs, where 0.5 is chance. Contrast from {range[0]:.4f} to {range[1]:.4f}."
    )
    print(json.dumps(found) if as_json else said.format(**found))
