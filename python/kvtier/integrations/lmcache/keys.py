"""Reads LMCache's keys: `model@rank@group@hash`, and `@salt` if there is one."""

from collections import OrderedDict
from collections.abc import Sequence

from kvtier.integrations import UnsupportedError

_FEWEST_HASH_DIGITS = 32
_LAYOUT_MARK = "##lmcache-"  # LMCache adds this to a model's name, and then a layout's.


def model_of(names: Sequence[str]) -> tuple[str, str]:
    """Returns a batch's model as its engine registered it, and as the engine's user named it."""
    first = names[0].split("@")
    if len(first) not in (4, 5):
        raise UnsupportedError(f"this LMCache has keys of an unknown form, such as {names[0]!r}")
    if len(first[3]) < _FEWEST_HASH_DIGITS:
        raise UnsupportedError("LMCache's hashes are too short; use --hash-algorithm blake3")
    # Whatever sorts between two strings has the prefix that they share.
    if not (min(names).startswith(first[0] + "@") and max(names).startswith(first[0] + "@")):
        raise UnsupportedError("LMCache has mixed models in one batch")
    return first[0], first[0].partition(_LAYOUT_MARK)[0]


def own_keys(names: Sequence[str], model: str, layout: str) -> list[bytes]:
    """Puts the layout in place of the model's name, so that copies of a model share."""
    start = len(model)
    return [(layout + name[start:]).encode(errors="surrogatepass") for name in names]


class Lineage:
    """Learns which chunk follows which, so that the store evicts a prompt's tail before its head.

    LMCache looks a prompt up whole and in order, and then stores it in parts that name no parent.
    A wrong guess costs some hits, and never a wrong byte. Not thread-safe.
    """

    def __init__(self, limit: int = 1 << 16) -> None:
        self._parents: OrderedDict[bytes, bytes | None] = OrderedDict()
        self._limit = limit

    def learn(self, keys: Sequence[bytes]) -> None:
        self._parents.update(zip(keys, _predecessors(keys), strict=True))
        while len(self._parents) > self._limit:
            self._parents.popitem(last=False)

    def chains(self, keys: Sequence[bytes]) -> list[tuple[bytes | None, list[int]]]:
        """Splits a batch into chains, each given as its parent and the indexes of its keys."""
        chains: list[tuple[bytes | None, list[int]]] = []
        ending_in: dict[bytes | None, list[int]] = {}
        for index, (key, before) in enumerate(zip(keys, _predecessors(keys), strict=True)):
            parent = self._parents.get(key, before)
            chain = ending_in.pop(parent, [])
            if not chain:
                chains.append((parent, chain))
            chain.append(index)
            ending_in[key] = chain
        return chains


def _predecessors(keys: Sequence[bytes]) -> list[bytes | None]:
    """For each key, the one before it that has the same rank, group and salt."""
    last: dict[tuple[bytes, ...], bytes] = {}
    found = []
    for key in keys:
        fields = key.split(b"@")
        row = (*fields[:3], *fields[4:])
        found.append(last.get(row))
        last[row] = key
    return found
