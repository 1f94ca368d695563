"""What `train`, `adapt` and `reproduce` may replace in the folder that they write."""

import shutil
from pathlib import Path

import pytest

import directcopy
from directcopy.encoder.run_folder import FILES, RunFolder

TINY = "--backbone tiny --steps 0"
COMMANDS = {
    "train": f"train data --out out {TINY}",
    "resume": f"train data --out out {TINY} --resume",
    "adapt": "adapt data --out out --from model",
    "reproduce": f"reproduce norm --data data --out out --seeds 1 {TINY}",
}
OF_A_RUN = [*FILES, "tensorboard/events.out.tfevents.1"]
OF_A_STUDY = ["study.json", "results.csv", "results.png"]
OF_A_STUDY += [f"norm=none-seed0/{name}" for name in ("result.json", "encoder-epoch1.safetensors", *FILES)]


@pytest.fixture(autouse=True)
def folder(tinted, tinted_run, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(tinted / "test", "data")
    shutil.copytree(tinted_run, "model")


def contents():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


@pytest.mark.parametrize("command", COMMANDS)
def test_a_strangers_file_stays(cli, command):
    for name in OF_A_STUDY if command == "reproduce" else OF_A_RUN:
        (file := Path("out", name)).parent.mkdir(parents=True, exist_ok=True)
        file.write_text('{"mine": 1}')
        refusal = cli(*COMMANDS[command].split()).refusal
        assert (file.name in refusal, "--overwrite" in refusal) == (True, True)
        assert file.read_text() == '{"mine": 1}'
        shutil.rmtree("out")


def test_a_study_replaces_them_on_request(cli, monkeypatch):
    monkeypatch.setattr("directcopy.tasks.evaluate.studies.study.STUDIES", {"norm": {"norm=none": {}}})
    for name in OF_A_STUDY:
        Path("out", name).parent.mkdir(parents=True, exist_ok=True)
        Path("out", name).write_text("mine")
    assert cli(*COMMANDS["reproduce"].split(), "--overwrite").status == 0
    assert b"mine" not in contents().values()


@pytest.mark.parametrize(
    "line",
    [
        "train data --out model --init model --steps 0",
        "train data --out model --init link/start.safetensors --steps 0",
        "train data --out model --config model/config.toml",
        "train out/metrics.jsonl --out out --steps 0",
        "adapt data --out model --from link",
        "adapt out/metrics.jsonl --out out --from model",
        "adapt data --out out --from model --labels out/metrics.jsonl",
        "reproduce norm --data data --out study --init study/a-seed0 --steps 0",
        "reproduce alpha --data data --out study --config study/a-seed0/config.toml",
    ],
)
def test_an_input_is_never_replaced(cli, line):
    Path("link").symlink_to("model")
    shutil.copytree("model", "study/a-seed0")
    Path("study/a-seed0/config.toml").write_text('backbone = "tiny"\nsteps = 0')
    Path("out").mkdir()
    rows = (f'{{"path": "../data/red/0{n}.png", "label": "{"ab"[n % 2]}"}}\n' for n in range(4))
    Path("out/metrics.jsonl").write_text("".join(rows))
    before = contents()
    assert "is read by this command" in cli(*line.split(), "--overwrite").refusal
    assert contents() == before


@pytest.mark.parametrize("command", ["train", "adapt"])
def test_a_run_that_stops_after_any_file_is_recognised(cli, monkeypatch, command):
    replace, states = Path.replace, []

    def keeping(partial, target):
        replace(partial, target)
        if target.parent.name == "out" and not target.name.startswith("."):
            states.append(shutil.copytree("out", f"state{len(states)}"))

    with monkeypatch.context() as patch:
        patch.setattr(Path, "replace", keeping)
        assert cli(*COMMANDS[command].split()).status == 0
    assert len(states) > 5
    for state in states:
        assert "already holds a run" in cli(*COMMANDS[command].replace("t out", f"t {state}").split()).refusal
        if "encoder.safetensors" in RunFolder(Path(state)).existing():
            assert directcopy.load(state).load_start().dim == 64
        else:
            assert "cut short" in cli("eval", state, "data").refusal
