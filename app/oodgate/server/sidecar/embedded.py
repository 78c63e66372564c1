"""Telling images from other data, among the values in a request of unknown schema.

What looks like a file but is no image that we read counts as an unreadable image. Otherwise it
could reach the classifier unchecked, beside one good image.
"""

import base64
import re
from collections.abc import Iterator
from typing import Any

from oodgate.images import format_of
from oodgate.server.uploads import from_base64
from oodgate.serving.service import Upload

_NOT_BASE64 = re.compile(r"[^A-Za-z0-9+/_-]")
_BLOB = re.compile(r"[A-Za-z0-9+/_=\r\n-]{4096,}")
_DATA_URL = re.compile(r"\s*data:[^,]{0,200};base64,", re.IGNORECASE)


def in_text(text: str) -> Iterator[Upload]:
    """The image, if the text is one in base64."""
    # Lenient decoders skip stray characters, so those must not hide an image from us.
    start = _NOT_BASE64.sub("", text[:4096])[:32]
    begins_as_image = len(start) == 32 and format_of(
        base64.urlsafe_b64decode(start.replace("+", "-").replace("/", "_"))
    )
    if begins_as_image or _DATA_URL.match(text) or _BLOB.fullmatch(text):
        yield from_base64(text)


def in_bytes(data: bytes) -> Iterator[Upload]:
    """Text may hold base64. Anything else is taken for an image file."""
    try:
        text = data.decode()
    except UnicodeDecodeError:
        yield data
    else:
        yield from [data] if "\0" in text or format_of(data) else in_text(text)


def in_json(document: Any) -> Iterator[Upload]:
    """Base64 at any depth, in order. TF Serving's and KServe's `b64` says that it is a file."""
    pending = [document]
    while pending:
        match pending.pop():
            case {"b64": str(text), **rest}:
                yield from_base64(text)
                pending.append(rest)
            case dict(members):
                pending.extend(reversed(members.values()))
            case list(items):
                pending.extend(x for x in reversed(items) if not isinstance(x, int | float))
            case str(text):
                yield from in_text(text)
