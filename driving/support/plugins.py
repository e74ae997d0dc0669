"""The user's own code, named as `file.py:NAME` or `module:NAME`."""

from __future__ import annotations

import importlib.util
import os
import sys
import traceback
from pathlib import Path
from types import ModuleType
from typing import Any

from driving.support.errors import InputError, one_line


def describe(error: BaseException) -> str:
    """What the user's code raised, and the innermost line of theirs that it passed."""
    ours = str(Path(__file__).parents[1]) + os.sep
    frames = [f for f in traceback.extract_tb(error.__traceback__) if not f.filename.startswith((ours, "<"))]
    frames = [frame for frame in frames if "site-packages" not in frame.filename] or frames
    return one_line(error) + (f" ({Path(frames[-1].filename).name}, line {frames[-1].lineno})" if frames else "")


def is_module_name(where: str) -> bool:
    return not where.lower().endswith(".py") and all(part.isidentifier() for part in where.split("."))


def import_from(where: Path | str) -> ModuleType:
    """A file or a module. As when Python runs a script, its neighbours can be imported."""
    sys.path.insert(0, str(where.parent) if isinstance(where, Path) else os.getcwd())
    if isinstance(where, str):
        return importlib.import_module(where)
    name = where.stem if where.stem not in sys.modules else f"{where.stem}_plugin"
    module = sys.modules[name] = ModuleType(name)
    module.__file__ = str(where)
    # From the source, since a bytecode cache can miss an edit made within the same second.
    exec(compile(where.read_bytes(), str(where), "exec", dont_inherit=True), vars(module))
    return module


def member_of(module: ModuleType, name: str, where: Path | str) -> Any:
    if not hasattr(module, name):
        own = [
            key
            for key, value in vars(module).items()
            if callable(value) and getattr(value, "__module__", "") == module.__name__
        ]
        raise InputError(
            f"{where} has no {name}. Name one of its classes or functions: {', '.join(own) or 'it has none'}."
        )
    return getattr(module, name)


def absolute_spec(spec: str, base: Path | None = None) -> str:
    """The same name, good from any folder."""
    where, _, name = spec.rpartition(":")
    if not where or is_module_name(where):
        return spec
    return f"{os.path.abspath((base or Path()) / Path(where).expanduser())}:{name}"


def source_of(spec: str) -> Path | None:
    """The file of `file.py:NAME` or `module:NAME`, if it can be found without running anything."""
    where = absolute_spec(spec).rpartition(":")[0]
    if not is_module_name(where):
        return Path(where) if os.path.isfile(where) else None
    stems = (Path(entry, *where.split(".")) for entry in [os.getcwd(), *sys.path])
    files = (file for stem in stems for file in (stem / "__init__.py", stem.with_suffix(".py")))
    return next((file.absolute() for file in files if os.path.isfile(file)), None)


def load_named(spec: str, what: str) -> Any:
    where, _, name = absolute_spec(spec).rpartition(":")
    if not where or not name.isidentifier():
        raise InputError(f"the {what} {spec!r} is not file.py:NAME or module:NAME. Write it so.")
    if not is_module_name(where) and not Path(where).is_file():
        raise InputError(f"the {what}'s file {where} does not exist. Check the path.")
    try:
        module = import_from(where if is_module_name(where) else Path(where))
    except (Exception, SystemExit) as error:
        raise InputError(f"cannot import {where}: {describe(error)}. Fix that, or name another {what}.") from error
    return member_of(module, name, where)


def require_extra(extra: str, purpose: str, *modules: str) -> None:
    for module in modules:
        if module not in sys.modules and importlib.util.find_spec(module) is None:
            raise InputError(
                f"{purpose} needs {module}, which is not installed. Run pip install '.[{extra}]' in driving's folder."
            )
