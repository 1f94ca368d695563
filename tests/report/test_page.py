import json
import random
import shutil
import subprocess
import sys
from dataclasses import asdict

import numpy as np
import pytest
import torch
from PIL import Image

from directcopy import CollapseError, evaluate
from directcopy.core.outputs import RECORD
from directcopy.data import decoding
from directcopy.encoder.encoder import multiplications
from directcopy.encoder.file import save_encoder
from directcopy.encoder.networks.backbones import build_backbone
from directcopy.encoder.run_folder import RunFolder
from directcopy.tasks.evaluate.evaluation import sentence
from directcopy.tasks.report import report


def noise(path, *shape):
    np.save(path, np.random.default_rng(0).integers(0, 256, shape, np.uint8))
    return path


def contents(folder):
    return {file.name: file.read_bytes() for file in folder.iterdir() if file.name != RECORD}


def test_the_command_gives_the_verdict_of_eval(cli, run, planted, sections):
    assert cli("report", run.path, planted, "--json").json == {"report": str(run.path / "report.html")}
    page, result = sections(run.path / "report.html"), evaluate(run.path, planted)
    assert page["verdict"].startswith(sentence(result))
    assert "1 test images are also among the training images" in page["verdict"]
    assert "{mean:.1f} ± {std:.1f}".format(**result.trained.few_labels["5"]) in page["few-labels"]
    assert page["skipped"].count("broken") == 1
    assert "backbone tiny" in page["settings"]


def test_it_is_repeatable_and_changes_nothing_else(write_report, run):
    def streams():
        return torch.get_rng_state().tolist(), np.random.get_state()[1].tolist(), random.getstate()

    files, before = contents(run.path), streams()
    first = write_report(run).read_bytes()
    assert streams() == before
    torch.rand(1)
    write_report(run)
    assert contents(run.path) == files | {"report.html": first}


def test_a_stored_evaluation_yields_only_to_named_labels(write_report, run, planted, sections, tmp_path):
    run.write_json("eval.json", asdict(evaluate(run.path, planted)) | {"test_images": 4321})
    unlabelled = noise(tmp_path / "x.npy", 12, 32, 32, 3)
    for data, quick in ((None, False), (planted, True), (unlabelled, False)):
        verdict = sections(write_report(run, data, quick=quick))["verdict"]
        assert "4,321 test images" in verdict
        assert "From the last directcopy eval" in verdict
    assert "on 25 test images" in sections(write_report(run, planted))["verdict"]


@pytest.mark.parametrize("text", ["{", "{}", "[]"])
def test_a_damaged_evaluation_is_left_out(write_report, run, sections, caplog, text):
    (run.path / "eval.json").write_text(text)
    assert "Measured on the sample" in sections(write_report(run, quick=True))["verdict"]
    assert "eval.json is damaged" in caplog.text


def test_the_quick_page_decodes_nothing_and_shows_no_test_image(
    write_report, planted, train_tiny, tmp_path, monkeypatch, sections, caplog
):
    monkeypatch.setenv("DIRECTCOPY_CACHE", str(tmp_path / "cache"))
    run = train_tiny(planted, tmp_path / "my run", steps=1)
    monkeypatch.setattr(report, "MOST_QUICK_IMAGES", 60)
    monkeypatch.setattr(decoding, "head_of", lambda *_: pytest.fail("a file was read"))
    caplog.clear()
    path = write_report(run, planted, quick=True)
    assert caplog.text == ""
    assert '"train/' in path.read_text("utf-8")
    assert 'alt="test/' not in path.read_text("utf-8")
    verdict = sections(path)["verdict"]
    assert "a sample of the training images (60 of 100)" in verdict
    assert "Measured on the sample only" in verdict
    assert f"directcopy report '{run.path}'" in verdict


def test_a_heavy_encoder_gets_a_smaller_sample(write_report, run, planted, sections, monkeypatch):
    assert multiplications(build_backbone("small", 3, 256), 3, 256) == pytest.approx(64 * 42.3e6, rel=0.1)
    assert "(100 of 100)" in sections(write_report(run, quick=True))["verdict"]
    monkeypatch.setattr(report, "multiplications", lambda *_: 6.9e9)
    assert "(10 of 100)" in sections(write_report(run, quick=True))["verdict"]


def test_a_huge_collection_is_sampled_and_the_page_says_so(write_report, run, planted, monkeypatch, sections):
    monkeypatch.setattr(report, "MOST_IMAGES", 50)
    verdict = sections(write_report(run, planted))["verdict"]
    assert "of the 126 images" in verdict
    assert "Measured on the sample only" in verdict


