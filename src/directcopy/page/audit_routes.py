"""The addresses that choose images to label, and that tell how far the guesses can be trusted."""

from dataclasses import asdict

import numpy as np
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from directcopy.data.labels import Label
from directcopy.page.edits import Refused
from directcopy.page.replies import MOST_LISTED, as_json, number_of, project_of
from directcopy.tasks.classify.estimates import proportion
from directcopy.tasks.classify.predictions import Predictions


def picks(request: Request) -> Response:
    session = project_of(request).session
    offered = session.offer(number_of(request, "count", MOST_LISTED), number_of(request, "seed", 10**6, 0))
    return _with_origins(
        {image: offered[image] for image in session.side_by_side(np.array([*offered], int)).tolist()}
    )


def audit(request: Request) -> Response:
    """Give the audit's next images. With `skipped=1`, those that a person was not sure of come again."""
    count, skipped = number_of(request, "count", MOST_LISTED), number_of(request, "skipped", 1, 0)
    return _with_origins(project_of(request).session.audit(count, skipped=bool(skipped)))


def estimate(request: Request) -> Response:
    """Tell how good the guesses are. That can take a second fit, so no key waits for it."""
    predictions = _predictions(request)
    if not (figures := predictions.estimate):
        return as_json({"advice": predictions.no_estimate})
    confusions = [[*each, proportion(each.count, figures.labels)] for each in figures.confusions]
    return as_json(asdict(figures) | {"confusions": confusions})


def more_labels(request: Request) -> Response:
    """Tell whether more labels would help. That takes further fits, so it is asked for on its own."""
    verdict = _predictions(request).more_labels
    return as_json(verdict and verdict._asdict())


def chances(request: Request) -> Response:
    """Give the chance that each image has a tag, in ten-thousandths."""
    predictions, tag = _predictions(request), request.query_params.get("tag", "")
    if tag not in predictions.classes:
        return as_json(None)
    own = predictions.probabilities(slice(None))[:, predictions.classes.index(tag)]
    return as_json(np.rint(own * 10_000).astype(int).tolist())


def confused(request: Request) -> Response:
    label, guess = (request.query_params.get(name, "") for name in ("label", "guess"))
    return as_json(_predictions(request).confused(label, guess))


def accept(request: Request) -> Response:
    """Tell how many guesses can be taken unseen at an accuracy, and which are `left` to a person."""
    predictions, count = _predictions(request), project_of(request).session.count
    acceptance = predictions.accept(number_of(request, "percent", 99, 2))
    accepted = acceptance.accepted[:count]
    left = np.flatnonzero((predictions.example_of[:count] < 0) & ~accepted)
    return as_json(
        {
            "accepted": int(accepted.sum()),
            "left": left[np.argsort(predictions.confidence[left], kind="stable")].tolist(),
            "advice": acceptance.advice,
        }
    )


ROUTES = [
    Route("/picks", picks),
    Route("/audit", audit),
    Route("/estimate", estimate),
    Route("/more-labels", more_labels),
    Route("/chances", chances),
    Route("/confused", confused),
    Route("/accept", accept),
]


def _predictions(request: Request) -> Predictions:
    if predictions := project_of(request).session.predictions():
        return predictions
    raise Refused("There are no guesses yet. First give two images different labels.")


def _with_origins(offered: dict[int, Label]) -> Response:
    """Pair each image with what its label is to say of how it was chosen."""
    fields = "chosen", "drawn_from", "position"
    return as_json(
        [[image, {name: getattr(label, name) for name in fields}] for image, label in offered.items()]
    )
