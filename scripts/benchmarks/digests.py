"""Digests of the code that a cell depends on. Comments, docstrings and layout do not count."""

import ast
import hashlib
import io
import subprocess
import tarfile
import tempfile
from collections.abc import Callable, Iterable, Iterator
from functools import cache
from importlib.util import resolve_name
from pathlib import Path
from typing import Any

from . import PACKAGE, ROOT, UsageError

Files = dict[str, bytes]  # by their paths from the repository's root


def git(*arguments: str) -> bytes:
    done = subprocess.run(["git", *arguments], cwd=ROOT, capture_output=True)
    if done.returncode:
        raise UsageError(f"git {' '.join(arguments)} failed: {done.stderr.decode().strip()}")
    return done.stdout


@cache
def package_files(commit: str | None) -> Files:
    """The package at a commit or in the working tree. It is read once, so that later edits cannot reach a run."""
    if commit:
        with tarfile.open(fileobj=io.BytesIO(git("archive", commit, PACKAGE))) as archive:
            return {member.name: file.read() for member in archive if (file := archive.extractfile(member))}
    paths = (path for path in (ROOT / PACKAGE).rglob("*") if path.is_file() and "__pycache__" not in path.parts)
    return {path.relative_to(ROOT).as_posix(): path.read_bytes() for path in paths}


def digest(parts: Iterable[Any]) -> str:
    return hashlib.sha256(repr(sorted(map(repr, parts))).encode()).hexdigest()[:10]


def written_once(files: Files, parent: Path) -> Path:
    """A folder that holds just these files, under a name that follows from them."""
    folder = parent / digest(files.items())
    if not folder.exists():
        parent.mkdir(parents=True, exist_ok=True)
        partial = Path(tempfile.mkdtemp(dir=parent))
        for name, content in files.items():
            (partial / name).parent.mkdir(parents=True, exist_ok=True)
            (partial / name).write_bytes(content)
        partial.rename(folder)
    return folder


def _meaning(node: Any) -> Any:
    """A syntax tree as plain values, without docstrings, and without the empty fields that each Python adds."""
    if isinstance(node, list):
        return [_meaning(n) for n in node if not (isinstance(n, ast.Expr) and isinstance(n.value, ast.Constant))]
    if not isinstance(node, ast.AST):
        return node
    fields = {name: _meaning(value) for name, value in ast.iter_fields(node)}
    return type(node).__name__, {name: value for name, value in fields.items() if value not in (None, [])}


def _reached(starts: Iterable[Any], following: Callable[[Any], Iterable[Any]]) -> set[Any]:
    found, waiting = set(), list(starts)
    while waiting:
        if (item := waiting.pop()) not in found:
            found.add(item)
            waiting += following(item)
    return found


@cache
def _definitions() -> dict[tuple[str, str], ast.stmt]:
    """What binds each name at the top of each module of `measures`."""
    found = {}
    for path in Path(__file__).with_name("measures").glob("*.py"):
        for node in ast.parse(path.read_bytes()).body:
            if isinstance(node, ast.ImportFrom) and node.level:
                found |= {(path.stem, alias.name): node for alias in node.names}
            elif isinstance(node, ast.Assign):
                found[path.stem, ast.unparse(node.targets[0])] = node
            elif isinstance(node, ast.FunctionDef | ast.ClassDef):
                found[path.stem, node.name] = node
    return found


def _names_used(definition: tuple[str, str]) -> list[tuple[str, str]]:
    module, name = definition
    node = _definitions()[definition]
    if isinstance(node, ast.ImportFrom):
        return [(str(node.module), name)]
    used = ((module, part.id) for part in ast.walk(node) if isinstance(part, ast.Name))
    return [other for other in used if other in _definitions()]


@cache
def _harness_code(functions: tuple[Callable[..., Any], ...]) -> list[ast.stmt]:
    starts = [(function.__module__.rpartition(".")[2], function.__name__) for function in functions]
    nodes = (_definitions()[definition] for definition in _reached(starts, _names_used))
    return [node for node in nodes if not isinstance(node, ast.ImportFrom)]


@cache
def harness_digest(functions: tuple[Callable[..., Any], ...], data_set: object) -> str:
    """Of those functions of `measures`, and of every definition there that they lead to."""
    return digest([data_set, *map(_meaning, _harness_code(functions))])


@cache
def _parsed(source: bytes) -> tuple[str, list[ast.ImportFrom]]:
    tree = ast.parse(source)
    return digest([_meaning(tree)]), [node for node in ast.walk(tree) if isinstance(node, ast.ImportFrom)]


def _imported(files: Files, path: str, names: set[str] | None = None) -> Iterator[str]:
    """The files that this one imports from, or only those that it takes `names` from. The package uses `from` alone."""
    for node in _parsed(files[path])[1]:
        module = resolve_name("." * node.level + (node.module or ""), ".".join(path.split("/")[:-1]))
        for alias in node.names:
            if names is None or alias.name in names:
                parts = [*module.split("."), alias.name]
                stems = ("/".join(parts[: end + 1]) for end in range(len(parts)))
                yield from (file for stem in stems for file in (f"{stem}.py", f"{stem}/__init__.py") if file in files)


@cache
def package_digest(functions: tuple[Callable[..., Any], ...], commit: str | None) -> str:
    """Of the modules behind the public names that those functions import. One that runs a command depends on all."""
    files, stub = package_files(commit), f"{PACKAGE}/__init__.pyi"
    nodes = [part for node in _harness_code(functions) for part in ast.walk(node)]
    if stub not in files or any(isinstance(node, ast.Constant) and node.value == PACKAGE for node in nodes):
        paths = {path for path in files if path.endswith((".py", ".md"))}  # the templates of cards are Markdown
    else:
        imports = (node for node in nodes if isinstance(node, ast.ImportFrom) and node.module == PACKAGE)
        public = {alias.name for node in imports for alias in node.names}
        paths = _reached(_imported(files, stub, public), lambda path: _imported(files, path))
    return digest((path, _parsed(files[path])[0] if path.endswith(".py") else files[path]) for path in paths)


@cache
def remote_code_digest(commit: str | None) -> str:
    files = package_files(commit)
    return digest((path, _parsed(files[path])[0]) for path in files if "/remote/" in path and path.endswith(".py"))


@cache
def features_digest(commit: str | None) -> str:
    """Of the code that makes a frozen feature, which the package's own cache takes never to change."""
    files = {path: source for path, source in package_files(commit).items() if path.endswith(".py")}
    paths = [path for path, source in files.items() if "/modeling/" in path or b"import feature_cache" in source]
    return digest((path, _parsed(files[path])[0]) for path in paths)
