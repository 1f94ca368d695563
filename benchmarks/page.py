"""The labelling page, through the real command and Chromium: its speed, and the work that it asks for.

    python benchmarks/page.py RUN COLLECTION [--only speed user] [--counts 10000 100000] [--seeds 3]

COLLECTION has a folder for each class, perhaps within train/ and test/, and RUN is adapted to it. The
scripted user labels that collection, and knows the truth from the folders. The speeds are measured on random
crops of its images. Embedding so many would take hours, so a cache of their own is filled with blends of the
collection's vectors. Times from a key are medians of ten presses. The scripted user's later seeds each leave
out a random tenth of the images.
"""

import argparse
import itertools
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sized
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from unittest.mock import patch

import numpy as np
import psutil
from PIL import Image
from playwright.sync_api import Browser, BrowserContext, Page, sync_playwright
from shared import OUT, table

import directcopy
from directcopy.data import open_collection
from directcopy.data.preprocess import prepare_batch
from directcopy.encoder.embedding import loop
from directcopy.encoder.encoder import with_adapter
from directcopy.encoder.model import open_model

WINDOW = {"width": 1440, "height": 900}
CACHE = {"DIRECTCOPY_CACHE": str(OUT / "page-cache")}
LABELS, PRESSES = (100, 500, 1000, 2000), 10
SCROLLED, STOPS = 100_000, 100
GOAL, CONFIRMED = 95, 1000

MODULES = """async () => {
    for (const name of ["store", "grid", "edits", "sync"]) {
        window[`${name}Module`] = await import(new URL(`static/${name}.js`, location));
    }
    window.painted = () => new Promise((done) => requestAnimationFrame(() => setTimeout(done)));
    window.picturesLoaded = async () => {
        do await painted();
        while (document.querySelector("#empty[aria-busy=true], .tile:not([data-picture])"));
    };
}"""
TIME_NEXT_KEY = """() => {
    window.timing = new Promise((done) => addEventListener("keydown", async ({timeStamp}) => {
        const tile = document.querySelector(".cursor");
        const answered = new Promise((resolve) => storeModule.on("answers", resolve));
        await painted();
        const shown = tile.querySelector(".tag.label") && performance.now() - timeStamp;
        await answered;
        await painted();
        done([shown, performance.now() - timeStamp]);
    }, {once: true, capture: true}));
}"""
ON_SCREEN = """async () => {
    await syncModule.answersAreCurrent();
    await picturesLoaded();
    const [first, end] = gridModule.screenful();
    return Array.from({length: end - first}, (_, at) => {
        const tile = document.getElementById(`place-${first + at}`);
        const said = tile.querySelector(".tag bdi").textContent;
        return {id: tile.id, image: +tile.dataset.image, said, cursor: tile.matches(".cursor")};
    });
}"""
STEADY = """async () => {
    await syncModule.answersAreCurrent();
    if (!storeModule.allSteady()) await new Promise((resolve) => storeModule.on("steady", resolve));
}"""
GUESSES = """() => Array.from({length: storeModule.store.project.count}, (_, image) => {
    const {labels, answers} = storeModule.store;
    return [labels.get(image)?.name, answers?.classes[answers.guesses[image]]];
})"""


@contextmanager
def project(browser: Browser) -> Iterator[tuple[BrowserContext, str]]:
    """An empty folder, and a browser that has not seen it."""
    with (
        tempfile.TemporaryDirectory() as out,
        browser.new_context(viewport=WINDOW, bypass_csp=True) as context,
    ):
        yield context, out


@contextmanager
def opened(context: BrowserContext, out: str, run: Path, data: object) -> Iterator[tuple[Page, float]]:
    """The page, and the seconds from the command until its first screenful showed."""
    page = context.new_page()
    page.set_default_timeout(600_000)
    command = [sys.executable, "-m", "directcopy", "label", run, data, "--out", out, "--no-browser"]
    began = time.perf_counter()
    with page, subprocess.Popen(list(map(str, command)), stdout=subprocess.PIPE, text=True) as process:
        try:
            page.goto(process.stdout.readline().strip())
            page.wait_for_function("document.querySelector('.tile')", polling=100)
            page.evaluate(MODULES)
            page.evaluate("picturesLoaded()")
            yield page, time.perf_counter() - began
        finally:
            process.kill()


