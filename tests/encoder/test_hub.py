"""Getting weights from a stand-in for the hub, on the loopback address."""

import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import pytest
import timm
import torch
from safetensors.torch import save

import directcopy
from directcopy import InputError
from directcopy.encoder import pretrained
from directcopy.encoder.encoder import multiplications

MODEL = "timm/test_resnet.r160_in1k"


@pytest.fixture
def hub(tmp_path, monkeypatch):
    """`answers` has, for each revision, a file's content or an error's status and code."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            revision = self.path.split("/")[-2]
            server.asked.append(revision)
            answer = server.answers.get(revision, (404, "RevisionNotFound"))
            if answer is None:  # the connection breaks
                return
            content, (status, code) = (answer, (200, "")) if isinstance(answer, bytes) else (b"", answer)
            self.send_response(status)
            commit = "1" * 40 if revision == "main" else revision
            headers = {"X-Error-Code": code, "X-Repo-Commit": commit, "ETag": commit}
            for name, value in (headers | {"Content-Length": len(content)}).items():
                self.send_header(name, str(value))
            self.end_headers()
            self.wfile.write(content if self.command == "GET" else b"")

        do_HEAD = do_GET

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.answers, server.asked = {}, []
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        address = f"http://127.0.0.1:{server.server_port}"
        template = address + "/{repo_id}/resolve/{revision}/{filename}"
        monkeypatch.setattr("huggingface_hub.constants.ENDPOINT", address)
        monkeypatch.setattr("huggingface_hub.constants.HUGGINGFACE_CO_URL_TEMPLATE", template)
        monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path / "hub"))
        monkeypatch.setenv("DIRECTCOPY_CACHE", str(tmp_path / "cache"))
        yield server
        server.shutdown()


def weights_of(model):
    network = timm.create_model(model.removeprefix("timm/"))
    return network, save({key: value.contiguous() for key, value in network.state_dict().items()})


@pytest.mark.parametrize("is_there", [True, False])
def test_a_pinned_revision_is_taken_where_the_hub_has_it(hub, monkeypatch, is_there):
    monkeypatch.setitem(pretrained._REVISIONS, MODEL, "2" * 40)
    pinned, newest = (save({"x": torch.tensor(each)}) for each in (1, 2))
    hub.answers = {"main": newest, "1" * 40: newest} | ({"2" * 40: pinned} if is_there else {})
    assert pretrained.fetch(MODEL).read_bytes() == (pinned if is_there else newest)
    hub.asked.clear()
    pretrained.fetch(MODEL)
    assert not hub.asked


@pytest.mark.parametrize(
    ("answer", "words"),
    [
        ((403, "GatedRepo"), "are gated. Accept their terms"),
        (b"half a file", "are damaged. Remove"),
        (save({"conv1.0.weight": torch.ones(3)}), "Could not build"),
        (None, "on a machine that is online"),
    ],
    ids=["gated", "damaged", "another model's", "offline"],
)
def test_each_fault_has_its_own_message(hub, answer, words):
    hub.answers = {"main": answer, "1" * 40: answer}
    with pytest.raises(InputError, match=words):
        directcopy.load(MODEL)
    assert isinstance(answer, bytes) or len(hub.asked) == 1  # it does not try again and again


def test_a_model_that_was_first_published_in_another_format(hub):
    model = "timm/vit_tiny_patch16_224.augreg_in21k_ft_in1k"
    network, content = weights_of(model)
    assert network.pretrained_cfg["custom_load"]
    hub.answers = {"main": content, "1" * 40: content}
    np.testing.assert_array_equal(directcopy.load(model).backbone.cls_token.data, network.cls_token.data)


@pytest.mark.parametrize("name", ["vit_base_patch16_siglip_224", "pit_ti_224"])
def test_operations_are_counted_where_a_parameter_is_a_layers_input(name):
    small = {"embed_dim": 48, "depth": 1} if "siglip" in name else {}
    network = timm.create_model(name, num_classes=0, img_size=64, **small)
    assert multiplications(network, 3, 64) > 16 * 16 * 16 * 3 * 48  # the first layer's, at least
    assert all(each.requires_grad for each in network.parameters())
