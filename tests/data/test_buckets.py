"""Data behind a URL, from moto's S3 server on the loopback address, against the same files on a disk."""

import io
import shutil
import tarfile
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import fsspec
import numpy as np
import pytest
import rasterio
import s3fs
import tifffile
from moto.core import DEFAULT_ACCOUNT_ID
from moto.s3.models import s3_backends
from moto.server import create_backend_app
from pyarrow import parquet, table
from werkzeug.serving import make_server

import directcopy
from directcopy import InputError
from directcopy.data import ReadOptions, decoding, open_collection, survey
from directcopy.data.buckets import as_path
from directcopy.data.checksums import checksums
from directcopy.data.items import item_at, iter_items

SECRET = "never-to-be-shown"


@pytest.fixture(scope="module")
def server():
    """`fail` gives a request's path and query a status, or None to let it through."""
    app, state = create_backend_app("s3"), SimpleNamespace(fail=None, requests=[])

    def watched(request, respond):
        line = f"{request['PATH_INFO']}?{request['QUERY_STRING']} {request.get('HTTP_RANGE', '')}"
        state.requests.append(line)
        if not (status := state.fail and state.fail(line)):
            return app(request, respond)
        code = "AccessDenied" if status == 403 else "SlowDown"
        respond(f"{status} {code}", [])
        return [f"<Error><Code>{code}</Code><Message>{SECRET}</Message></Error>".encode()]

    served = make_server("127.0.0.1", 0, watched, threaded=True)
    threading.Thread(target=served.serve_forever, args=(0.01,), daemon=True).start()
    with pytest.MonkeyPatch.context() as patch:
        address = f"http://127.0.0.1:{served.port}"
        patch.setenv("AWS_ENDPOINT_URL", address)
        patch.setitem(fsspec.config.conf, "s3", {"endpoint_url": address})
        for name, value in {
            "ACCESS_KEY_ID": "dummy",
            "SECRET_ACCESS_KEY": SECRET,
            "MAX_ATTEMPTS": "1",
        }.items():
            patch.setenv(f"AWS_{name}", value)
        patch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        yield state
    served.shutdown()
    s3fs.S3FileSystem.clear_instance_cache()


@pytest.fixture
def upload(server):
    """Copy a folder to s3://bucket/data."""
    (store := s3_backends[DEFAULT_ACCOUNT_ID]["aws"]).reset()
    store.create_bucket("bucket", "us-east-1")
    server.fail, server.requests = None, []

    def copy(folder):
        for file in filter(lambda file: file.is_file(), folder.rglob("*")):
            store.put_object("bucket", f"data/{file.relative_to(folder).as_posix()}", file.read_bytes())
        return "s3://bucket/data"

    return copy


def fetches(server):
    return [line for line in server.requests if "bytes=" in line]


def test_a_bucket_reads_like_its_folder_and_once(tmp_path, make, load, table, upload, server, cache):
    make(tmp_path, "train/cat/a b+é#1.png", "train/dog/IM1", "test/dog/a.jpg", "train/.hidden.png")
    (tmp_path / "train/dog/empty.png").touch()
    url, expected = upload(tmp_path), load(tmp_path)
    for _ in range(2):
        server.requests.clear()
        found = load(f"{url}/")
        assert survey(open_collection(url)).side == 8
        assert (table(found), found.skipped) == (table(expected), expected.skipped)
        np.testing.assert_array_equal(found.images, expected.images)
    assert not fetches(server)
    shutil.copy(tmp_path / "train/dog/IM1", tmp_path / "test/dog/a.jpg")
    np.testing.assert_array_equal(load(upload(tmp_path)).images, load(tmp_path).images)
    assert len(fetches(server)) == 1
    assert not any(SECRET.encode() in file.read_bytes() for file in cache.rglob("*") if file.is_file())