def enlarged(run: Path, collection: Path, count: int) -> Path:
    """`count` JPEG files of 32 pixels in a folder for each class, whose vectors are in `CACHE`."""
    folder = OUT / f"page-{run.name}-{count}"
    if folder.is_dir():
        return folder
    model = open_model(run)
    real = directcopy.embed(with_adapter(model.encoder, None), collection, quiet=True)
    rng, names = np.random.default_rng(0), np.array(real.labels)
    for at, path in enumerate(real.paths):
        image = Image.open(collection / path).convert("RGB").resize((64, 64))
        (folder / names[at]).mkdir(parents=True, exist_ok=True)
        for index in range(at, count, len(names)):
            x, y = rng.integers(0, 33, 2)
            image.crop((x, y, x + 32, y + 32)).save(folder / names[at] / f"{index}.jpg")

    def blends(vectors: np.ndarray, encoder: object, images: Sized) -> np.ndarray:
        first, second = vectors[rng.integers(len(vectors), size=(2, len(images)))]
        return first + rng.uniform(0, 0.4, (len(images), 1)) * (second - first)

    for name in np.unique(names):
        with (
            patch.dict(os.environ, CACHE),
            patch.object(loop, "encode", partial(blends, real.vectors[names == name])),
            patch.object(loop, "prepare_batch", lambda size, *rest: prepare_batch(32, *rest)),
            patch.object(loop, "needs_check", lambda encoder: False),
        ):
            loop.embed(model.encoder, open_collection(folder / name), saved=model.saved)
    return folder


class User:
    """Knows every image's class, sees only what is on the screen, and counts each click and key."""

    def __init__(self, page: Page, truth: list[str]) -> None:
        self.page, self.truth = page, truth
        self.keys: dict[str, str] = {}
        self.actions = self.letters = 0

    def press(self, key: str) -> None:
        self.page.keyboard.press(key)
        self.actions += 1

    def correct_one(self) -> bool:
        """Label the first image on the screen whose caption is not its class, if there is one."""
        tiles = self.page.evaluate(ON_SCREEN)
        if not (wrong := next((tile for tile in tiles if tile["said"] != self.truth[tile["image"]]), None)):
            return False
        if not wrong["cursor"]:
            self.page.locator(f"#{wrong['id']}").click()
            self.actions += 1
        name = self.truth[wrong["image"]]
        is_new = name not in self.keys
        self.press(self.keys.setdefault(name, [*"1234567890", "/"][min(len(self.keys), 10)]))
        if is_new or self.keys[name] == "/":
            self.page.keyboard.insert_text(name)
            self.letters += len(name)
            self.press("Enter")
        return True

    def accept(self) -> None:
        self.page.evaluate(STEADY)  # the page accepts no guess that has only just changed
        self.press("a")

    def state(self) -> tuple[int, float]:
        """The number of labels, and the percentage of the other images that is guessed right."""
        self.page.evaluate("syncModule.answersAreCurrent()")
        rows = list(zip(self.truth, self.page.evaluate(GUESSES), strict=True))
        assert all(label in (None, truth) for truth, (label, _) in rows), "a wrong label got through"
        right = [guess == truth for truth, (label, guess) in rows if label is None]
        return len(rows) - len(right), 100 * float(np.mean(right))

    def label_until(self, accuracy: float, most_actions: int = 400) -> None:
        while self.state()[1] < accuracy and self.actions < most_actions:
            if not self.correct_one():
                self.press("n") if "Next round" in self.page.inner_text("#primary") else self.accept()

    def confirm(self, count: int) -> None:
        """Class by class, the surest guesses first, with an equal share from each."""
        before = self.state()[0]
        for turn in itertools.count(1):
            self.press("c")
            share = before + min(count, turn * count / len(self.keys))
            while self.page.evaluate(ON_SCREEN) and (labelled := self.state()[0]) < share:
                if not self.correct_one():
                    self.accept()
                    if self.state()[0] == labelled:
                        break
            if self.state()[0] >= before + count:
                return


