"""Labels on their way round: picked, filled in, corrected, audited, and given back."""

import pickle
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image

import directcopy
from directcopy import InputError
from directcopy.data.labels import Label, Labels
from directcopy.encoder.embedding import loop
from directcopy.tasks.classify.session import Session
from directcopy.tasks.drawing import sheet


def truth(paths):
    return [path.split("/")[0] for path in paths]


def filled(picks):
    return picks.to_frame().assign(label=truth(picks.paths))


def test_only_the_rows_that_a_person_gave_or_changed_are_labels(tinted_run, data, few):
    directcopy.classify(tinted_run, data, few, "classes.csv")
    assert directcopy.classify(tinted_run, data, "classes.csv").labelled == len(few)
    table = pd.read_csv("classes.csv")
    table.loc[table.path == "red/30.png", "label"] = "crimson"
    table.to_csv("classes.csv", index=False)
    found = directcopy.classify(tinted_run, data, "classes.csv")
    assert (found.labelled, "crimson" in found.classes) == (len(few) + 1, True)
    assert found.expected_accuracy is None


def test_later_picks_give_no_figure_until_an_audit(cli, tinted_run, data, few):
    for path in sorted((data / "green").iterdir())[25:]:
        path.unlink()
    for path in sorted((data / "red").iterdir())[30:]:  # the classifier cannot know that these are blue
        path.rename(data / "blue" / f"was-red-{path.name}")
    pd.Series(few, name="label").rename_axis("path").to_csv("one.csv")
    filled(directcopy.pick(tinted_run, data, 3, labels=few)).to_csv("two.csv", index=False)
    words = (tinted_run, data, "--labels", "one.csv", "--labels", "two.csv")
    said = cli("classify", *words, "--out", "classes.csv").out
    assert "cannot tell the accuracy" in said
    assert "--labels one.csv --labels two.csv --audit" in said

    assert cli("pick", *words, "--audit", "--count", 60, "--out", "audit.csv").status == 0
    audit = pd.read_csv("audit.csv")
    assert "guess" not in audit
    audit.assign(label=truth(audit.path)).to_csv("audit.csv", index=False)
    found = cli("classify", *words, "--labels", "audit.csv", "--out", "classes.csv", "--json").json
    table = pd.read_csv("classes.csv").query("not given")
    assert found["estimate_from"] == "audit"
    assert (
        abs(found["expected_accuracy"] - 100 * (table.label == truth(table.path)).mean()) <= found["margin"]
    )
    for name, share in (("red", 24), ("green", 20), ("blue", 56)):
        assert found["shares"][name]["low"] <= share <= found["shares"][name]["high"] < share + 15
    assert found["recall"]["green"]["value"] == 100
    assert found["baseline"]["low"] < 56 < found["baseline"]["high"]
    assert {found["confusions"][0][key] for key in ("label", "guess")} == {"red", "blue"}


@pytest.fixture
def hard(data):
    """A fifth of the images are of another class than their colour says. Returns their paths."""
    moved = {}
    for old, new in (("red", "green"), ("green", "blue"), ("blue", "red")):
        for path in sorted((data / old).glob("4?.png")):
            moved[path] = data / new / f"hard-{path.name}"
    return {path.rename(target).relative_to(data).as_posix() for path, target in moved.items()}


