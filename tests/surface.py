"""Everything that a program can depend on. As a script, it prints that of the installed release."""

import ast
import inspect
import json
import pkgutil
from importlib import import_module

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


def names():
    found = {}
    modules = [x.name for x in pkgutil.walk_packages(oodgate.__path__, "oodgate.")]
    for module in map(import_module, ["oodgate", *sorted(set(modules) - {"oodgate.__main__"})]):
        body = ast.parse(inspect.getsource(module)).body
        own = dict.fromkeys(getattr(module, "__all__", ())) | dict(_defined(body))
        for name, node in own.items():
            if name.startswith("_") or name in ("log", "T"):
                continue
            found[f"{module.__name__}:{name}"] = signature(value := getattr(module, name))
            for member, _ in _defined(node.body) if isinstance(node, ast.ClassDef) else ():
                if not member.startswith("_") and hasattr(value, member):
                    found[f"{module.__name__}:{name}.{member}"] = signature(getattr(value, member))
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
