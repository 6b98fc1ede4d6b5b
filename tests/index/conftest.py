import pytest
from support import make_blobs

from ctxexp import Index


@pytest.fixture(params=["auto", "none", "aqe", "diffusion", "egt", "superglobal"])
def method_name(request):
    return request.param


@pytest.fixture
def vectors():
    """480 vectors. The first 400 are the gallery of `index`."""
    return make_blobs((40,) * 12, 24, 1.3)[0]


@pytest.fixture
def index(vectors, method_name):
    return Index.build(vectors[:400], rerank=method_name)
