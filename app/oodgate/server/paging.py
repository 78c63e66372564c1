"""A request's files as their pages, within the limits on images and memory."""

import contextlib
from collections.abc import AsyncIterator, Sequence

from oodgate.errors import RequestTooLargeError
from oodgate.features.models import ImageOrError
from oodgate.imaging.opening import count_pages
from oodgate.imaging.pages import Place, placed_pages
from oodgate.replica.service import Service
from oodgate.server.bodies import size_of


@contextlib.asynccontextmanager
async def paged(
    service: Service, files: Sequence[ImageOrError], wanted: bool
) -> AsyncIterator[tuple[list[ImageOrError], list[Place | None]]]:
    """The images to judge, and which page each is. Unless `wanted`, the files as they are."""
    if not wanted:
        yield list(files), [None] * len(files)
        return
    limits = service.limits
    counts = await service.off_loop(
        lambda: [count_pages(x) if isinstance(x, bytes) else 1 for x in files], 0
    )
    if sum(counts) > limits.max_images:
        raise RequestTooLargeError(
            f"the request has {sum(counts):,} pages, over the limit of {limits.max_images:,} images"
        )
    images, places = list[ImageOrError](), list[Place | None]()
    with service.memory() as account:
        for file, count in zip(files, counts, strict=True):
            for page, place in await _pages(service, file) if count > 1 else [(file, None)]:
                account.add(size_of(page) if place else 0)
                _check_size(account.size, service)
                images.append(page)
                places.append(place)
        yield images, places


async def _pages(service: Service, file: ImageOrError) -> list[tuple[ImageOrError, Place | None]]:
    def split() -> list[tuple[ImageOrError, Place | None]]:
        found, size = [], 0
        for page, place in placed_pages(
            file, service.limits.max_pixels, service.current.gate.is_deep
        ):
            _check_size(size := size + size_of(page), service)
            found.append((page, place))
        return found

    # Its pages may be of any size, so it takes all of the memory for decoding.
    return await service.off_loop(split, service.limits.max_decode_bytes)


def _check_size(size: int, service: Service) -> None:
    if size > (most := service.limits.max_held_bytes):
        raise RequestTooLargeError(f"apart, the request's pages take over {most / 2**20:g} MiB")
