"""Random sequences of calls, checked against a dict. The disk has room for everything."""

import tempfile

import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, rule, run_state_machine_as_test
from support import MISS, OK, config, disk_tier, memory_tier, payload

import kvtier

NAMESPACES = ["one", {"name": "two"}]
ALL_KEYS = list("abcdef")
SPACE = st.integers(0, len(NAMESPACES) - 1)
KEY = st.sampled_from(ALL_KEYS)
KEYS = st.lists(KEY, max_size=5)
BLOCK = st.builds(payload, st.integers(0, 99), st.sampled_from([1, 100, 4096, 70_001, 300_000]))
BLOCKS = st.dictionaries(KEY, BLOCK, max_size=3)
SHARE = st.floats(0, 1, exclude_max=True)


class StoreMachine(RuleBasedStateMachine):
    def __init__(self, config_in):
        super().__init__()
        self.folder = tempfile.TemporaryDirectory()
        self.config = config_in(self.folder.name)
        self.models = [{} for _ in NAMESPACES]
        self.stores = []
        self.views = []
        self.reopen()

    def teardown(self):
        self.close()
        self.folder.cleanup()

    def close(self):
        for store in self.stores:
            store.close()

    def expected(self, space, keys):
        return [OK if key in self.models[space] else MISS for key in keys]

    def call(self, space, submit, name, *args, **options):
        store = self.stores[space]
        if submit:
            return store.wait(getattr(store, f"submit_{name}")(*args, **options)).statuses
        return getattr(store, name)(*args, **options)

    @rule()
    def reopen(self):
        self.close()
        self.stores = [kvtier.open(self.config, namespace) for namespace in NAMESPACES]

    @rule(space=SPACE, blocks=BLOCKS, cut=SHARE, chain=st.booleans(), submit=st.booleans())
    def put(self, space, blocks, cut, chain, submit):
        pieces = [[b[: int(cut * len(b))], b[int(cut * len(b)) :]] for b in blocks.values()]
        assert self.call(space, submit, "put", blocks, pieces, chain=chain) == [OK] * len(blocks)
        self.models[space] = blocks | self.models[space]

    @rule(space=SPACE, key=KEY, block=BLOCK, commit=st.booleans())
    def reserve(self, space, key, block, commit):
        with self.stores[space].reserve([key], [len(block)])[0] as room:
            room.data[:] = block
            if commit:
                assert self.stores[space].commit([room]) == [OK]
                self.models[space].setdefault(key, block)

    @rule(space=SPACE, keys=KEYS, submit=st.booleans())
    def get(self, space, keys, submit):
        model = self.models[space]
        buffers = [bytearray(len(model.get(key, b"?"))) for key in keys]
        assert self.call(space, submit, "get", keys, buffers) == self.expected(space, keys)
        assert all(
            model[k] == buffer for k, buffer in zip(keys, buffers, strict=True) if k in model
        )

    @rule(space=SPACE, key=KEY, ends=st.tuples(SHARE, SHARE), submit=st.booleans())
    def get_range(self, space, key, ends, submit):
        block = self.models[space].get(key, b"?")
        first, last = sorted(int(share * len(block)) for share in ends)
        buffer = bytearray(last + 1 - first)
        statuses = self.call(space, submit, "get_ranges", [key], [buffer], [first])
        assert statuses == self.expected(space, [key])
        assert statuses == [MISS] or buffer == block[first : last + 1]

    @rule(space=SPACE, key=KEY)
    def view(self, space, key):
        (view,) = self.stores[space].view([key])
        assert [view.status] == self.expected(space, [key])
        if view:
            self.views = [(view, self.models[space][key])]

    @rule(space=SPACE, keys=KEYS)
    def advise(self, space, keys):
        store, expected = self.stores[space], self.expected(space, keys)
        assert store.lookup(keys) == [*expected, MISS].index(MISS)
        assert store.touch(keys) == store.prefetch(keys) == expected.count(OK)

    @rule(space=SPACE, key=KEY, submit=st.booleans())
    def remove(self, space, key, submit):
        assert self.call(space, submit, "remove", [key]) == self.expected(space, [key])
        self.models[space].pop(key, None)

    @rule(space=SPACE)
    def clear(self, space):
        self.stores[space].clear()
        self.models[space].clear()

    @rule(space=SPACE)
    def flush(self, space):
        self.stores[space].flush()

    @invariant()
    def the_store_holds_the_models_keys(self):
        for store, model in zip(self.stores, self.models, strict=True):
            assert store.contains(ALL_KEYS) == [key in model for key in ALL_KEYS]

    @invariant()
    def a_view_never_changes(self):
        assert all(bytes(view.data) == block for view, block in self.views)


@pytest.mark.parametrize("memory_tiers", [[], [memory_tier(1.5)]], ids=["disk", "both"])
def test_a_store_behaves_like_a_dict(memory_tiers):
    run_state_machine_as_test(
        lambda: StoreMachine(lambda folder: config(*memory_tiers, disk_tier(folder))),
        settings=settings(max_examples=40, stateful_step_count=40),
    )
