"""The addresses of the brush and of the clicks, which share their views and pictures."""

import asyncio
import base64
import io
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any

from PIL import Image
from pydantic import BaseModel, TypeAdapter
from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from directcopy.data.decoding.picture import Box
from directcopy.page import pictures
from directcopy.page.brush import Brush
from directcopy.page.draft import MASK_VALUES
from directcopy.page.edits import Refused
from directcopy.page.exporting import export_counter, export_segmenter
from directcopy.page.picture_routes import display_of, drawn
from directcopy.page.replies import as_json, number_of

if TYPE_CHECKING:
    from directcopy.data.raster import Raster
    from directcopy.page.brush_session import BrushSession
    from directcopy.page.click_session import ClickSession

_BOX, _LARGEST_OVERVIEW = TypeAdapter(Box), 1024


class Asked(BaseModel):
    patch: float
    seen: list[int] = []  # views


async def start(request: Request) -> Response:
    painting = await _brush(request).painting()
    from directcopy.tasks.drawing.mask_files import class_colours

    return as_json(
        {
            "views": len(painting.views),
            "scales": list(painting.scales),
            "patch": max(painting.scales, key=painting.scales.__getitem__),
            "colours": [f"#{bytes(colour).hex()}" for colour in class_colours(MASK_VALUES)],
        }
    )


async def about(request: Request) -> Response:
    painting = await _brush(request).painting()
    image, box = painting.views[view := await _view(request)]
    return as_json(painting.about(image) | {"view": view, "box": box})


async def images(request: Request) -> Response:
    painting = await _brush(request).painting()
    return as_json(
        await run_in_threadpool(lambda: [painting.about(image) for image in range(len(painting.rasters))])
    )


async def picture(request: Request) -> Response:
    """Draw the `box` of an image. It waits for no fit, and is lossless if it shows every pixel."""
    painting, raster = await _brush(request).painting(), await _raster(request)
    left, top, width, height = box = _BOX.validate_python(request.query_params.get("box", "").split(","))
    if not (0 <= left < left + width <= raster.width and 0 <= top < top + height <= raster.height):
        raise Refused("`box` must lie within the image.")
    if width * height > painting.largest_view:
        raise Refused("`box` must be no larger than a view.")
    side = number_of(request, "side", pictures.LARGEST_SIDE)
    draw = partial(pictures.window, raster, painting.patches.format, display_of(request), box, side)
    return await drawn(request, "marks", raster.name, raster.item, draw, lossless=side >= max(width, height))


async def whole(request: Request) -> Response:
    from directcopy.page.overview import overview  # it is slow to import

    painting, raster = await _brush(request).painting(), await _raster(request)
    side = number_of(request, "side", _LARGEST_OVERVIEW)
    draw = partial(overview, raster, painting.patches.format, display_of(request), side)
    return await drawn(request, "marks", raster.name, raster.item, draw)


async def overlay(request: Request) -> Response:
    view, asked = await _view(request), Asked.model_validate_json(await request.body())

    def draw(painting: "BrushSession") -> dict[str, Any]:
        layer, shares = painting.overlay(view, asked.patch)
        content = layer and base64.b64encode(_encoded(layer, "png", compress_level=1)).decode()
        return {"picture": content and f"data:image/png;base64,{content}", "shares": shares}

    return as_json(await _brush(request).do(draw))


async def doubt(request: Request) -> Response:
    asked = Asked.model_validate_json(await request.body())
    view, among = await _brush(request).do(lambda painting: painting.most_in_doubt(asked.patch, asked.seen))
    return as_json({"view": view, "among": among})


async def export(request: Request) -> Response:
    asked, brush = Asked.model_validate_json(await request.body()), _brush(request)

    def save(painting: "BrushSession") -> dict[str, str]:
        brush.project.sync_tables()
        if not (segmenter := painting.to_export(asked.patch)):
            raise Refused("Paint two classes first.")
        return export_segmenter(brush.project, painting.patches.encoder, segmenter)

    return as_json(await brush.do(save))


async def found(request: Request) -> Response:
    view = await _view(request)
    return await _of_clicks(request, lambda clicks: clicks.found(view))


async def prepare(request: Request) -> Response:
    view = await _view(request)
    return await _of_clicks(request, lambda clicks: clicks.prepare(view))


async def export_clicks(request: Request) -> Response:
    def save(clicks: "ClickSession") -> dict[str, str]:
        return export_counter(
            _brush(request).project, clicks.counting.patches.encoder, clicks.required_counter()
        )

    return await _of_clicks(request, save)


async def label_objects(request: Request) -> Response:
    """Start the page on which the found objects are labelled, and give its address."""
    if not (objects := request.app.state.objects):
        raise Refused("These images are found objects themselves.")
    await _of_clicks(request, lambda clicks: clicks.required_counter() and None)
    return as_json(await run_in_threadpool(objects.open, _brush(request)))


async def _of_clicks(request: Request, job: Callable[["ClickSession"], Any]) -> Response:
    return as_json(await asyncio.wrap_future(_brush(request).with_clicks(job)))


COUNT_ROUTES = [
    Route("/views/{view:int}", found),
    Route("/views/{view:int}/prepare", prepare, methods=["POST"]),
    Route("/export", export_clicks, methods=["POST"]),
    Route("/label", label_objects, methods=["POST"]),
]
ROUTES = [
    Route("/start", start),
    Route("/doubt", doubt, methods=["POST"]),
    Route("/export", export, methods=["POST"]),
    Route("/images", images),
    Route("/images/{image:int}/picture", picture),
    Route("/images/{image:int}/overview", whole),
    Route("/views/{view:int}", about),
    Route("/views/{view:int}/overlay", overlay, methods=["POST"]),
]


def _brush(request: Request) -> Brush:
    if request.app.state.start.project:
        return request.app.state.start.brush  # type: ignore[no-any-return]
    raise HTTPException(503, "The images are not ready yet.")


async def _view(request: Request) -> int:
    if (view := int(request.path_params["view"])) >= len((await _brush(request).painting()).views):
        raise HTTPException(404, "There is no view of that number.")
    return view


async def _raster(request: Request) -> "Raster":
    rasters = (await _brush(request).painting()).rasters
    if (image := int(request.path_params["image"])) >= len(rasters):
        raise HTTPException(404, "There is no image of that number.")
    return rasters[image]


def _encoded(image: Image.Image, format: str, **options: Any) -> bytes:
    image.save(file := io.BytesIO(), format, **options)
    return file.getvalue()
