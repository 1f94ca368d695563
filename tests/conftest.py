import json
import os
from pathlib import Path
from typing import NamedTuple

import pytest
from hypothesis import settings

from directcopy.cli import main

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("seeded")


@pytest.fixture(autouse=True, scope="session")
def private_cache(tmp_path_factory):
    """Tests never touch the user's pixel cache."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("DIRECTCOPY_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(scope="session")
def shared_data():
    if "DIRECTCOPY_TEST_DATA" not in os.environ:
        pytest.skip("DIRECTCOPY_TEST_DATA does not name the folder of real test images")
    return Path(os.environ["DIRECTCOPY_TEST_DATA"])


class Outcome(NamedTuple):
    status: int
    out: str
    err: str

    @property
    def json(self):
        assert self.status == 0, self.err
        return json.loads(self.out)

    @property
    def refusal(self):
        """The one message of a command that refused its input."""
        assert self.status == 2, self.err
        assert self.out == ""
        assert self.err.count("error: ") == 1
        return self.err[self.err.index("error: ") :]


@pytest.fixture
def cli(capsys):
    """Run the command line in this process."""

    def run(*words):
        capsys.readouterr()
        status = main([str(word) for word in words])
        return Outcome(status, *capsys.readouterr())

    return run