@pytest.mark.parametrize("way", ["blank", "deleted", "corrected", "in the table of classes"])
def test_an_audit_without_its_hardest_answers_allows_for_them_and_asks_again(
    tinted_run, data, few, hard, way
):
    whole = filled(directcopy.pick(tinted_run, data, 80, labels=few, audit=True))
    is_hard, honest = whole.path.isin(hard), directcopy.classify(tinted_run, data, [few, whole])
    guesses = honest.to_frame().set_index("path").runner_up[whole.path[is_hard]]
    labels = {
        "blank": [few, whole.assign(label=whole.label.mask(is_hard))],
        "deleted": [few, whole[~is_hard]],
        "corrected": [few, whole, guesses],
        "in the table of classes": honest.to_frame().assign(
            label=lambda t: t.path.map(guesses).fillna(t.label)
        ),
    }[way]
    result = directcopy.classify(tinted_run, data, labels)
    assert not hard & {suspect.path for suspect in honest.suspects}
    assert result.new_images.low < 80 < result.new_images.high
    assert result.unanswered == pytest.approx(is_hard.sum(), abs=3)
    assert set(directcopy.pick(tinted_run, data, is_hard.sum(), labels=labels, audit=True).paths) == set(
        guesses.index
    )


def test_first_picks_that_were_left_blank_or_deleted_widen_their_range(tinted_run, data):
    whole = filled(directcopy.pick(tinted_run, data, 47))
    results = [
        directcopy.classify(tinted_run, data, table)
        for table in (
            whole,
            whole.assign(label=whole.label.mask(whole.index % 7 == 0)),
            whole[whole.index % 7 > 0],
        )
    ]
    assert [result.unanswered for result in results] == [0, 7, 7]
    assert results[1].margin == results[2].margin
    assert 100 - results[1].margin <= (100 - results[0].margin) * 40 / 47 + 1


def test_a_saved_classifier_is_not_judged_by_the_labels_that_it_learned(
    cli, tinted_run, data, few, hard, week2
):
    filled(directcopy.pick(tinted_run, data, 80, labels=few, audit=True)).to_csv("audit.csv", index=False)
    first = directcopy.classify(tinted_run, data, [few, "audit.csv"], save="kept.safetensors")
    again = directcopy.classify("kept.safetensors", data, "audit.csv")
    assert again.new_images == pytest.approx(first.new_images, abs=1)
    assert again.new_images.value == first.new_images.value
    assert first.new_images.low < 80 < first.new_images.high < 92
    table = again.to_frame().query("not given")
    assert abs(again.expected_accuracy - 100 * np.mean(table.label == truth(table.path))) <= again.margin
    shutil.rmtree(week2 / "foreign")
    later = cli("classify", "kept.safetensors", week2, "--out", "new.csv", "--json").json
    assert (later["new_images"], later["expected_accuracy"]) == (first.new_images._asdict(), None)


def test_an_audit_comes_back_whole_from_the_table_of_classes_and_from_sorted_copies(
    tinted_run, data, few, hard
):
    audit = filled(directcopy.pick(tinted_run, data, 60, labels=few, audit=True))
    first = directcopy.classify(tinted_run, data, [few, audit], "classes.csv", copy_to="sorted")
    for labels in ("classes.csv", "sorted"):
        again = directcopy.classify(tinted_run, data, labels)
        assert (again.new_images, again.shares, again.unanswered) == (first.new_images, first.shares, 0)


def test_a_saved_classifier_accepts_later_guesses_by_its_own_audit(tinted_run, data, few, week2):
    directcopy.classify(
        tinted_run,
        data,
        [few, filled(directcopy.pick(tinted_run, data, 80, audit=True))],
        save="kept.safetensors",
    )
    shutil.rmtree(week2 / "foreign")
    assert directcopy.classify("kept.safetensors", week2, accept=99).acceptance.more > 100
    later = directcopy.classify("kept.safetensors", week2, accept=90)
    assert (later.accepted == ~later.unknown).all()


