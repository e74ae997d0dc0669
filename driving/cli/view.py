"""The `driving view` command."""

import contextlib
import gc
from typing import Annotated, Optional

from typer import Argument, Option

import driving


def view(
    run: Annotated[str, Argument(metavar="RUN", help="The folder of a finished `driving bench`.")],
    other: Annotated[
        Optional[str], Argument(metavar="RUN", help="A second run, to play beside the first.", show_default=False)
    ] = None,
    port: Annotated[int, Option(help="The port on 127.0.0.1.", show_default="any free one", metavar="N")] = 0,
    no_browser: Annotated[bool, Option("--no-browser", help="Only print the address.")] = False,
) -> None:
    """Play any scene of a run in the browser, or two runs side by side."""
    with driving.view(run, other, port=port, browser=not no_browser) as viewer, contextlib.suppress(KeyboardInterrupt):
        print(f"The viewer is at {viewer.url} (Ctrl-C stops it)", flush=True)
        gc.freeze()  # the results live to the end, and walking a large run's would stall a scene
        viewer.wait()
