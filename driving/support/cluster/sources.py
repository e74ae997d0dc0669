"""The files that the user's code seems to use, found without running it."""

from __future__ import annotations

import ast
import os
import sys
from collections.abc import Iterator
from pathlib import Path

from driving.support.file_reads import is_users

_LONGEST_NAME = 255


def module_files(root: Path, module: str) -> list[Path]:
    """The sources of a module's top-level module or package, if that is in `root`."""
    name = module.partition(".")[0]
    if not name.isidentifier() or name == "driving":
        return []
    if os.path.isfile(root / f"{name}.py") and not os.path.isfile(root / name / "__init__.py"):
        return [root / f"{name}.py"]
    found = []
    for folder, children, files in os.walk(root / name):
        sources = [Path(folder, file) for file in files if file.endswith(".py")]
        # A folder of data can have a module's name.
        on_the_way = ".".join(Path(folder).relative_to(root).parts) + "."
        children[:] = [c for c in children if c.isidentifier() and (sources or f"{module}.".startswith(on_the_way + c))]
        found += sources
    return found


def used_files(sources: list[Path], root: Path) -> tuple[set[Path], set[Path]]:
    """These sources with all that they import from `root`, and the files and folders that their strings name."""
    code, named = set(sources), set()
    pending, seen = list(sources), set()
    while pending:
        source = pending.pop()
        for text, is_import in _names(source):
            if is_import or (text.isidentifier() and os.path.isfile(root / f"{text}.py")):
                found = set() if text in seen else set(module_files(root, text)) - code
                seen.add(text)
                code |= found
                pending += found
            elif _may_be_path(text):
                named |= {base / text for base in (source.parent, Path.cwd()) if os.path.exists(base / text)}
    return code, named


def imported_files(source: Path) -> set[Path]:
    """This source, and those of the user's modules that it imports, however indirectly, and this process has."""
    found, pending = {source}, [source]
    while pending:
        names = (text.split(".") for text, is_import in _names(pending.pop()) if is_import)
        modules = (sys.modules.get(".".join(parts[:count])) for parts in names for count in range(1, len(parts) + 1))
        files = {Path(file) for module in modules if (file := getattr(module, "__file__", None)) and is_users(file)}
        pending += files - found
        found |= files
    return found


def _may_be_path(text: str) -> bool:
    """Hidden files, such as .env, and those of the system stay where they are."""
    parts = [part for part in Path(text).parts if part != ".."]
    return 0 < len(text) <= _LONGEST_NAME and bool(parts) and not any(part[0] in "./\\" for part in parts)


def _names(source: Path) -> Iterator[tuple[str, bool]]:
    """Each imported module and each string, and whether it is an import."""
    try:
        tree = ast.parse(source.read_bytes())
    except (SyntaxError, ValueError, OSError, RecursionError):  # importing it will say so
        return
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from ((alias.name, True) for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
            yield from ((f"{node.module}.{alias.name}", True) for alias in node.names)
        elif isinstance(node, ast.Constant) and isinstance(node.value, str):
            yield node.value, False
