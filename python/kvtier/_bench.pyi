from collections.abc import Callable, Sequence

from kvtier import Store

# Runs the `kvtier` command. `bench --api python` passes `open_store` its configs as JSON.
def run(arguments: Sequence[str], open_store: Callable[[str], Store]) -> int: ...
