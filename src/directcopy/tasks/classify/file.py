"""Saving a classifier, for callers that have no `Outputs`."""

from pathlib import Path

from directcopy.core.outputs import Outputs
from directcopy.encoder.encoder import Encoder
from directcopy.encoder.head_file import claim_head, save_head
from directcopy.tasks.classify.head import Head


def save_classifier(path: Path, encoder: Encoder, head: Head) -> None:
    claim_head(outputs := Outputs(overwrite=True), path, head.kind)
    save_head(outputs, path, encoder, head)
