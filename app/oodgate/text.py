"""Users' text, made safe to show."""


def printable(text: object) -> str:
    """Spell out control characters and undecodable bytes, as file names can hold both."""
    return "".join(x if x.isprintable() else ascii(x)[1:-1] for x in str(text))


def count(number: int, noun: str) -> str:
    """As in "1 image" and "1,200 images"."""
    return f"{number:,} {noun}" + ("" if number == 1 else "es" if noun.endswith("s") else "s")


def cell(text: object) -> str:
    """For a CSV file. An apostrophe keeps a spreadsheet from running the text as a formula."""
    shown = printable(text)
    return f"'{shown}" if shown.lstrip().startswith(("=", "+", "-", "@")) else shown
