"""The `driving leaderboard` commands."""

import json
import os
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any, Optional

from typer import Argument, Option, Typer

import driving
from driving.cli import options, printing
from driving.runs.labels import LABELS, number
from driving.support.errors import InputError

_TOP = 50

Database = Annotated[
    Optional[str],
    Option(
        help="An SQLite file, or postgresql://USER@HOST/NAME. Also DRIVING_DATABASE.",
        show_default="under DRIVING_HOME",
        metavar="URL",
    ),
]
Server = Annotated[Optional[str], Option(help="A `driving leaderboard serve`, instead of a database.", metavar="URL")]
Token = Annotated[Optional[str], Option("--token", help="For --server. Also DRIVING_TOKEN.", metavar="TOKEN")]
TokenFile = Annotated[Optional[str], Option(help="Read the token from here. Also DRIVING_TOKEN_FILE.", metavar="FILE")]
Suite = Annotated[
    Optional[list[str]], Option(help="A suite or a path, as for bench.", show_default="demo", metavar="SCENES")
]
Mode = Annotated[Optional[str], Option(help="As for bench.", metavar="closed-loop|one-shot|pseudo")]
Traffic = Annotated[
    Optional[str],
    Option(
        help="Whether other vehicles react.",
        show_default="replay; idm in pseudo",
        metavar="replay|idm|nuplan-idm|selfplay",
    ),
]
Images = Annotated[
    Optional[str],
    Option(help="What cameras show. real: the log's images, in one shot.", show_default="boxes", metavar="boxes|real"),
]
Seed = Annotated[
    Optional[int], Option(min=0, help="Seeds generated scenes and the planner.", show_default="0", metavar="N")
]
Split = Annotated[
    Optional[str], Option(help="A nuPlan scenario filter or a NAVSIM split, as for bench.", metavar="FILE")
]
OpenScene = Annotated[Optional[str], Option(help="The logs and sensors for a metric cache.", metavar="DIR")]
Name = Annotated[str, Argument(metavar="NAME")]
File = Annotated[str, Argument(metavar="FILE")]

leaderboard = Typer(help="Show, serve and manage leaderboards.", **options.SETTINGS)
token = Typer(help="Issue and revoke the tokens that writing to a server needs.", **options.SETTINGS)
leaderboard.add_typer(token, name="token")


def _print_entries(entries: Sequence[Mapping[str, Any]], metric: str) -> None:
    others = [key for key in entries[0]["scores"] if key != metric]
    header = ["Rank", "Name", "Id", LABELS[metric], "95% interval", "Could rank", *(LABELS[key] for key in others)]
    rows: list[list[Any]] = [[*header, "ms a plan", "Tries", "Scored"]]
    for entry in entries:
        interval, (best, worst) = entry["intervals"][metric], entry["rank_range"]
        marks = ["privileged"] * entry["privileged"] + [f"{entry['counts']['failed']} failed"] * bool(
            entry["counts"]["failed"]
        )
        name = entry["name"] + (f" ({', '.join(marks)})" if marks else "")
        row = ["=" * entry["tied"] + str(entry["rank"]), name, entry["id"], number(metric, entry["scores"][metric])]
        row += [interval and " to ".join(number(metric, end) for end in interval), f"{best}-{worst}"]
        row += [number(key, entry["scores"].get(key)) for key in others]
        took = None if entry["plan_ms"] is None else f"{entry['plan_ms']:.2f}"
        rows.append([*row, took, entry["attempts"], entry["origin"]])
    printing.print_table(rows, left=2)


def print_entry(entry: Mapping[str, Any]) -> None:
    _print_entries([entry], entry["metric"])
    place = f"Page: {entry['url']}" if "url" in entry else f"Report: {Path(entry['folder'], 'report.html')}"
    print(f"\n{entry['name']} is number {entry['rank']} on the board {entry['board']}.\n{place}")


def _print_board(board: Mapping[str, Any]) -> None:
    counts, seed = board["attempts"], "private" if board["private"] else f"seed {board['seed']}"
    print(f"{board['name']}: {board['scenes']} scenes of {board['suite']}, {board['mode']}, ", end="")
    print(f"{board['traffic']} traffic, {seed}, suite version {board.get('suite_version', 1)}\n")
    if board["entries"]:
        _print_entries(board["entries"], board["metric"])
    if more := counts["finished"] - len(board["entries"]):
        print(f"... and {more} more; --top N shows them")
    print(f"\n{sum(counts.values())} attempts: " + ", ".join(f"{n} {status}" for status, n in counts.items() if n))
    for attempt in board["unranked"]:
        print(f"{attempt['status']} {attempt['id']}: {attempt['name']}, {attempt['submitted']}")


@leaderboard.command()
def show(
    board: Annotated[Optional[str], Argument(metavar="BOARD", show_default="all")] = None,
    top: Annotated[
        Optional[int], Option(min=0, help="Entries of each board.", show_default="50; all as JSON or CSV", metavar="N")
    ] = None,
    as_json: options.Json = False,
    as_csv: Annotated[bool, Option("--csv", help="Print CSV.")] = False,
    database: Database = None,
    server: Server = None,
) -> None:
    """Print the rankings."""
    source = driving.Leaderboard(database, server=server)
    if as_json and as_csv:
        raise InputError("--json and --csv each choose what is printed. Drop one.")
    if as_json:
        print(json.dumps(source.show(board, top=top)))
    elif as_csv:
        sys.stdout.buffer.write(source.csv(board, top=top).encode())
    else:
        boards = source.show(board, top=_TOP if top is None else top)["boards"]
        for position, shown in enumerate(boards):
            print(end="\n\n" * bool(position))
            _print_board(shown)
        if not boards:
            print("There is no board yet. `driving submit PLANNER --name NAME` makes the first.")


