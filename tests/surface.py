"""Everything that a program can depend on. As a script, it prints that of the installed release."""

import ast
import inspect
import json
import pkgutil
import re
from pathlib import Path

import typer.main
from pydantic import BaseModel

import oodgate
from oodgate.cli import app


def parameters(function):
    """`name`, with `*` before it if it cannot be given by place, and `=` after it if optional."""
    return [
        "*" * (x.kind == x.KEYWORD_ONLY) + x.name + "=" * (x.default is not x.empty)
        for x in inspect.signature(function).parameters.values()
        if x.kind not in (x.VAR_POSITIONAL, x.VAR_KEYWORD)
    ]


def signature(value):
    """None for what is not a function or a class of ours."""
    if not getattr(value, "__module__", "").startswith("oodgate"):
        return None
    if inspect.isclass(value) and issubclass(value, BaseModel):
        return [f"*{name}{'=' * (not x.is_required())}" for name, x in value.model_fields.items()]
    if inspect.isclass(value):
        return parameters(value.__init__)[1:]
    return parameters(value) if inspect.isroutine(value) else None


def _defined(body):
    for node in body:
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
            yield node.name, node
        elif isinstance(node, ast.Assign):
            yield from ((x.id, node) for x in node.targets if isinstance(x, ast.Name))
        elif isinstance(node, ast.AnnAssign):
            yield node.target.id, node


def public_list():
    """The modules and names of docs/reference.md, each with its members if those are listed."""
    text = (Path(__file__).parents[1] / "docs" / "reference.md").read_text()
    entries = re.findall(r"^::: (\S+)(?:\n +options:\n +members: \[(.*)\])?", text, re.M)
    return {name: members.split(", ") if members else None for name, members in entries}


def names():
    """Only the public ones."""
    found = {f"oodgate:{name}": signature(getattr(oodgate, name)) for name in oodgate.__all__}
    for path, members in public_list().items():
        if inspect.ismodule(value := pkgutil.resolve_name(path)):
            own = [x for x, _ in _defined(ast.parse(inspect.getsource(value)).body)]
            found |= {f"{path}:{x}": signature(getattr(value, x)) for x in own if x[0] != "_"}
            continue
        found[name := ":".join(path.rsplit(".", 1))] = signature(value)
        for member in members or (vars(value) if inspect.isclass(value) else ()):
            if member[0] != "_":
                found[f"{name}.{member}"] = signature(getattr(value, member))
    return found


def flags(command=None, path="oodgate"):
    """Each flag's or argument's variable and default."""
    command = command or typer.main.get_command(app)
    found = {
        f"{path} {flag}": [x.envvar, x.default, x.required]
        for x in command.params
        for flag in x.opts + x.secondary_opts
    }
    for name, inner in getattr(command, "commands", {}).items():
        found |= flags(inner, f"{path} {name}")
    return json.loads(json.dumps(found, default=str))


def routes(openapi):
    """Each route's parameters and statuses, and each reply's fields."""
    found = {
        f"{method.upper()} {path}": [x["name"] for x in about.get("parameters", ())]
        + list(about["responses"])
        for path, methods in openapi["paths"].items()
        for method, about in methods.items()
    }
    schemas = openapi["components"]["schemas"]
    return found | {name: list(x.get("properties", ())) for name, x in schemas.items()}


if __name__ == "__main__":
    import sys

    surface = {"names": names(), "flags": flags(), "routes": routes(json.load(sys.stdin))}
    for part, entries in surface.items():
        for key, value in entries.items():
            print(json.dumps([part, key, value]))
