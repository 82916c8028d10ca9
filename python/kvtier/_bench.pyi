from collections.abc import Callable, Sequence

from kvtier import Store

def run(arguments: Sequence[str], open_store: Callable[[str], Store]) -> int:
    """Run the `kvtier` command. `bench --api python` passes `open_store` its configs as JSON."""
