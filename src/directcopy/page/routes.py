"""The page's addresses. Each one asks the project or its session, and gives the answer as JSON."""

import asyncio
import json
from collections.abc import Callable
from concurrent.futures import Executor
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import ValidationError
from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import FileResponse, PlainTextResponse, Response
from starlette.routing import Mount, Route
from starlette.staticfiles import StaticFiles
from starlette.types import ASGIApp

from directcopy.core.errors import InputError
from directcopy.core.progress import legible
from directcopy.data.items import Unreadable, item_at
from directcopy.data.labels import AUDIT, FIRST, LATER
from directcopy.page import brush_routes, pictures
from directcopy.page.edits import Edit, Refused
from directcopy.page.guard import Guard
from directcopy.page.project import Project
from directcopy.page.start import Startup
from directcopy.tasks.classify.estimates import Estimate, proportion
from directcopy.tasks.classify.predictions import Predictions

STATIC = Path(__file__).parent / "static"
MOST_LISTED = 1000
# The system's own list is not asked: some Windows machines call a script plain text, which no browser runs.
_MEDIA_TYPES = {".html": "text/html", ".js": "text/javascript", ".css": "text/css", ".svg": "image/svg+xml"}

# The page drops an edit that gets 400, and keeps one that gets 503 to send it again.
_STATUSES = {Refused: 400, ValidationError: 400, InputError: 503, OSError: 503}


def build_app(start: Startup, token: str, decoders: Executor) -> ASGIApp:
    """`decoders` has few threads, since each keeps the large images that it cuts tiles from."""
    routes = [
        Route("/", lambda request: _static_file(STATIC / "index.html")),
        Route("/brush", lambda request: _static_file(STATIC / "brush.html")),
        Mount("/brush", routes=brush_routes.ROUTES),
        Mount("/static", _Static(directory=STATIC)),
        Route("/start", lambda request: _json(start.to_dict())),
        Route("/status", status),
        Route("/labels", labels),
        Route("/edits", edits, methods=["POST"]),
        Route("/answers", answers),
        Route("/gain", gain),
        Route("/picks", picks),
        Route("/audit", audit),
        Route("/export", export, methods=["POST"]),
        Route("/images/{image:int}", about),
        Route("/images/{image:int}/neighbours", neighbours),
        Route("/images/{image:int}/picture", picture),
        Route("/images/{image:int}/surroundings", surroundings),
    ]
    app = Starlette(
        routes=[Mount(f"/{token}", routes=routes)], exception_handlers=dict.fromkeys(_STATUSES, _failure)
    )
    app.state.start, app.state.decoders = start, decoders
    return Guard(app, token)


def status(request: Request) -> Response:
    return _json({"revision": _project(request).revision(), "notices": request.app.state.start.warnings})


def labels(request: Request) -> Response:
    return _json(_project(request).labels())


async def edits(request: Request) -> Response:
    edit = Edit.model_validate_json(await request.body())
    before, revision = await run_in_threadpool(_project(request).edit, edit)
    return _json({"before": before, "revision": revision, "notices": request.app.state.start.warnings})


def answers(request: Request) -> Response:
    latest = _project(request).session.answers()
    return _json(latest and _as_dict(latest))


def gain(request: Request) -> Response:
    """Apart from the other answers, since it costs a second fit."""
    latest = _project(request).session.answers()
    return _json(latest and latest.gain and latest.gain._asdict())


def picks(request: Request) -> Response:
    session = _project(request).session
    chosen = LATER if session.labels.classes else FIRST
    count, seed = _number(request, "count", MOST_LISTED), _number(request, "seed", 10**6, least=0)
    images = session.side_by_side(session.pick(count, seed))
    return _json({"images": images.tolist(), "chosen": chosen})


def audit(request: Request) -> Response:
    session = _project(request).session
    sample = session.audit(_number(request, "count", MOST_LISTED), seed=len(session.labels))
    return _json([[image, {"chosen": AUDIT, "drawn_from": size}] for image, size in sample.items()])


def export(request: Request) -> Response:
    return _json(_project(request).export())