def user(browser: Browser, run: Path, collection: Path, seeds: int) -> str:
    """The page's picks have one seed, so each repeat leaves out another random tenth of the images."""
    files, rows = [collection / path for path in directcopy.embed(run, collection, quiet=True).paths], []
    for seed in range(seeds):
        kept = [files[at] for at in np.random.default_rng(seed).permutation(len(files))[len(files) // 10 :]]
        listed = sorted(kept) if seed else files
        with tempfile.NamedTemporaryFile("w", suffix=".csv") as manifest:
            print("path", *listed, sep="\n", file=manifest, flush=True)
            with project(browser) as place, opened(*place, run, manifest.name) as (page, _):
                person = User(page, [file.parent.name for file in listed])
                person.label_until(GOAL)
                (labelled, accuracy), actions = person.state(), person.actions
                person.confirm(CONFIRMED)
                confirming = [person.actions - actions, person.state()[0] - labelled]
        rows.append([len(listed), actions, person.letters, labelled, f"{accuracy:.1f}%", *confirming])
    titles = [f"clicks and keys to {GOAL}%", "letters of class names", "labels", "other images right"]
    return table(["images", *titles, "then clicks and keys", "for images confirmed"], rows)


def key_times(page: Page, truth: list[str], labels: int) -> list[str]:
    """With `labels` true labels in place: milliseconds from a key to the label, and to new guesses."""
    chosen = np.random.default_rng(0).permutation(len(truth))[:labels].tolist()
    names = [[image, truth[image]] for image in sorted(chosen, key=truth.__getitem__)]
    page.evaluate("(names) => editsModule.label(names, () => ({chosen: 'later'}))", names)
    times = []
    for _ in range(PRESSES):
        image = next(tile["image"] for tile in page.evaluate(ON_SCREEN) if tile["cursor"])
        key = page.evaluate("(name) => storeModule.keyOf(name)", truth[image])
        page.evaluate(TIME_NEXT_KEY)
        page.keyboard.press(key)
        times.append(page.evaluate("timing"))
    return [f"{np.median(each):.0f} ({max(each):.0f})" for each in np.array(times, float).T]


def scrolling(page: Page) -> list[list[object]]:
    """Scroll through all images, and let the pictures load at each of `STOPS` places."""
    page.get_by_role("link", name="All", exact=True).click()
    page.evaluate("picturesLoaded()")
    tools, rows = page.context.new_cdp_session(page), []
    height = page.evaluate("grid.scrollHeight - 2 * grid.clientHeight")
    for stop in range(1, STOPS + 1):
        page.evaluate("(top) => grid.scrollTo({top})", height * stop / STOPS)
        page.evaluate("picturesLoaded()")
        if stop % (STOPS // 5) == 0:
            tools.send("HeapProfiler.collectGarbage")
            tabs = [
                each for each in psutil.Process().children(True) if "renderer" in " ".join(each.cmdline())
            ]
            heap, resident = (
                tools.send("Runtime.getHeapUsage")["usedSize"],
                max(t.memory_info().rss for t in tabs),
            )
            nodes = tools.send("Memory.getDOMCounters")["nodes"]
            rows.append([f"{stop / STOPS:.0%}", nodes, f"{heap / 1e6:.1f}", f"{resident / 1e6:.0f}"])
    return rows


def speed(browser: Browser, run: Path, collection: Path, count: int) -> str:
    folder = enlarged(run, collection, count)
    truth, began = open_collection(folder).label_names(), time.perf_counter()
    subprocess.run([sys.executable, "-c", "import torch"], check=True)
    imports = time.perf_counter() - began
    with patch.dict(os.environ, CACHE), project(browser) as place:
        with opened(*place, run, folder) as (page, first):
            rows = [[labels, *key_times(page, truth, labels)] for labels in LABELS]
            scrolled = scrolling(page) if count >= SCROLLED else []
        with opened(*place, run, folder) as (_, again):
            pass
    return "\n".join(
        [
            f"{count:,} images show after {first:.1f} s, and after {again:.1f} s when started again.",
            f"Importing torch takes {imports:.1f} s of that.\n",
            table(["labels", "key to label, ms: median (most)", "key to guesses, ms"], rows),
            table(["scrolled", "nodes", "script heap, MB", "tab's process, MB"], scrolled) * bool(scrolled),
        ]
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("run", type=Path)
    parser.add_argument("collection", type=Path)
    parser.add_argument("--only", nargs="+", choices=["speed", "user"], default=["speed", "user"])
    parser.add_argument("--counts", nargs="+", type=int, default=[10_000, 100_000])
    parser.add_argument("--seeds", type=int, default=3)
    args = parser.parse_args()
    with sync_playwright() as driver:
        browser = driver.chromium.launch(executable_path=shutil.which("chromium"))
        for count in args.counts if "speed" in args.only else ():
            print(speed(browser, args.run, args.collection, count), flush=True)
        if "user" in args.only:
            print(user(browser, args.run, args.collection.resolve(), args.seeds))


if __name__ == "__main__":
    main()
