"""What all routes need: the parts of a request, checked, and a reply in JSON."""

import json
from typing import Any

from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response

from directcopy.page.edits import Refused
from directcopy.page.project import Project

MOST_LISTED = 1000  # images in one reply


def project_of(request: Request) -> Project:
    if project := request.app.state.start.project:
        return project  # type: ignore[no-any-return]
    raise HTTPException(503, "The images are not ready yet.")


def image_of(request: Request) -> int:
    if (image := int(request.path_params["image"])) >= len(project_of(request).session.images):
        raise HTTPException(404, "There is no image of that number.")
    return image


def number_of(request: Request, name: str, most: int, least: int = 1) -> int:
    text = request.query_params.get(name, "0")
    if not (text.isdecimal() and len(text) < 10 and least <= int(text) <= most):
        raise Refused(f"`{name}` must be a whole number from {least} to {most:,}.")
    return int(text)


def as_json(value: Any) -> Response:
    content = json.dumps(value, separators=(",", ":"), allow_nan=False)
    return Response(content, headers={"Cache-Control": "no-store"}, media_type="application/json")
