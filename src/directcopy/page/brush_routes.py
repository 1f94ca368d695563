"""The brush's addresses."""

import base64
import io
import json
import shlex
from typing import TYPE_CHECKING, Any

from PIL import Image
from pydantic import BaseModel
from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from directcopy.core.progress import legible
from directcopy.page.brush import Brush
from directcopy.page.edits import Refused

if TYPE_CHECKING:
    from directcopy.page.easel import BrushSession

SEGMENTER = "segmenter.safetensors"
_NOT_KEPT = {"Cache-Control": "no-store"}


class Asked(BaseModel):
    patch: float
    seen: list[int] = []  # views


async def start(request: Request) -> Response:
    easel = await _brush(request).easel()
    from directcopy.tasks.drawing.mask_files import class_colours
    from directcopy.tasks.segment.marks import MOST_CLASSES

    return _json(
        {
            "key": f"{easel.key:x}",
            "views": len(easel.views),
            "scales": list(easel.scales),
            "patch": max(easel.scales, key=easel.scales.__getitem__),
            "colours": [f"#{bytes(colour).hex()}" for colour in class_colours(MOST_CLASSES)],
        }
    )


async def marks(request: Request) -> Response:
    """A change is saved at once, whatever the brush's thread is busy with."""
    file = (await _brush(request).easel()).marks
    if request.method == "POST":
        from directcopy.page.marks_file import Change

        await run_in_threadpool(file.apply, Change.model_validate_json(await request.body()))
    revision, strokes = await run_in_threadpool(file.current)
    reply = {"revision": revision, "notices": request.app.state.start.warnings}
    if request.query_params.get("known") == str(revision):
        return _json(reply)
    return _json(reply | {"classes": file.classes, "strokes": [stroke.model_dump() for stroke in strokes]})


async def about(request: Request) -> Response:
    return _json((await _brush(request).easel()).about(await _view(request)))


async def picture(request: Request) -> Response:
    view = await _view(request)
    content = await _brush(request).do(lambda easel: _encoded(easel.picture(view), "jpeg", quality=92))
    return Response(content, headers=_NOT_KEPT, media_type="image/jpeg")


async def overlay(request: Request) -> Response:
    view, asked = await _view(request), Asked.model_validate_json(await request.body())

    def draw(easel: "BrushSession") -> dict[str, Any]:
        layer, shares = easel.overlay(view, asked.patch)
        content = layer and base64.b64encode(_encoded(layer, "png", compress_level=1)).decode()
        return {"picture": content and f"data:image/png;base64,{content}", "shares": shares}

    return _json(await _brush(request).do(draw))


async def doubt(request: Request) -> Response:
    asked = Asked.model_validate_json(await request.body())
    view, among = await _brush(request).do(lambda easel: easel.most_in_doubt(asked.patch, asked.seen))
    return _json({"view": view, "among": among})


async def export(request: Request) -> Response:
    asked, brush = Asked.model_validate_json(await request.body()), _brush(request)

    def save(easel: "BrushSession") -> str:
        from directcopy.tasks.segment.segmenter import segmenter_path

        if not (segmenter := easel.segmenter(asked.patch)):
            raise Refused("Paint two classes first.")
        segmenter.save(path := segmenter_path(brush.folder.absolute() / SEGMENTER), easel.patches.encoder)
        words = path, easel.origin or "IMAGES", "--out", path.with_name("segmented")
        return legible(shlex.join(["directcopy", "segment", *map(str, words)]))

    return _json({"command": await brush.do(save)})


ROUTES = [
    Route("/start", start),
    Route("/marks", marks, methods=["GET", "POST"]),
    Route("/doubt", doubt, methods=["POST"]),
    Route("/export", export, methods=["POST"]),
    Route("/views/{view:int}", about),
    Route("/views/{view:int}/picture", picture),
    Route("/views/{view:int}/overlay", overlay, methods=["POST"]),
]


def _brush(request: Request) -> Brush:
    if request.app.state.start.project:
        return request.app.state.start.brush  # type: ignore[no-any-return]
    raise HTTPException(503, "The images are not ready yet.")


async def _view(request: Request) -> int:
    if (view := int(request.path_params["view"])) >= len((await _brush(request).easel()).views):
        raise HTTPException(404, "There is no view of that number.")
    return view


def _encoded(image: Image.Image, format: str, **options: Any) -> bytes:
    image.save(file := io.BytesIO(), format, **options)
    return file.getvalue()


def _json(value: Any) -> Response:
    return Response(
        json.dumps(value, separators=(",", ":")), headers=_NOT_KEPT, media_type="application/json"
    )