@leaderboard.command()
def serve(
    host: Annotated[
        str, Option("--host", help="On any address but loopback, writing needs a token.", metavar="HOST")
    ] = "127.0.0.1",
    port: Annotated[int, Option(min=0, max=65535, help="0 takes any that is free.", metavar="N")] = 8000,
    allowed_host: Annotated[
        Optional[list[str]],
        Option(help="A name by which clients reach it, or * for any. Also DRIVING_ALLOWED_HOSTS.", metavar="NAME"),
    ] = None,
    require_token: Annotated[bool, Option("--require-token", help="Even on loopback.")] = False,
    limit: Annotated[
        Optional[list[str]], Option("--set", help="One limit; see docs/leaderboard.md.", metavar="KEY=VALUE")
    ] = None,
    database: Database = None,
) -> None:
    """Serve the pages, and score the planners of other machines."""
    driving.Leaderboard(database).serve(
        host,
        port,
        allowed_hosts=allowed_host or [os.environ.get("DRIVING_ALLOWED_HOSTS", "")],
        require_token=require_token,
        limits=options.pairs("--set", limit, "open_in_all=64"),
    )


@leaderboard.command()
def create(
    name: Name,
    suite: Suite = None,
    mode: Mode = None,
    traffic: Traffic = None,
    images: Images = None,
    seed: Seed = None,
    limit: options.Limit = None,
    only: options.Only = None,
    other_egos: options.OtherEgos = False,
    maps: options.Maps = None,
    split: Split = None,
    openscene: OpenScene = None,
    rules: Annotated[Optional[str], Option(help="The rule set of route files, as for bench.", metavar="NAME")] = None,
    private: Annotated[
        bool, Option("--private", help="Show nothing of single scenes, and draw a secret seed unless --seed gives one.")
    ] = False,
    quota: Annotated[Optional[int], Option(min=0, help="Attempts for each token.", metavar="N")] = None,
    quota_days: Annotated[
        Optional[float], Option(help="The quota holds for any such span.", show_default="for ever", metavar="DAYS")
    ] = None,
    replays: Annotated[bool, Option(help="Show entries' worst scenes. Never on a private board.")] = True,
    baselines: Annotated[bool, Option(help="Enter the built-in planners.")] = True,
    workers: options.Workers = None,
    ray: options.Ray = None,
    database: Database = None,
) -> None:
    """Make a board, or change the rules of one that has these scenes."""
    board = driving.Leaderboard(database).create_board(
        name,
        suite or "suite:demo",
        mode=mode,
        traffic=traffic,
        images=images,
        seed=seed,
        limit=limit,
        only=only,
        other_egos=other_egos,
        maps=maps,
        split=split,
        openscene=openscene,
        rules=rules,
        private=private,
        quota=quota,
        quota_days=quota_days,
        replays=replays,
        baselines=baselines,
        workers=workers,
        ray=ray,
    )
    _print_board({**board, "entries": board["entries"][:_TOP], "unranked": []})


@leaderboard.command()
def remove(
    entry: Annotated[Optional[int], Argument(metavar="ID", help="An entry, or an open submission.")] = None,
    board: Annotated[Optional[str], Option(help="Delete this board and all its attempts.", metavar="NAME")] = None,
    database: Database = None,
    server: Server = None,
    token: Token = None,
    token_file: TokenFile = None,
) -> None:
    """Take an entry off its board. It still counts as an attempt."""
    source = driving.Leaderboard(database, server=server, token=token, token_file=token_file)
    if entry is not None and board is None:
        print(f"Attempt {entry} is {source.remove(entry)}")
    elif board is not None and entry is None:
        source.remove_board(board)
        print(f"The board {board} is deleted")
    else:
        raise InputError("give either an entry's id or --board NAME. `driving leaderboard show` has both.")


def _counted(counts: Mapping[str, int]) -> str:
    return ", ".join(f"{count} {name[:-1] if count == 1 else name}" for name, count in counts.items())


@leaderboard.command()
def export(
    file: File,
    overwrite: Annotated[bool, Option("--overwrite", help="Replace an earlier export.")] = False,
    database: Database = None,
) -> None:
    """Write the whole leaderboard to one file, secret seeds included."""
    print(f"{file} holds {_counted(driving.Leaderboard(database).export(file, overwrite=overwrite))}")


@leaderboard.command("import")
def restore(file: File, database: Database = None) -> None:
    """Restore an export, into an empty database of either kind."""
    print(f"Imported {_counted(driving.Leaderboard(database).restore(file))}")


@token.command()
def issue(
    name: Name,
    admin: Annotated[bool, Option("--admin", help="It may remove any entry.")] = False,
    replace: Annotated[bool, Option("--replace", help="Revoke the token that this name has.")] = False,
    database: Database = None,
) -> None:
    """Print a new token, and nothing else. Only its hash is kept."""
    print(driving.Leaderboard(database).issue_token(name, admin=admin, replace=replace))


@token.command()
def revoke(name: Name, database: Database = None) -> None:
    """Refuse a token from now on. Its entries stay."""
    driving.Leaderboard(database).revoke_token(name)
    print(f"The token of {name} is revoked")


@token.command("list")
def list_tokens(as_json: options.Json = False, database: Database = None) -> None:
    """Name the tokens."""
    tokens = driving.Leaderboard(database).tokens()
    if as_json:
        print(json.dumps({"tokens": tokens}))
    else:
        rows = [
            [one["name"], "admin" if one["admin"] else "submitter", one["issued"], one["revoked"]] for one in tokens
        ]
        printing.print_table([["Name", "Role", "Issued", "Revoked"], *rows], left=4)
