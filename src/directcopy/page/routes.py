"""The page's addresses. Each one asks the project or its session, and gives the answer as JSON."""

from concurrent.futures import Executor
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import ValidationError
from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.requests import Request
from starlette.responses import FileResponse, PlainTextResponse, Response
from starlette.routing import Mount, Route
from starlette.staticfiles import StaticFiles
from starlette.types import ASGIApp

from directcopy.core.errors import InputError
from directcopy.core.progress import legible
from directcopy.page import audit_routes, brush_routes, picture_routes
from directcopy.page.edits import Refused, parse_edit
from directcopy.page.exporting import export_classifier
from directcopy.page.guard import Guard
from directcopy.page.record import KINDS, Kind
from directcopy.page.replies import MOST_LISTED, as_json, image_of, number_of, project_of
from directcopy.page.start import Startup
from directcopy.tasks.classify.predictions import Predictions

STATIC = Path(__file__).parent / "static"
# The system's own list is not asked: some Windows machines call a script plain text, which no browser runs.
_MEDIA_TYPES = {".html": "text/html", ".js": "text/javascript", ".css": "text/css", ".svg": "image/svg+xml"}

# The page drops an edit that gets 400, and keeps one that gets 503 to send it again.
_STATUSES = {Refused: 400, ValidationError: 400, InputError: 503, OSError: 503}


def build_app(start: Startup, token: str, decoders: Executor, objects: ASGIApp | None = None) -> ASGIApp:
    """Return the whole server. `objects` is the page of the found objects."""
    return Guard(Starlette(routes=[Mount(f"/{token}", page_app(start, decoders, objects))]), token)


def page_app(start: Startup, decoders: Executor, objects: ASGIApp | None = None) -> ASGIApp:
    """`decoders` has few threads, since each keeps the large images that it cuts tiles from."""
    routes = [
        Route("/", lambda request: _static_file(STATIC / "index.html")),
        Route("/brush", lambda request: _static_file(STATIC / "brush.html")),
        Route("/count", lambda request: _static_file(STATIC / "brush.html")),
        Mount("/brush", routes=brush_routes.ROUTES),
        Mount("/count", routes=brush_routes.COUNT_ROUTES),
        *([Mount("/objects/{serial:int}", objects)] if objects else []),
        Mount("/static", _Static(directory=STATIC)),
        Route("/start", lambda request: as_json(start.to_dict())),
        Route("/ids", lambda request: as_json(project_of(request).catalog("labels").ids)),
        Route("/changes", changes),
        Route("/edits", edits, methods=["POST"]),
        Route("/answers", answers),
        Route("/unknown", unknown),
        Route("/export", export, methods=["POST"]),
        Route("/images/{image:int}/neighbours", neighbours),
        *audit_routes.ROUTES,
        *picture_routes.ROUTES,
    ]
    app = Starlette(routes=routes, exception_handlers=dict.fromkeys(_STATUSES, _failure))
    app.state.start, app.state.decoders, app.state.objects = start, decoders, objects
    return app


def changes(request: Request) -> Response:
    return as_json(_changes(request))


async def edits(request: Request) -> Response:
    """Save one edit. The reply is that of `changes`, with any `remarks` on the edit."""
    body = await request.body()
    _since(request)  # a request that is refused must change nothing

    def save() -> Response:
        remarks = project_of(request).edit(parse_edit(body))
        return as_json(_changes(request) | {"remarks": remarks})

    return await run_in_threadpool(save)


def answers(request: Request) -> Response:
    latest = project_of(request).session.predictions()
    return as_json(latest and _as_dict(latest))


def unknown(request: Request) -> Response:
    """List the images that are unlike all labelled ones. That can take a second, so no key waits for it."""
    latest = project_of(request).session.predictions()
    return as_json(np.flatnonzero(latest.unknown).tolist() if latest else [])


def export(request: Request) -> Response:
    return as_json(export_classifier(project_of(request), number_of(request, "accept", 99, 0) or None))


def neighbours(request: Request) -> Response:
    session = project_of(request).session
    return as_json(session.neighbours(image_of(request), number_of(request, "count", MOST_LISTED)).tolist())


def _since(request: Request) -> tuple[Kind, int]:
    """Return which record a page shows, and the revision up to which it has that record."""
    for kind in KINDS:
        if request.query_params.get("kind") == kind:
            return kind, number_of(request, "since", 10**9 - 1, least=0)
    raise Refused(f"`kind` must be one of {', '.join(KINDS)}.")


def _changes(request: Request) -> dict[str, Any]:
    changes = project_of(request).changes(*_since(request))
    return changes | {"notices": request.app.state.start.warnings}


def _as_dict(answers: Predictions) -> dict[str, Any]:
    """As in classes.csv, a labelled image and its copies get the label, and the others' confidence in it."""
    is_given = answers.example_of >= 0
    confidence = np.where(is_given, answers.support[answers.example_of], answers.confidence)
    return {
        "classes": answers.answers,
        "guesses": np.where(is_given, answers.examples.numbers[answers.example_of], answers.guesses).tolist(),
        "runner_up": answers.runner_up.tolist(),
        "confidence": np.rint(confidence * 10_000).astype(int).tolist(),  # short, and fine enough to sort
        "suspects": [[suspect.image, suspect.looks_like] for suspect in answers.suspects],
    }


def _failure(request: Request, error: Exception) -> Response:
    code = next(code for kind, code in _STATUSES.items() if isinstance(error, kind))
    return PlainTextResponse(legible(str(error))[:2000], code, {"Cache-Control": "no-store"})


def _static_file(file: Path) -> Response:
    return FileResponse(file, media_type=_MEDIA_TYPES[file.suffix])


class _Static(StaticFiles):
    def file_response(self, full_path: Any, *others: Any, **options: Any) -> Response:
        return _static_file(Path(full_path))
