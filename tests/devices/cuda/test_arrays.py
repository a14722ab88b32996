"""The torch tensors and DLPack capsules that are rejected, on any device."""

from types import SimpleNamespace

import numpy as np
import pytest

import samepix as sp
from tests.support.noise import noise

COPY = sp.Pipeline()


@pytest.fixture(scope="module")
def torch():
    return pytest.importorskip("torch")


@pytest.mark.peers
def test_a_lazily_negated_tensor_is_not_read_with_the_wrong_sign(torch):
    negated = torch.complex(torch.zeros(2, 2), torch.ones(2, 2)).conj().imag
    with pytest.raises(sp.InputError, match="resolve_neg"):
        COPY(negated)
    assert (COPY(negated.resolve_neg()).numpy() == -1).all()


@pytest.mark.peers
def test_a_tensor_that_requires_grad_is_read_but_not_written(torch):
    tensor = torch.ones(1, 2, 2, 3, requires_grad=True)
    assert (COPY(tensor).numpy() == 1).all()
    with pytest.raises(sp.InputError, match="read-only"):
        COPY(np.zeros((2, 2, 3), np.float32), out=tensor)


@pytest.mark.peers
@pytest.mark.filterwarnings("ignore:Sparse")
def test_a_tensor_without_plain_memory_is_refused(torch):
    dense = torch.ones(2, 2)
    for tensor in (dense.to_sparse(), dense.to_sparse_csr(), dense.to("meta")):
        with pytest.raises(sp.InputError, match="only dense tensors"):
            COPY(tensor)
    with pytest.raises(sp.InputError, match="no memory of its own"):
        torch.vmap(COPY)(dense[None])


def test_what_is_not_a_capsule_is_refused():
    with pytest.raises(sp.InputError, match="not an unused DLPack capsule"):
        COPY(SimpleNamespace(__dlpack__=lambda **options: None))


def test_an_out_that_its_producer_copied_is_refused():
    out = noise(1, 2, 2, 3)
    copying = SimpleNamespace(__dlpack__=lambda **options: out.__dlpack__(**options, copy=True))
    with pytest.raises(sp.InputError, match="read-only"):
        COPY(noise(2, 2, 3), out=copying)
