"""A CSV file that lists images, with a `path` column and an optional `label` column."""

import csv
import io
import itertools
import os
from collections.abc import Iterator
from pathlib import Path

import charset_normalizer

from oodgate.errors import UsageError

MAX_BYTES = 256 * 2**20

_SUFFIXES = (".csv", ".tsv", ".txt")
_DELIMITERS = ",;\t|"
_ENCODINGS = ["utf_8", "utf_16", "cp1252"]
_TITLE_LINES = 20  # that may stand above the header


def is_manifest(path: Path) -> bool:
    return path.suffix.lower() in _SUFFIXES and path.is_file()


def read_manifest(file: Path) -> dict[Path, str]:
    """Each image's label, in the file's order. One with none has ".", as in a folder."""
    labels: dict[Path, str] = {}
    for line, name, label in _entries(file):
        path = file.parent / name.replace("\\", "/")
        if labels.setdefault(path, label) != label:
            raise UsageError(
                f"{file}, line {line}: {name} is labelled '{label}', "
                f"and before that '{labels[path]}'"
            )
    if not labels:
        raise UsageError(f"{file} lists no images")
    if not any(map(os.path.exists, labels)):
        raise UsageError(
            f"none of the files in {file} exists, such as {next(iter(labels))}. "
            "Paths are relative to that file's own folder"
        )
    return labels


def _entries(file: Path) -> Iterator[tuple[int, str, str]]:
    text = _text(file)
    skipped, delimiter, header = _header(file, text)
    for name in ("path", "label"):
        if header.count(name) > 1:
            raise UsageError(f"{file} has more than one `{name}` column")
    lines = itertools.islice(io.StringIO(text, newline=None), skipped, None)
    rows = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True)
    try:
        for row in rows:
            line, cells = skipped + rows.line_num, [cell.strip() for cell in row]
            if any(cells[len(header) :]):
                raise UsageError(
                    f"{file}, line {line}: there are more cells than the header has. "
                    f"Put quotes around a cell that holds {delimiter!r}"
                )
            named = dict(zip(header, cells, strict=False))
            if (
                name := named.get("path", "")
            ) and name.lower() != "path":  # a header may come again
                yield line, name, named.get("label") or "."
    except csv.Error as error:
        raise UsageError(f"{file}, line {skipped + rows.line_num}: {error}") from error


def _text(file: Path) -> str:
    try:
        if file.stat().st_size > MAX_BYTES:
            raise UsageError(f"{file} is over the limit of {MAX_BYTES >> 20} MiB for a list")
        data = file.read_bytes()
    except OSError as error:
        raise UsageError(f"cannot read {file}: {error.strerror}") from error
    text = charset_normalizer.from_bytes(data, cp_isolation=_ENCODINGS, threshold=10).best()
    if text is None or "\0" in str(text):
        raise UsageError(f"{file} is not text: save it as CSV UTF-8")
    return str(text)


def _header(file: Path, text: str) -> tuple[int, str, list[str]]:
    """The number of its line, the delimiter, and its names in lower case."""
    lines = text[: 2**16].splitlines()[:_TITLE_LINES]
    for number, line in enumerate(lines, start=1):
        for delimiter in _DELIMITERS:
            [cells] = csv.reader([line], delimiter=delimiter, skipinitialspace=True)
            if "path" in (names := [cell.strip().lower() for cell in cells]):
                return number, delimiter, names
    raise UsageError(
        f"{file} needs a header with a `path` column, and optionally `label`. "
        f"It begins: {''.join(lines[:1])[:80]}"
    )
