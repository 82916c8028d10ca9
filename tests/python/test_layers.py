import numpy as np
import pytest
from support import MISS, OK, payload

from kvtier import LayerReader, Status, StoreError

KEYS = ["a", "b", "c"]
LAYERS, SIZE = 6, 40_000
BLOCKS = np.frombuffer(payload(0, len(KEYS) * LAYERS * SIZE), np.uint8).reshape(-1, LAYERS, SIZE)


@pytest.fixture
def cache():
    return np.zeros((LAYERS, len(KEYS), SIZE), np.uint8)


def layers_of(cache, before=lambda layer: None):
    for layer in range(LAYERS):
        before(layer)
        yield cache[layer], layer * SIZE


@pytest.mark.parametrize("ahead", [1, 3, 100])
def test_each_layer_is_in_place_once_it_is_waited_for(any_store, cache, ahead):
    any_store.put(KEYS, BLOCKS)
    with LayerReader(any_store, iter(KEYS), layers_of(cache), ahead=ahead) as reader:
        for layer in range(LAYERS):
            assert reader.wait(layer) == [OK] * 3
            assert np.array_equal(cache[layer], BLOCKS[:, layer])


def test_only_a_few_layers_are_started_ahead(store, cache):
    store.put(KEYS, BLOCKS)
    started = []
    reader = LayerReader(store, KEYS, layers_of(cache, started.append), ahead=2)
    assert started == [0, 1]
    reader.wait(1)
    reader.wait(0)
    assert started == [0, 1, 2, 3]
    assert reader.wait() == [OK] * 3
    assert np.array_equal(cache, BLOCKS.transpose(1, 0, 2))
    for layer in (-1, LAYERS):
        with pytest.raises(IndexError, match=f"no layer {layer}"):
            reader.wait(layer)


def test_a_failure_in_any_layer_stays_the_blocks_status(store, cache):
    store.put(KEYS[:2], BLOCKS[:2])
    layers = [(cache[0], 0), (cache[1], [SIZE, LAYERS * SIZE, SIZE]), (cache[2], 2 * SIZE)]
    with LayerReader(store, KEYS, layers) as reader:
        assert reader.wait(0) == [OK, OK, MISS]
        assert reader.wait() == [OK, Status.SIZE_MISMATCH, MISS]


class OneAtATime:
    """A store whose requests have finished by the time that they are submitted."""

    def __init__(self, store):
        self.store = store

    def submit_get_ranges(self, *arguments, **options):
        return self.store.wait(self.store.submit_get_ranges(*arguments, **options))

    def wait(self, completion):
        return completion


@pytest.mark.parametrize("rewritten_before", [1, 4], ids=["ids unknown", "ids known"])
def test_layers_of_two_writes_are_never_joined(store, cache, rewritten_before):
    def rewrite(layer):
        if layer == rewritten_before:
            store.remove(["b"])
            store.put(["b"], [~BLOCKS[1]])

    store.put(KEYS, BLOCKS)
    with LayerReader(OneAtATime(store), KEYS, layers_of(cache, rewrite)) as reader:
        assert reader.wait(rewritten_before - 1) == [OK] * 3
        assert reader.wait(rewritten_before) == reader.wait() == [OK, MISS, OK]


@pytest.mark.parametrize("abandon", [LayerReader.close, lambda reader: None], ids=["close", "drop"])
def test_abandoning_waits_for_the_layers_in_flight(any_store, cache, abandon):
    any_store.put(KEYS, BLOCKS)
    abandon(LayerReader(any_store, KEYS, layers_of(cache)))
    assert np.array_equal(cache[:3], BLOCKS.transpose(1, 0, 2)[:3])
    assert not cache[3:].any()
    assert any_store.poll() == []


@pytest.mark.parametrize("bad_layer", [1, 4])
def test_a_bad_layer_raises_and_leaves_nothing_in_flight(store, cache, bad_layer):
    store.put(KEYS, BLOCKS)
    layers = list(layers_of(cache))
    layers[bad_layer] = [bytes(SIZE)] * 3, 0
    with pytest.raises(TypeError, match="read-only"):
        LayerReader(store, KEYS, layers).wait()
    assert np.array_equal(cache[bad_layer - 1], BLOCKS[:, bad_layer - 1])
    assert store.poll() == []


def test_a_closed_reader_or_store_raises(store, cache):
    with LayerReader(store, KEYS, layers_of(cache)) as reader:
        pass
    with pytest.raises(ValueError, match="closed"):
        reader.wait(0)
    reader = LayerReader(store, KEYS, layers_of(cache))
    store.close()
    with pytest.raises(StoreError, match="closed"):
        reader.wait(0)


def test_bad_arguments_are_refused(store):
    with pytest.raises(ValueError, match="ahead"):
        LayerReader(store, KEYS, [], ahead=0)
    with pytest.raises(TypeError, match="keys must be a list"):
        LayerReader(store, "abc", [])
