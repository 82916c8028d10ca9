import enum
from pathlib import Path
from types import MappingProxyType

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from support import read, run_python

import kvtier
from kvtier._namespace import _encode


class Layout(enum.Enum):
    NHD = 1
    HND = 2


DISTINCT = [
    "",
    "a",
    '{"a":1}',
    {},
    {"a": 1},
    {"a": "1"},
    {"a": 1.0},
    {"a": True},
    {"a": "true"},
    {"a": None},
    {"a": "null"},
    {"a": ""},
    {"a": [1]},
    {"a": [[1]]},
    {"a": {"b": 1}},
    {"a.b": 1},
    {"a": "1", "b": "2"},
    {"a": '1","b":"2'},
    {"a": b"1"},
    {"a": Path("1")},
    {"a": 'path("1")'},
    {"a": torch.float16},
    {"a": torch.bfloat16},
    {"a": "torch.float16"},
    {"a": np.dtype("float16")},
    {"a": Layout.NHD},
    {"a": Layout.HND},
]


def test_different_namespaces_share_no_block(persistent):
    stores = [kvtier.open(persistent, namespace) for namespace in DISTINCT]
    for i, store in enumerate(stores):
        store.put(["key"], [bytes([i])])
    assert [read(store, "key", 1)[0] for store in stores] == list(range(len(DISTINCT)))


@pytest.mark.parametrize(
    ("one", "other"),
    [
        (None, ""),
        ({"a": 1, "b": {"x": 1, "y": 2}}, {"b": {"y": 2, "x": 1}, "a": 1}),
        ({"a": [1, 2]}, MappingProxyType({"a": (1, np.int64(2))})),
    ],
)
def test_equivalent_namespaces_share_blocks(persistent, one, other):
    with kvtier.open(persistent, one) as writer, kvtier.open(persistent, other) as reader:
        writer.put(["key"], [b"1"])
        assert reader.lookup(["key"]) == 1


def test_blocks_are_found_under_another_hash_seed(persistent):
    source = """
        import pathlib
        fields = {name: pathlib.Path(name) for name in {"model", "dtype", "layout", "rank"}}
        with kvtier.open(config, fields) as store:
            print(store.lookup(["a", "é"]))
            store.put(["a", "é"], [b"1", b"2"])
    """
    found = [run_python(source, persistent, PYTHONHASHSEED=seed) for seed in "123"]
    assert found == ["0\n", "2\n", "2\n"]


def test_the_stored_encoding_does_not_change():
    value = {"z": [None, True, 1, 0.5, "é"], "a": (b"\1", Path("/m"), Layout.NHD, torch.int8)}
    assert _encode(value, "") == (
        '{"a":[bytes("01"),path("/m"),enum("Layout.NHD"),dtype("torch.int8")],'
        '"z":[null,true,1,0.5,"é"]}'
    )


TEXT = st.text('a1",:[]{}\\', max_size=3)
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers(0, 1) | TEXT | st.binary(max_size=1),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(TEXT, inner, max_size=2),
    max_leaves=4,
)


@given(st.lists(VALUES, min_size=20, max_size=20))
def test_values_with_one_encoding_are_equal(values):
    seen = {}
    for value in values:
        assert seen.setdefault(_encode(value, ""), value) == value


@pytest.mark.parametrize(
    ("namespace", "error", "message"),
    [
        (7, TypeError, "not int"),
        ({1: "a"}, TypeError, "keys of namespace must be str"),
        ({"a": {1: "b"}}, TypeError, r"keys of namespace\['a'\]"),
        ({"a": [object()]}, TypeError, r"namespace\['a'\]\[0\] .* no stable encoding"),
        ({"a": {"x", "y"}}, TypeError, "no stable encoding"),
        ("x" * 20_000, ValueError, "16,?384"),
    ],
    ids=range(6),
)
def test_a_bad_namespace_is_refused(persistent, namespace, error, message):
    with pytest.raises(error, match=message):
        kvtier.open(persistent, namespace)