def about(request: Request) -> Response:
    images, image = _project(request).session.images, _image(request)
    width, height = images.sizes[image].tolist()
    is_tile = pictures.is_tile(item_at(images.collection.items, image))
    return _json(
        {"path": legible(images.paths[image], ""), "width": width, "height": height, "is_tile": is_tile}
    )


def neighbours(request: Request) -> Response:
    session = _project(request).session
    return _json(session.neighbours(_image(request), _number(request, "count", MOST_LISTED)).tolist())


async def picture(request: Request) -> Response:
    return await _drawn(request, pictures.picture, _number(request, "side", pictures.LARGEST_SIDE))


async def surroundings(request: Request) -> Response:
    images, image = _project(request).session.images, _image(request)
    if not pictures.is_tile(item_at(images.collection.items, image)):
        raise HTTPException(404, "Only a tile has surroundings.")
    return await _drawn(request, pictures.surroundings, images.sizes[image].tolist())


async def _drawn(request: Request, draw: Callable[..., pictures.Encoded], size: Any) -> Response:
    session, image = _project(request).session, _image(request)
    item = item_at(session.images.collection.items, image)
    try:
        content, media_type = await asyncio.wrap_future(
            request.app.state.decoders.submit(draw, item, session.spec.format, size)
        )
    except Unreadable as reason:
        raise HTTPException(410, legible(f"{session.images.paths[image]} {reason}.")) from reason
    # Each start has another token, so a picture's address never comes to mean another image.
    return Response(content, headers={"Cache-Control": "private, max-age=86400"}, media_type=media_type)


def _as_dict(answers: Predictions) -> dict[str, Any]:
    """As in classes.csv, a labelled image and its copies get the label, and the others' confidence in it."""
    is_given = answers.example_of >= 0
    confidence = np.where(is_given, answers.support[answers.example_of], answers.confidence)
    return {
        "classes": answers.classes,
        "guesses": np.where(is_given, answers.examples.numbers[answers.example_of], answers.guesses).tolist(),
        "runner_up": answers.runner_up.tolist(),
        "confidence": np.rint(confidence * 10_000).astype(int).tolist(),  # short, and fine enough to sort
        "unknown": answers.unknown.astype(int).tolist(),
        "suspects": [[suspect.image, suspect.looks_like] for suspect in answers.suspects],
        "estimate": answers.estimate and _with_rates(answers.estimate),
        "no_estimate": answers.no_estimate,
    }


def _with_rates(estimate: Estimate) -> dict[str, Any]:
    """Each confusion gains its share of all guesses."""
    confusions = [[*each, proportion(each.count, estimate.labels)] for each in estimate.confusions]
    return asdict(estimate) | {"confusions": confusions}


def _project(request: Request) -> Project:
    if project := request.app.state.start.project:
        return project  # type: ignore[no-any-return]
    raise HTTPException(503, "The images are not ready yet.")


def _image(request: Request) -> int:
    if (image := int(request.path_params["image"])) >= len(_project(request).session.images):
        raise HTTPException(404, "There is no image of that number.")
    return image


def _number(request: Request, name: str, most: int, least: int = 1) -> int:
    text = request.query_params.get(name, "0")
    if not (text.isdecimal() and len(text) < 10 and least <= int(text) <= most):
        raise Refused(f"`{name}` must be a whole number from {least} to {most:,}.")
    return int(text)


def _json(value: Any) -> Response:
    content = json.dumps(value, separators=(",", ":"), allow_nan=False)
    return Response(content, headers={"Cache-Control": "no-store"}, media_type="application/json")


def _failure(request: Request, error: Exception) -> Response:
    code = next(code for kind, code in _STATUSES.items() if isinstance(error, kind))
    return PlainTextResponse(legible(str(error))[:2000], code, {"Cache-Control": "no-store"})


def _static_file(file: Path) -> Response:
    return FileResponse(file, media_type=_MEDIA_TYPES[file.suffix])


class _Static(StaticFiles):
    def file_response(self, full_path: Any, *others: Any, **options: Any) -> Response:
        return _static_file(Path(full_path))
