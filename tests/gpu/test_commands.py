import gc

import numpy as np
import pytest
import torch

import directcopy
from directcopy.encoder.run_folder import RunFolder

pytestmark = pytest.mark.gpu


def test_vectors_are_the_cpus(gpu, tinted, tinted_run):
    files = sorted(tinted.rglob("*.png"))[:40]
    encoder = directcopy.load(tinted_run)
    expected = encoder.cpu().embed(files)
    np.testing.assert_allclose(encoder.to(gpu).embed(files), expected, atol=1e-4 * np.abs(expected).max())


def test_scores_are_the_cpus(gpu, tinted, tinted_run):
    there, here = (directcopy.evaluate(tinted_run, tinted, device=name).trained for name in (gpu, "cpu"))
    assert (there.linear, there.knn) == pytest.approx((here.linear, here.knn), abs=2)


def test_a_run_goes_from_training_to_answers(gpu, cli, tinted, tmp_path):
    run, on = tmp_path / "run", ("--device", gpu)
    for words in (
        ("train", tinted, "--out", run, "--steps", 20),
        ("eval", run, tinted),
        ("report", run, tinted),
        ("adapt", tinted, "--from", run, "--out", tmp_path / "adapted"),
        ("pick", run, tinted, "--count", 6, "--out", tmp_path / "pick.csv"),
        *(
            (name, run, tinted, "--out", tmp_path / f"{name}.csv")
            for name in ("cluster", "duplicates", "outliers")
        ),
    ):
        done = cli(*words, *on)
        assert done.status == 0, done.err
    table = directcopy.classify(tmp_path / "adapted", tinted / "test", labels=tinted / "train", device=gpu)
    assert (
        np.mean([path.startswith(label) for path, label in zip(table.paths, table.labels, strict=True)]) > 0.8
    )


def test_a_run_resumes_on_another_kind_of_device(gpu, shapes, tmp_path, monkeypatch, train_tiny):
    from directcopy.training.step import Learner

    step = Learner.step

    def stopping_at(limit):
        def stopping(self, batch, spent):
            if limit < spent < 1:
                raise KeyboardInterrupt
            return step(self, batch, spent)

        return stopping

    for device, limit in ((gpu, 0.3), ("cpu", 0.6)):
        monkeypatch.setattr(Learner, "step", stopping_at(limit))
        with pytest.raises(KeyboardInterrupt):
            train_tiny(shapes, tmp_path, steps=9, checkpoint_every=1, device=device, resume=True)
    monkeypatch.setattr(Learner, "step", step)
    train_tiny(shapes, tmp_path, steps=9, device=gpu, resume=True)
    assert RunFolder(tmp_path).about()["summary"]["steps"] == 9


def test_a_finished_run_leaves_nothing_on_the_card(cuda, shapes, train_tiny):
    train_tiny(shapes, None, device=cuda)  # cuBLAS keeps its workspaces
    gc.collect()
    gc.disable()
    try:
        before = torch.cuda.memory_allocated()
        train_tiny(shapes, None, device=cuda, size=256)
        assert torch.cuda.memory_allocated() - before < 64 * 256 * 256 * 3 / 10  # a tenth of its pixels
    finally:
        gc.enable()


def test_a_step_that_does_not_fit_gets_a_message(cuda, shapes, tmp_path, train_tiny):
    torch.cuda.empty_cache()
    torch.cuda.set_per_process_memory_fraction(2**29 / torch.cuda.mem_get_info()[1])
    try:
        with pytest.raises(directcopy.InputError, match="too little memory"):
            train_tiny(shapes, tmp_path, device=cuda, backbone="resnet18-cifar", size=256, batch_size=64)
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)
