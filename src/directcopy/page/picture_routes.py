"""The addresses that show an image, and tell what is known about it besides its class."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from functools import partial

from PIL import Image
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from directcopy.core.progress import legible
from directcopy.data.items import Item, Region, Unreadable, item_at
from directcopy.data.preprocess import shown_bands
from directcopy.page import pictures
from directcopy.page.columns import columns_of, encoded_column
from directcopy.page.record import Kind
from directcopy.page.replies import as_json, image_of, number_of, project_of


def about(request: Request) -> Response:
    images, image = project_of(request).session.images, image_of(request)
    width, height = images.sizes[image].tolist()
    region = item_at(images.collection.items, image).region or Region()
    kinds = {"is_tile": bool(region.corner), "is_box": bool(region.box)}
    return as_json({"path": legible(images.paths[image], ""), "width": width, "height": height, **kinds})


async def bands(request: Request) -> Response:
    """Tell what there is to choose from, in how the images are shown."""
    session = project_of(request).session
    format, names = session.spec.format, ["Red", "Green", "Blue"]
    if not format.rgb:
        item = item_at(session.images.collection.items, 0)
        names = await asyncio.wrap_future(
            request.app.state.decoders.submit(_band_names, item, format.channels)
        )
    usual = shown_bands(format.channels)
    return as_json({"names": names, "usual": usual, "rgb": format.rgb, "deep": bool(format.ranges)})


def _band_names(item: Item, count: int) -> list[str]:
    """Return the names that a file gives its bands, or else their numbers."""
    if count > 1:
        from directcopy.data.metadata import metadata_of  # it is slow to import

        with suppress(Unreadable):
            if len(names := metadata_of(item).band_names) == count:
                return [legible(name, "") for name in names]
    return [f"Band {band + 1}" for band in range(count)]


def columns(request: Request) -> Response:
    """Give the columns' titles or, with `title`, that column."""
    project = project_of(request)
    known = columns_of(project.catalog("labels").collection, project.own_columns())
    if (title := request.query_params.get("title")) is None:
        return as_json(list(known))
    if title not in known:
        raise HTTPException(404, f"There is no column “{title}” any more.")
    return as_json(encoded_column(known[title]()))


async def picture(request: Request) -> Response:
    return await _of_image(request, pictures.whole, number_of(request, "side", pictures.LARGEST_SIDE))


async def surroundings(request: Request) -> Response:
    images, image = project_of(request).session.images, image_of(request)
    if not pictures.has_surroundings(item_at(images.collection.items, image)):
        raise HTTPException(404, "Only a tile or a box has surroundings.")
    return await _of_image(request, pictures.surroundings, images.sizes[image].tolist())


ROUTES = [
    Route("/bands", bands),
    Route("/columns", columns),
    Route("/images/{image:int}", about),
    Route("/images/{image:int}/picture", picture),
    Route("/images/{image:int}/surroundings", surroundings),
]


def display_of(request: Request) -> pictures.Display:
    query = request.query_params
    return pictures.Display.model_validate({**query, "bands": query.getlist("band")})


async def drawn(
    request: Request,
    kind: Kind,
    name: str,
    item: Item,
    draw: Callable[[], Image.Image],
    lossless: bool = False,
) -> Response:
    """Reply with a picture, which one of the decoding threads draws. `name` is its image's."""

    def checked() -> pictures.Encoded:
        project_of(request).catalog(kind).require_unchanged(item)  # or its label would go to another picture
        return pictures.encoded(draw(), lossless)

    try:
        content, media_type = await asyncio.wrap_future(request.app.state.decoders.submit(checked))
    except Unreadable as reason:
        raise HTTPException(410, legible(f"{name} {reason}.")) from reason
    # Each start has another token, so a picture's address never comes to mean another image.
    return Response(content, headers={"Cache-Control": "private, max-age=86400"}, media_type=media_type)


async def _of_image(request: Request, draw: Callable[..., Image.Image], size: object) -> Response:
    session, image = project_of(request).session, image_of(request)
    item = item_at(session.images.collection.items, image)
    job = partial(draw, item, session.spec.format, display_of(request), size)
    return await drawn(request, "labels", session.images.paths[image], item, job)
