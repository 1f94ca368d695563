"""The page is ready before its model's small networks are trained."""

import numpy as np
import pytest

import directcopy
from directcopy.encoder.run_folder import RunFolder
from directcopy.page.training import train_meanwhile
from directcopy.tasks.fit import adapt, networks


def test_the_networks_join_later_and_change_neither_labels_nor_the_audit(
    start, tinted, tinted_run, monkeypatch
):
    monkeypatch.setattr(adapt, "DINOV2", tinted_run)
    monkeypatch.setattr(adapt, "write_adapted_report", lambda *_: None)
    for name, value in {
        "fitting.WIDTH": 64,
        "fitting.TRAINED_WIDTH": 8,
        "plan.VIEWS": 32,
        "plan._LEAST_TRAINING_MINUTES": 0,
    }.items():
        monkeypatch.setattr(f"directcopy.adapting.{name}", value)
    monkeypatch.setattr("directcopy.training.run.expected_steps", lambda *_: 1)
    client = start(tinted / "train", None)
    assert (len(client.ask("picks?count=6").json), client.project.session.spec.trained_dim) == (6, 0)
    client.label("blue", 0, 1), client.label("red", 148, 149)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):  # noqa: PT012
        patch.setattr(networks, "train_run", lambda *_, **__: exec("raise KeyboardInterrupt"))
        train_meanwhile(client.project, "cpu")

    client = start(tinted / "train" / "red", None)  # too few to adapt to
    train_meanwhile(client.project, "cpu")
    assert directcopy.load(client.folder / "run").adapter

    client = start(tinted / "train", None)
    session, labels = client.project.session, client.labels()
    audit, before = session.audit(20), session.predictions()
    train_meanwhile(client.project, "cpu")
    after = session.predictions()
    assert (len(before.head.indexes), len(after.head.indexes), len(labels)) == (2, 4, 4)
    assert (client.labels(), list(session.audit(20))) == (labels, list(audit))
    assert np.mean(after.guesses[:50] == after.classes.index("blue")) > 0.9
    np.testing.assert_allclose(
        session.encoder.embed([tinted / "train" / client.path(7)]), session.images.stored[7:8], atol=1e-4
    )
    assert directcopy.load(client.folder / "run").spec == session.spec
    assert not RunFolder(client.folder / "run").about()["awaits_training"]