def test_tables_and_containers(tmp_path, make, load, upload):
    images = np.array(list(make(tmp_path, "i/cat/a.png", "i/dog/b.png").values()))
    files = [file.read_bytes() for file in sorted(tmp_path.rglob("*.png"))]
    (tmp_path / "l.csv").write_text("id,label\na,cat\nb,dog\n")
    (tmp_path / "m.csv").write_text("path,label\ni/cat/a.png,cat\ni/dog/b.png,dog\n")
    shutil.make_archive(tmp_path / "z", "zip", tmp_path / "i")
    np.save(tmp_path / "x.npy", images)
    np.save(tmp_path / "y.npy", ["cat", "dog"])
    parquet.write_table(table({"image": files, "label": ["cat", "dog"]}), tmp_path / "p.parquet")
    with tarfile.open(tmp_path / "s.tar", "w") as archive:
        for name, data in zip(("a.png", "b.png", "a.cls", "b.cls"), (*files, b"cat", b"dog"), strict=True):
            (member := tarfile.TarInfo(name)).size = len(data)
            archive.addfile(member, io.BytesIO(data))
    url = upload(tmp_path)
    (tmp_path / "own.csv").write_text(f"path,label,found_in\ncat/a.png,cat,{url}/i\ndog/b.png,dog,{url}/i\n")
    (tmp_path / "urls.csv").write_text(f"path,label\n{url}/i/cat/a.png,cat\n{url}/i/dog/b.png,dog\n")
    remote = [f"{url}/{name}" for name in ("l.csv", "m.csv", "z.zip", "x.npy", "p.parquet", "s.tar")]
    for data in (*remote, tmp_path / "own.csv", tmp_path / "urls.csv", f"file://{tmp_path}/i"):
        found = load(data, strict=True)
        assert (found.classes, found.labels.tolist()) == (("cat", "dog"), [0, 1]), data
        np.testing.assert_array_equal(found.images, images)
    np.testing.assert_array_equal(load([f"{url}/i/dog/b.png"]).images, images[1:])


def test_commands_after_the_first_fetch_only_what_they_copy(cli, tinted_run, tmp_path, make, upload, server):
    make(tmp_path / "a", *(f"{name}/{number}.jpg" for name in ("cat", "dog") for number in range(3)))
    url = upload(tmp_path / "a")
    vectors = directcopy.embed(tinted_run, url).vectors
    assert len(fetches(server)) == 6
    np.testing.assert_allclose(vectors, directcopy.embed(tinted_run, tmp_path / "a").vectors, atol=1e-6)
    for _ in range(2):  # the table's checksums were taken on the way
        assert cli("classify", tinted_run, url, "--labels", url, "--out", tmp_path / "c.csv").status == 0
        assert len(open_collection(tmp_path / "c.csv").labelled()) == 6
        assert len(fetches(server)) == 6
    directcopy.pick(tinted_run, url, 2, tmp_path / "todo.csv", copy_to=tmp_path / "sort")
    copies = {file.read_bytes() for file in (tmp_path / "sort").iterdir()}
    assert len(copies & {file.read_bytes() for file in (tmp_path / "a").rglob("*.jpg")}) == 2


def test_labels_follow_their_images_in_a_bucket(tmp_path, make, upload):
    make(tmp_path / "a", "0.png", "1.png", "2.png")
    images = open_collection(url := upload(tmp_path / "a"))
    rows = [f"{n}.png,class {n},{url},{cell}" for n, cell in enumerate(checksums(images))]
    assert checksums(images) == checksums(open_collection(tmp_path / "a"))
    (tmp_path / "l.csv").write_text("\n".join(["path,label,found_in,checksum", *rows]))
    (tmp_path / "a/0.png").rename(tmp_path / "a/moved.png")
    make(tmp_path / "other", "new.png")
    for name in ("0.png", "1.png"):
        shutil.copy(tmp_path / "other/new.png", tmp_path / "a" / name)
    upload(tmp_path / "a")
    labelled = open_collection(tmp_path / "l.csv").labelled()
    assert (labelled.paths, labelled.label_names()) == (["moved.png", "2.png"], ["class 0", "class 2"])