def test_an_audit_table_of_the_last_release_still_gives_shares(cli, tinted_run, data, few):
    pd.Series(few, name="label").rename_axis("path").to_csv("few.csv")
    rows = [f"{name}/{at}.png,{name},audit,138" for name in ("red", "green", "blue") for at in range(10, 30)]
    Path("old.csv").write_text("\n".join(["path,label,chosen,drawn_from", *rows]))
    result = cli(
        "classify", tinted_run, data, "--labels", "few.csv", "--labels", "old.csv", "--out", "a.csv", "--json"
    ).json
    assert (result["estimate_from"], result["expected_accuracy"], result["new_images"]) == (
        "audit",
        100,
        None,
    )
    assert 25 < result["shares"]["red"]["low"] <= 33.3 <= result["shares"]["red"]["high"] < 42
    Path("old.csv").write_text("\n".join(["path,label,chosen,drawn_from", *rows[::4]]))
    promise = directcopy.classify(tinted_run, data, ["few.csv", "old.csv"], accept=85).acceptance
    assert "cannot be enlarged" in promise.advice
    audit = filled(directcopy.pick(tinted_run, data, promise.more, labels=["few.csv", "old.csv"], audit=True))
    assert directcopy.classify(tinted_run, data, ["few.csv", "old.csv", audit], accept=85).accepted.any()