def test_without_its_images_it_shows_the_rest(cli, run, tmp_path, sections):
    run.record(data=str(tmp_path / "gone"))
    outcome = cli("report", run.path)
    assert outcome.status == 0
    assert "are not at" in outcome.err
    page = sections(run.path / "report.html")
    assert "without the images this page cannot tell" in page["verdict"]
    for key in ("views", "neighbours", "map", "oddities"):
        assert f"directcopy report '{run.path}' DATA" in page[key]
    assert "step 8" in page["spectrum"]
    assert "broken" in page["skipped"]


def test_bad_input_is_refused_before_embedding_and_keeps_the_old_page(cli, run, tmp_path, embedded):
    (run.path / "report.html").write_text("<title>old: directcopy report</title>")  # as a release left it
    before = contents(run.path)
    assert "does not exist" in cli("report", run.path, tmp_path / "gone").refusal
    assert "5 bands" in cli("report", run.path, noise(tmp_path / "x.npy", 6, 32, 32, 5)).refusal
    assert "no device" in cli("report", run.path, "--device", "abacus").refusal
    assert "no run folder" in cli("report", tmp_path / "gone").refusal
    assert contents(run.path) == before
    (run.path / "report.html").unlink()
    (run.path / "report.html").mkdir()
    assert "is a folder" in cli("report", run.path).refusal
    assert not embedded


@pytest.mark.parametrize("channels", [1, 2, 13])
def test_without_labels_it_says_what_it_cannot_tell(write_report, tmp_path, train_tiny, sections, channels):
    run = train_tiny(noise(tmp_path / "x.npy", 20, 16, 16, channels), tmp_path / "run", steps=2)
    page = sections(write_report(run))
    assert "without labels this page cannot tell whether it helped" in page["verdict"]
    assert f"to {run.metrics()[-1]['effective_rank']:.1f}, out of" in page["verdict"]
    assert "This needs several labelled images" in page["few-labels"]
    assert "20 images, placed by t-SNE" in page["map"]
    assert ("Of the 13 bands, this page shows 1 as red, 7 as green" in page["views"]) == (channels == 13)


@pytest.mark.parametrize("count", [1, 2])
def test_no_steps_and_hardly_any_images(write_report, tmp_path, train_tiny, sections, count):
    for index in range(count):
        (tmp_path / "data" / str(index)).mkdir(parents=True)
        Image.linear_gradient("L").resize((64, 64)).rotate(90 * index).save(tmp_path / f"data/{index}/a.png")
    page = sections(write_report(train_tiny(tmp_path / "data", tmp_path / "run", steps=0), quick=True))
    assert page["verdict"].startswith("The saved encoder is the one that the run started from.")
    assert "No step was logged" in page["history"]
    assert "before" not in page["neighbours"]
    assert "too few images" in page["map"]


def test_a_diverged_run(write_report, planted, tmp_path, train_tiny, sections):
    with pytest.raises(CollapseError):
        train_tiny(planted, tmp_path / "run", lr=1e30, optimizer="sgd")
    run = RunFolder.open(tmp_path / "run")
    assert run.metrics()[-1]["loss"] is None
    verdict = sections(write_report(run))["verdict"]
    assert verdict.startswith("Training diverged, so this page shows the weights that it started from.")
    assert run.about()["diagnosis"] in verdict


@pytest.mark.parametrize("weight", [0, float("nan")])
def test_a_dead_encoder_finds_copies_but_claims_no_neighbours(write_report, run, sections, weight):
    encoder = run.encoder().requires_grad_(False)
    encoder.backbone[-1][0].weight.fill_(weight)
    save_encoder(encoder, run.path / "encoder.safetensors")
    rows = [row | {"health": "collapsed"} for row in run.metrics()]
    (run.path / "metrics.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    page = sections(write_report(run))
    assert page["verdict"].startswith("Training did harm")
    assert "the run looked collapsed" in page["verdict"]
    for key in ("neighbours", "map", "oddities"):
        assert "the same description" in page[key]
    assert "in 3 groups" in page["oddities"]


def test_an_interrupted_run_says_so(write_report, run, sections):
    run.record(status="training")
    (run.path / "metrics.jsonl").unlink()
    assert "Training has not finished" in sections(write_report(run, quick=True))["verdict"]


def test_a_new_process_imports_no_training(run):
    code = (
        "import sys; from directcopy.cli import main; assert main(['report', sys.argv[1]]) == 0;"
        "assert not {'directcopy.training'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code, run.path], check=True, capture_output=True)


def test_a_run_that_is_moved_with_its_images_finds_them_when_told(
    write_report, run, planted, tmp_path, sections
):
    run.record(data=str(tmp_path / "gone"))
    moved = shutil.copytree(planted, tmp_path / "elsewhere")
    assert "Measured on the images in “ elsewhere ”" in sections(write_report(run, moved))["verdict"]
