import csv
import json
import os
import re
import shutil
import urllib.error
import urllib.request
from contextlib import ExitStack, contextmanager
from functools import cache
from itertools import count
from typing import NamedTuple

import pytest

from directcopy.page.label import served


class Reply(NamedTuple):
    status: int
    body: bytes

    @property
    def json(self):
        assert self.status == 200, self.body
        return json.loads(self.body)


class Client:
    """Speaks to a running `label` as its page does."""

    ids = count()

    def __init__(self, address, folder):
        self.address, self.folder = address, folder

    def ask(self, route, body=None, headers=None):
        data = body if isinstance(body, bytes | None) else json.dumps(body).encode()
        request = urllib.request.Request(
            route if "://" in route else self.address + route, data, headers or {}
        )
        try:
            with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request) as response:
                return Reply(response.status, response.read())
        except urllib.error.HTTPError as error:
            with error:
                return Reply(error.code, error.read())

    def edit(self, kind="labels", **edit):
        self.latest = edit.setdefault("id", f"edit{next(self.ids)}")
        return self.ask(f"edits?kind={kind}&since=0", {"kind": kind, **edit})

    def changes(self, kind="labels"):
        return self.ask(f"changes?kind={kind}&since=0").json

    def classes(self, kind="labels"):
        """The live classes by name, each with its id."""
        listed = self.changes(kind)["classes"].items()
        return {details["name"]: details | {"id": key} for key, details in listed if not details["deleted"]}

    def used(self, name, kind):
        class_id = name and self.classes(kind).get(name, {"id": f"class{next(self.ids)}"})["id"]
        return class_id, {class_id: {"name": name}} if name else {}

    def label(self, name, *images, **origin):
        (class_id, uses), ids = self.used(name, "labels"), self.ask("ids").json
        label = None if name is None else {"class": class_id, "chosen": "later", **origin}
        return self.edit(uses=uses, items=[[label, [ids[image] for image in images]]])

    def click(self, name, image, *points, **more):
        """`name` is a class, or a mark in brackets."""
        class_id, uses = self.used("" if "(" in name else name, "clicks")
        click = {"class": class_id, "mark": name * ("(" in name), "points": points, **more}
        click["image"] = self.project.catalog("clicks").ids[image]
        return self.edit("clicks", uses=uses, items=[[click, [f"s{next(self.ids)}"]]])

    def paint(self, name, image, points):
        (class_id, uses), image = self.used(name, "marks"), self.ask("brush/images").json[image]["image"]
        stroke = {"class": class_id, "image": image, "points": points}
        return self.edit("marks", uses=uses, items=[[stroke, [f"s{next(self.ids)}"]]])

    def change_class(self, class_name, kind="labels", **change):
        return self.edit(kind, classes={self.classes(kind)[class_name]["id"]: change})

    def labels(self):
        changes = self.changes()
        names = {"": ""} | {key: details["name"] for key, details in changes["classes"].items()}
        by_id = {key: names[item["class"]] for item, keys in changes["items"] if item for key in keys}
        return {image: by_id[key] for image, key in enumerate(self.ask("ids").json) if key in by_id}

    def path(self, image):
        return self.ask(f"images/{image}").json["path"]

    def rows(self, name="labels.csv"):
        with (self.folder / name).open(encoding="utf-8-sig", newline="") as file:
            return list(csv.DictReader(file))

    def on_disk(self):
        return {row["path"]: row["label"] for row in self.rows()}


@pytest.fixture
def full_disk():
    """Within this block, the system refuses every write of this process to a file."""
    resource = pytest.importorskip("resource")

    @contextmanager
    def full():
        limits = resource.getrlimit(resource.RLIMIT_FSIZE)
        resource.setrlimit(resource.RLIMIT_FSIZE, (1, limits[1]))
        try:
            yield
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)

    return full


@pytest.fixture
def client_of():
    return Client


@pytest.fixture
def start(tinted, tinted_run, tmp_path):
    """Start the real server in this process, after stopping the one that the test started before."""
    with ExitStack() as running:

        def begin(data=tinted, model=tinted_run, labels=None, show=lambda address: None, **options):
            running.close()
            addresses, folder = [], tmp_path / "project"

            def shown(address):
                addresses.append(address)
                show(address)

            project = running.enter_context(served(model, data, folder, shown, labels, None, options))
            client = Client(addresses[0], folder)
            client.project, client.stop = project, running.close
            return client

        yield begin


@pytest.fixture
def few(tinted, tmp_path):
    """A folder of `{blue,green,red}{0,1,2,3}.png` that a test may change."""
    (folder := tmp_path / "few").mkdir()
    for name in ("blue", "green", "red"):
        for index in range(4):
            shutil.copy(tinted / "train" / name / f"0{index}.png", folder / f"{name}{index}.png")
    return folder


@pytest.fixture
def one_wrong(start):
    """A server with twelve labels each of red and green, and the red image that is labelled green."""
    paths = [f"train/{name}/{index:02}.png" for name in ("red", "green") for index in range(12)]
    client = start(labels={path: path.split("/")[1] for path in paths} | {"train/red/00.png": "green"})
    return client, list(client.project.session.images.paths).index("train/red/00.png")


@pytest.fixture(scope="module")
def launch():
    """Start an installed browser, once for a file of tests. Stock Firefox is driven by WebDriver BiDi."""
    with pytest.importorskip("playwright.sync_api").sync_playwright() as driver:

        @cache
        def launched(name):
            if not (
                path := next(filter(None, map(shutil.which, (name, f"{name}-esr", f"{name}-browser"))), "")
            ):
                pytest.skip(f"there is no {name} on PATH")
            channel = "moz-firefox" if name == "firefox" else None
            flags = ["--disable-gpu", "--disable-software-rasterizer"] * (
                name == "chromium"
            )  # a process less
            return getattr(driver, name).launch(executable_path=path, channel=channel, args=flags)

        yield launched


@pytest.fixture
def browser(request, launch):
    """Chromium, unless the test or DIRECTCOPY_TEST_BROWSER names Firefox."""
    return launch(getattr(request, "param", os.environ.get("DIRECTCOPY_TEST_BROWSER", "chromium")))


@pytest.fixture
def visit(browser):
    """Open a new tab. A script's error, or a request that the page's policy stops, fails the test."""
    context, faults = browser.new_context(viewport={"width": 1024, "height": 600}), []
    context.on("weberror", lambda error: faults.append(error.error))
    context.on("console", lambda line: re.search("Content.Security", line.text) and faults.append(line.text))

    def tab(address):
        page = context.new_page()
        page.goto(address)
        return page

    yield tab
    context.close()
    screenshots = "sha256-YjaKGiklmzC6wjXA513HAMmzus8VE61XCOT+SmwNZWA="  # Playwright adds the style `body {}`
    assert [fault for fault in faults if screenshots not in str(fault)] == []