def test_a_url_answers_for_itself_what_it_is(tmp_path, make, upload):
    """Python 3.14's `Path` asks the disk, so `Url` must not inherit these."""
    make(tmp_path, "cat/a.png")
    top = as_path(upload(tmp_path))
    assert {"exists", "is_dir", "is_file"} <= vars(type(top)).keys()
    answers = [(p.exists(), p.is_dir(), p.is_file()) for p in (top / "cat", top / "cat/a.png", top / "dog")]
    assert answers == [(True, True, False), (True, False, True), (False, False, False)]
    assert as_path("file:///C:/photos").as_posix() == "C:/photos"


@pytest.mark.parametrize("tells_size", [True, False])
def test_a_web_server_that_ignores_ranges(tmp_path, rng, tells_size):
    pixels, sent = rng.integers(0, 256, (3, 700, 700, 3), "u1"), []
    np.save(tmp_path / "x.npy", pixels)
    tifffile.imwrite(tmp_path / "a.tif", pixels[0], tile=(64, 64))

    class Handler(SimpleHTTPRequestHandler):
        def send_header(self, name, value):
            if tells_size or name != "Content-Length":
                super().send_header(name, value)

        def log_message(self, *_):
            sent.append(self.command)

    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Handler, directory=tmp_path)) as served:
        threading.Thread(target=served.serve_forever, args=(0.01,), daemon=True).start()
        try:
            for name, expected in (("a.tif", pixels[:1]), ("x.npy", pixels)):
                images = open_collection(f"http://127.0.0.1:{served.server_port}/{name}")
                read = [decoding.decode(item).pixels for item in iter_items(images.items)]
                np.testing.assert_array_equal(read, expected)
        finally:
            served.shutdown()
    assert not tells_size or sent.count("GET") == 3  # each file once, and the folder for the labels


def test_a_large_map_is_fetched_by_its_windows(tmp_path, rng, upload, server):
    pixels = rng.integers(0, 256, (3, 2048, 2048), "u1")
    form = {"width": 2048, "height": 2048, "count": 3, "dtype": "uint8", "tiled": True, "crs": "EPSG:32633"}
    with rasterio.open(tmp_path / "a.tif", "w", transform=rasterio.Affine.scale(2, -2), **form) as target:
        target.write(pixels)
    (tmp_path / "m.csv").write_text('path\n"a.tif#x=1024,y=1280"\n"a.tif#x=0,y=512"')
    tiles = open_collection(f"{upload(tmp_path)}/m.csv", reading=ReadOptions(tile=256)).items
    found = decoding.decode(item_at(tiles, 0)).pixels
    np.testing.assert_array_equal(found, pixels[:, 1280:1536, 1024:1280].transpose(1, 2, 0))
    spans = [line.partition("bytes=")[2].split("-") for line in fetches(server)]
    assert sum(int(end) - int(start) for start, end in spans) < pixels.size / 3
    server.fail = lambda line: 403
    with pytest.raises(decoding.Unreadable, match="cannot be opened"):
        decoding.decode(item_at(tiles, 1))


def test_a_listing_of_several_pages(tmp_path, upload, server):
    for number in range(1100):
        (tmp_path / f"{number:04}.jpg").write_bytes(b"x")
    assert open_collection(upload(tmp_path)).paths == [f"{number:04}.jpg" for number in range(1100)]
    assert any("continuation-token" in line for line in server.requests)


def test_an_error_that_passes(tmp_path, make, load, upload, server):
    make(tmp_path, "a.jpg", "b.jpg", "c.jpg")
    url, busy = upload(tmp_path), [503]
    server.fail = lambda line: 403 if "c.jpg" in line else busy and "a.jpg" in line and busy.pop()
    assert load(url).skipped == [("c.jpg", "cannot be opened: the credentials are missing, or were refused")]
    assert not busy
    server.fail = None
    assert len(load(url)) == 3


def test_refusals_name_the_fix_and_no_secret(cli, tmp_path, upload, server):
    url = upload(tmp_path)
    assert "Cannot read s3://bucket/data: No such file" in cli("check", url).refusal
    server.fail = lambda line: 403
    for data, fix in ((url, "credentials"), (f"s3://dummy:{SECRET}@bucket/data", "no password")):
        assert fix in (said := cli("check", data).refusal)
        assert SECRET not in said
    with pytest.raises(InputError, match="Protocol not known"):
        directcopy.check("nonesuch://bucket/data")
