import os
from pathlib import Path

import pytest
import torch

from directcopy.core.device import pick_precision
from directcopy.core.memory import prefer_huge_pages


@pytest.mark.parametrize(
    ("has", "precision"),
    [
        ({"cpu_name": "AMD EPYC", "avx512_bf16": True, "amx_bf16": False}, torch.bfloat16),
        ({"cpu_name": "Intel Xeon", "avx512_bf16": True, "amx_bf16": True}, torch.bfloat16),
        ({"cpu_name": "Intel Xeon", "avx512_bf16": True, "amx_bf16": False}, torch.float32),
        ({"cpu_name": "Apple M2", "bf16": True}, torch.float32),
    ],
)
def test_a_cpu_gets_bfloat16_only_where_that_is_faster(monkeypatch, has, precision):
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: has)
    monkeypatch.setattr(torch.backends.mkldnn, "is_available", lambda: True)
    assert pick_precision(torch.device("cpu")) == precision


@pytest.mark.parametrize(("chosen", "expected"), [({}, "1"), ({"THP_MEM_ALLOC_ENABLE": "0"}, "0")])
def test_huge_pages_are_asked_for_unless_the_user_chose(monkeypatch, chosen, expected):
    with monkeypatch.context() as patch:
        patch.setattr(os, "environ", environment := dict(chosen))
        patch.setattr(Path, "exists", lambda _: True)
        prefer_huge_pages()
    assert environment == {"THP_MEM_ALLOC_ENABLE": expected}