@pytest.mark.parametrize("count", [2, 3, 7])
def test_an_audit_of_a_tiny_collection_is_exact(cli, tinted_run, data, count):
    paths = [f"{('red', 'blue')[at % 2]}/0{at}.png" for at in range(count)]
    pd.DataFrame({"path": paths}).to_csv(data / "some.csv", index=False)
    filled(directcopy.pick(tinted_run, data / "some.csv", count, audit=True)).to_csv("audit.csv", index=False)
    words = ("--labels", "audit.csv", "--out", "a.csv", "--accept", 90, "--summary", "b.csv", "--json")
    result = cli("classify", tinted_run, data / "some.csv", *words).json
    assert set(result["shares"]["blue"].values()) == {round(100 * (count // 2) / count, 1)}
    assert (result["expected_accuracy"], result["accepted"]) == (None, 0)


def test_accept_and_summary(cli, tinted_run, data, few):
    pd.Series(few, name="label").rename_axis("path").to_csv("few.csv")
    words = ("classify", tinted_run, data, "--labels", "few.csv", "--out", "classes.csv", "--accept")
    assert "in percent" in cli(*words, 0.9).refusal
    said = cli(*words, 90, "--summary", "summary.csv").out
    assert not pd.read_csv("classes.csv").accepted.any()
    summary = pd.read_csv("summary.csv")
    assert list(summary) == ["group", "label", "count", "share", "low", "high"]
    assert (summary["count"].tolist(), summary.share.tolist(), summary.low.count()) == (
        [50] * 3,
        [33.3] * 3,
        0,
    )

    assert cli(*[line for line in said.splitlines() if "--audit" in line][-1].split()[1:]).status == 0
    audit = pd.read_csv("audit.csv")
    audit.assign(label=truth(audit.path)).to_csv("audit.csv", index=False)
    result = cli(
        *words, 90, "--labels", "audit.csv", "--summary", "summary.csv", "--by", "folder", "--json"
    ).json
    table, summary = pd.read_csv("classes.csv"), pd.read_csv("summary.csv")
    assert table.accepted.equals(~table.given & ~table.unknown)
    assert (result["accepted"], len(summary)) == (table.accepted.sum(), 9)
    true = 100 * (summary.group == summary.label)
    assert (summary["count"] == true / 2).all()
    assert (true.between(summary.low, summary.high) & (summary.high - summary.low < 25)).all()
    assert "--summary" in cli(*words, 90, "--by", "folder").refusal
    assert "folder" in cli(*words, 90, "--summary", "other.csv", "--by", "patient").refusal


def test_a_saved_classifier_is_named_and_its_absent_classes_count_zero(cli, tinted_run, data, few, week2):
    directcopy.classify(tinted_run, data, few, save="kept.safetensors")
    audit = directcopy.pick(tinted_run, week2 / "red", 3, audit=True).to_frame()
    audit.assign(label="red").to_csv("audit.csv", index=False)
    words = ("--labels", "audit.csv", "--out", "a.csv", "--summary", "s.csv", "--accept", "90%")
    assert "20 images with kept.safetensors" in cli("classify", "kept.safetensors", week2 / "red", *words).out
    assert pd.read_csv("s.csv").set_index("label")["count"].to_dict() == {"blue": 0, "green": 0, "red": 20}


def test_a_dozen_labels_that_agree_are_not_called_enough(tinted_run, data, few):
    verdict = directcopy.classify(tinted_run, data, few).more_labels
    assert verdict.helps
    assert "only 12" in verdict.advice


def test_a_folder_as_out_gets_a_new_table_each_time(tinted_run, data, few):
    tables = [directcopy.classify(tinted_run, data, few, ".").out for _ in range(2)]
    assert [(table.name, len(pd.read_csv(table))) for table in tables] == [
        ("data.csv", 150),
        ("data-2.csv", 150),
    ]


def test_a_map_shows_a_class_that_only_the_audit_names(tinted_run, data, few):
    directcopy.classify(tinted_run, data, few, save="kept.safetensors")
    Path("scene").mkdir()
    Image.fromarray(np.random.default_rng(0).integers(0, 256, (96, 96, 3), np.uint8)).save("scene/a.png")
    audit = (
        directcopy.pick("kept.safetensors", "scene", 6, audit=True, tile=32).to_frame().assign(label="noise")
    )
    assert "noise" in directcopy.classify("kept.safetensors", "scene", audit, map="map.png", tile=32).labels
    assert Image.open("map.png").width >= 96


def test_an_audit_checks_a_saved_classifier_on_new_images_and_changes_nothing(tinted_run, data, few, week2):
    directcopy.classify(tinted_run, data, few, save="kept.safetensors")
    audit = filled(directcopy.pick("kept.safetensors", week2, 39, audit=True))
    plain = directcopy.classify("kept.safetensors", week2, probabilities=True)
    found = directcopy.classify("kept.safetensors", week2, audit, probabilities=True)
    np.testing.assert_array_equal(found.probabilities, plain.probabilities)
    assert found.new_images.value == pytest.approx(100 * (audit.label != "foreign").mean(), abs=0.1)
    assert found.shares["foreign"].low <= 100 * 5 / 65 <= found.shares["foreign"].high


def test_an_audit_of_another_collection_says_nothing_of_this_one(tinted_run, data, few, week2):
    audit = filled(directcopy.pick(tinted_run, data, 30, labels=few, audit=True))
    assert directcopy.classify(tinted_run, data, [few, audit]).estimate_from == "audit"
    assert directcopy.classify(tinted_run, week2, audit).shares is None
    shutil.copytree(week2, data / "more")
    grown = directcopy.classify(tinted_run, data, [few, audit])
    assert grown.shares is None or grown.shares["red"].high - grown.shares["red"].low > 20
    more = filled(directcopy.pick(tinted_run, data, 30, labels=[few, audit], audit=True))
    assert any(path.startswith("more/") for path in more.path)
    assert directcopy.classify(tinted_run, data, [few, audit, more]).unanswered == 0


def test_series_and_frames_go_in_and_results_pickle(tinted_run, data, few):
    series = pd.Series(few | {"red/40.png": None})
    results = [
        directcopy.classify(tinted_run, data, labels)
        for labels in (few, series, series.rename_axis("path").reset_index(name="label"))
    ]
    for found in pickle.loads(pickle.dumps(results)):
        assert (found.labelled, found.labels) == (len(few), truth(found.paths))
        pd.testing.assert_frame_equal(found.to_frame(), results[0].to_frame())
    picks = directcopy.pick(tinted_run, data, 3)
    assert list(pickle.loads(pickle.dumps(picks)).to_frame().path) == picks.paths


def test_an_image_that_was_left_blank_is_not_picked_again(tinted_run, data):
    directcopy.pick(tinted_run, data, 100, "todo.csv")
    again = directcopy.pick(tinted_run, data, 50, labels="todo.csv")
    assert len({*pd.read_csv("todo.csv").path, *again.paths}) == 150


def test_copies_lie_in_their_classes_folders_and_only_a_moved_one_is_a_new_label(
    tinted_run, data, few, week2
):
    (week2 / "foreign").rename(data / "foreign")
    found = directcopy.classify(tinted_run, data, few, copy_to="sorted")
    expected = {
        (data / path).read_bytes(): "unknown" if unknown else label
        for path, label, unknown in zip(found.paths, found.labels, found.unknown, strict=True)
    }
    assert {path.read_bytes(): path.parent.name for path in Path("sorted").glob("*/[!.]*")} == expected
    assert directcopy.classify(tinted_run, data, "sorted").labelled == len(few)
    Path("sorted/unknown/foreign_0.png").rename("sorted/green/foreign_0.png")
    assert directcopy.classify(tinted_run, data, "sorted").labelled == len(few) + 1
    with pytest.raises(InputError, match="holds files already"):
        directcopy.classify(tinted_run, data, few, copy_to="sorted")


def test_renaming_a_class_folder_checks_none_of_its_guesses(tinted_run, data, few):
    audit = filled(directcopy.pick(tinted_run, data, 30, labels=few, audit=True))
    for _ in range(2):  # its own table is no obstacle
        first = directcopy.classify(tinted_run, data, [few, audit], "sorted/all.csv", copy_to="sorted")
    Path("sorted/red").rename("sorted/scarlet")
    again = directcopy.classify(tinted_run, data, "sorted")
    assert (again.labelled, again.unanswered) == (first.labelled, 0)
    assert again.shares["scarlet"] == first.shares["red"]
    Path("sorted/red").mkdir()  # as when a person has dragged them all
    assert directcopy.classify(tinted_run, data, "sorted").to_frame().query("label == 'scarlet'").given.all()


def test_class_folders_that_are_copied_alone_still_hold_guesses(tinted_run, data, few):
    directcopy.classify(tinted_run, data, few, copy_to="sorted")
    for name in ("red", "green", "blue"):
        shutil.copytree(f"sorted/{name}", f"elsewhere/{name}")
    guess = next(
        file for file in Path("elsewhere/red").glob("*.png") if file.name.replace("_", "/") not in few
    )
    guess.rename(f"elsewhere/green/{guess.name}")
    assert directcopy.classify(tinted_run, data, "elsewhere").labelled == len(few) + 1


def test_a_renamed_folder_of_picks_is_still_an_audit(tinted_run, data):
    directcopy.pick(tinted_run, data, 30, audit=True, copy_to="sort")
    for file in list(Path("sort").iterdir()):
        (place := file.parent / file.name.split("_")[0]).mkdir(exist_ok=True)
        file.rename(place / file.name)
    first = directcopy.classify(tinted_run, data, "sort")
    Path("sort").rename("round 1")
    directcopy.pick(tinted_run, data, 5, labels="round 1", copy_to="sort")
    again = directcopy.classify(tinted_run, data, "round 1")
    assert (again.estimate_from, again.new_images) == ("audit", first.new_images)
    shutil.copy(data / "red/00.png", "round 1/red/mine.png")  # any other folder has no claim to the record
    assert directcopy.classify(tinted_run, data, "round 1").estimate_from == "given labels"


def test_the_sheet_shows_the_picks_in_their_order(tinted_run, data):
    picks = directcopy.pick(tinted_run, data, 4, sheet="picks.png")
    drawn = np.asarray(Image.open("picks.png"))[sheet.GAP : sheet.GAP + sheet.SIDE]
    lefts = sheet.GAP + np.arange(4) * (sheet.SIDE + sheet.GAP)
    colours = [drawn[:, left : left + sheet.SIDE].mean((0, 1)).argmax() for left in lefts]
    assert [("red", "green", "blue")[at] for at in colours] == truth(picks.paths)


def test_labels_keep_their_tile_size(cli, tinted_run, data):
    said = cli("pick", tinted_run, data, "--tile", 16, "--count", 9, "--out", "todo.csv").out
    table = pd.read_csv("todo.csv")
    table.assign(label=truth(table.path)).to_csv("todo.csv", index=False)
    assert cli(*said.splitlines()[-1].split()[1:], "--json").json["images"] == 600
    words = ("classify", tinted_run, data, "--labels", "todo.csv", "--out", "other.csv")
    assert "Add --tile 16" in cli(*words).refusal
    assert "Add --tile 16" in cli(*words, "--tile", 24).refusal


@pytest.mark.parametrize("way", ["table", "dictionary", "folders"])
def test_groups_survive_a_round(tinted_run, data, way):
    """Each class is one patient's, so nothing tells how the classifier does on another patient."""
    paths = [path.relative_to(data).as_posix() for path in sorted(data.rglob("*.png"))]
    pd.DataFrame({"path": paths}).to_csv(data / "plain.csv", index=False)
    pd.DataFrame({"path": paths, "group": truth(paths)}).to_csv(data / "grouped.csv", index=False)
    for name, has_figure in (("plain", True), ("grouped", False)):
        picks = directcopy.pick(tinted_run, data / f"{name}.csv", 30, copy_to=name)
        for copy in list(Path(name).iterdir()):
            (folder := Path(name, copy.name.split("_")[0])).mkdir(exist_ok=True)
            copy.rename(folder / copy.name)
        by_path = dict(zip(picks.paths, truth(picks.paths), strict=True))
        labels = {"table": filled(picks), "dictionary": by_path, "folders": name}[way]
        found = directcopy.classify(tinted_run, data / f"{name}.csv" if way == "dictionary" else data, labels)
        assert (found.labelled, found.expected_accuracy is not None) == (30, has_figure)


@pytest.mark.parametrize("heading", ["filename,diagnosis", "path,species", "path,label,notes"])
def test_no_table_that_a_person_may_have_typed_in_is_replaced(cli, tinted_run, data, heading):
    Path("mine.csv").write_text(text := f"{heading}\nred/00.png,x\n")
    assert "holds labels" in cli("pick", tinted_run, data, "--count", 3, "--out", "mine.csv").refusal
    assert Path("mine.csv").read_text() == text


def test_an_unreadable_labelled_image_costs_only_its_label(tinted_run, data, few, caplog):
    (data / "red/00.png").write_bytes(b"no picture")
    assert directcopy.classify(tinted_run, data, few, quiet=True).labelled == len(few) - 1
    assert "red/00.png" in caplog.text


def test_ids_are_refused_before_any_image_is_embedded(tinted_run, tmp_path, embedded):
    np.savez(tmp_path / "a.npz", images=np.zeros((10_000, 8, 8, 3), np.uint8), labels=np.arange(10_000))
    with pytest.raises(InputError, match="look like ids"):
        directcopy.classify(tinted_run, tmp_path / "a.npz", tmp_path / "a.npz")
    assert not embedded


def test_threads_share_a_session_that_reads_nothing_again(tinted_run, data, monkeypatch):
    encoder = directcopy.load(tinted_run)
    session = Session(encoder, directcopy.embed(encoder, data))
    names = truth(session.data.paths)
    shutil.rmtree(data)
    monkeypatch.delattr(loop, "content_key")

    def refit(turn):
        session.relabel(Labels({image: Label(f"{names[image]}{turn}") for image in range(turn, 150, 17)}))
        predictions, picked = session.predictions(), session.pick(3)
        return [predictions.classes[number] for number in predictions.guesses], predictions.labels, picked

    with ThreadPoolExecutor(4) as pool:
        for guesses, labels, picked in pool.map(refit, range(8)):
            turn = labels.classes[0][-1]  # perhaps another thread's, but never a mixture
            assert (guesses, len(set(picked))) == ([name + turn for name in names], 3)
