"""`embed` from moto's S3 server, with 30 ms added to each request, against the same files on a disk.

python benchmarks/buckets.py [--images 200] [--model MODEL]

The server runs on this machine, so the time that it computes is taken from the command too.
"""

import argparse
import json
import logging
import multiprocessing
import os
import subprocess
import sys
import tempfile
import time
from multiprocessing.connection import Connection
from pathlib import Path

import numpy as np
from moto.core import DEFAULT_ACCOUNT_ID
from moto.s3.models import s3_backends
from moto.server import create_backend_app
from PIL import Image
from werkzeug.serving import make_server

DELAY = 0.03
# The clock starts once the model is loaded, since that would hide the difference.
EMBEDDING = """
import json, resource, sys, time
import directcopy
encoder, embed = directcopy.load(sys.argv[1]), directcopy.embed
began = time.monotonic()
count = len(embed(encoder, sys.argv[2], device="cpu", strict=True, quiet=True))
print(json.dumps([count, time.monotonic() - began, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss]))
"""


def photos(folder: Path, count: int) -> None:
    folder.mkdir()
    rng = np.random.default_rng(count)
    for number in range(count):
        coarse = Image.fromarray(rng.integers(0, 256, (24, 32, 3), np.uint8))
        coarse.resize((500, 375)).save(folder / f"{number:05}.jpg", quality=90)


def serve(root: Path, port: Connection) -> None:
    store, app = s3_backends[DEFAULT_ACCOUNT_ID]["aws"], create_backend_app("s3")
    store.create_bucket("bucket", "us-east-1")
    for file in root.rglob("*.jpg"):
        store.put_object("bucket", file.relative_to(root).as_posix(), file.read_bytes())
    app.before_request(lambda: time.sleep(DELAY))
    logging.disable()
    server = make_server("127.0.0.1", 0, app, threaded=True)
    port.send(server.port)
    server.serve_forever()


def embed(model: str, data: str, port: int) -> float:
    """Seconds, in a fresh process with empty caches."""
    address = f"http://127.0.0.1:{port}"
    settings = {name: value for name, value in os.environ.items() if not name.startswith(("AWS_", "FSSPEC_"))}
    settings |= {"AWS_ACCESS_KEY_ID": "dummy", "AWS_SECRET_ACCESS_KEY": "dummy", "AWS_ENDPOINT_URL": address}
    settings |= {"FSSPEC_S3_ENDPOINT_URL": address, "AWS_EC2_METADATA_DISABLED": "true"}
    with tempfile.TemporaryDirectory() as cache:
        words = [sys.executable, "-c", EMBEDDING, model, data]
        count, seconds, peak = json.loads(
            subprocess.check_output(words, env=settings | {"DIRECTCOPY_CACHE": cache})
        )
    print(f"{data}: {count:,} images in {seconds:.1f} s, with {peak / 1e3:,.0f} MB at the peak", flush=True)
    return seconds


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--images", type=int, default=200, help="and then ten times as many")
    parser.add_argument("--model", default="timm/resnet18.a1_in1k")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        photos(Path(scratch, "few"), args.images)
        photos(Path(scratch, "many"), 10 * args.images)
        ours, theirs = multiprocessing.Pipe()
        multiprocessing.Process(target=serve, args=(Path(scratch), theirs), daemon=True).start()
        port = ours.recv()
        few, many, disk = (
            embed(args.model, data, port)
            for data in ("s3://bucket/few", "s3://bucket/many", f"{scratch}/many")
        )
    print(
        f"{disk / many:.0%} of the speed from a disk. Ten times the objects: {many / few:.1f} times as long."
    )
