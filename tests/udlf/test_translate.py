import pytest

from ctxexp import rerank
from ctxexp.errors import InputError
from ctxexp.udlf import translate
from ctxexp.udlf.defaults import METHODS


@pytest.mark.parametrize("name", METHODS)
def test_to_udlf_inverts_from_udlf(name):
    keys, method = METHODS[name], translate.get_method(name)
    depth = translate.compute_depth(name, keys, 2000)
    round_trip = translate.to_udlf(method.configure(translate.from_udlf(method, keys), depth), depth)
    assert round_trip.items() <= keys.items()
    unused = {
        "NBYK",
        "OPTIMIZATIONS",
        "CORRELATION_METRIC",
        "EXPORT_EMBEDDINGS",
        "EMBEDDINGS_PATH",
        "CCS_PATH",
    }
    assert keys.keys() - round_trip.keys() <= unused


def test_to_udlf_encodes_rdpac_iterations_as_k_range():
    keys = translate.to_udlf(rerank.rdpac.configure({"k": 10, "iterations": 4, "multiplier": 3}, 100), 100)
    assert (keys["L"], keys["K_START"], keys["K_END"], keys["K_INC"]) == (33, 7, 10, 1)
    assert translate.from_udlf(rerank.rdpac, keys | {"K_START": 1, "K_INC": 4})["iterations"] == 3


@pytest.mark.parametrize(
    ("name", "parameters", "message"),
    [
        ("lhrr", {"outsiders": "rescored"}, "no equivalent of outsiders=rescored"),
        ("rdpac", {"k": 5, "iterations": 6}, "at most k=5"),
        ("rdpac", {"k": 60}, "needs lists of k × multiplier = 120"),
    ],
)
def test_to_udlf_rejects_unsupported_parameters(name, parameters, message):
    with pytest.raises(InputError, match=message):
        translate.to_udlf(getattr(rerank, name).configure(parameters, 100), 100)


def test_format_value_uses_positional_notation():
    assert [translate.format_value(value) for value in (1e-7, 2.0, True, (4, 5))] == [
        "0.0000001",
        "2",
        "TRUE",
        "4,5",
    ]
