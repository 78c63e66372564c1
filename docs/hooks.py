"""Fills the reference page with what the code already says."""

import inspect

from oodgate.cli.settings import markdown_table
from oodgate.scores import SCORES


def describe(name, score):
    options = ", ".join(f"`{x} = {y.default!r}`" for x, y in score.model_fields.items())
    about = inspect.getdoc(inspect.getmodule(score))
    return f"### `{name}`\n\n```text\n{about}\n```\n\nIt reads `{score.reads}`. {options}\n"


def on_page_markdown(markdown, **_):
    scores = "\n".join(describe(*x) for x in SCORES.items())
    return markdown.replace("\nSETTINGS\n", f"\n{markdown_table()}\n").replace("\nSCORES", scores)
