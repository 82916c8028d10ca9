"""The fields that every engine adapter puts in its namespace."""

import dataclasses


@dataclasses.dataclass(frozen=True, kw_only=True)
class ModelNamespace:
    """Everything but the tokens that decides a block's bytes.

    No field has a default, so an adapter cannot forget one.
    """

    engine: str  # With its version, since a release may change what it keeps in the cache.
    model: str
    settings: str  # A digest of the effective config, the module tree and the active adapters.
    weights: str
    dtype: str  # With whatever else sets the precision, such as autocast.
    quantization: str
    attention: str
    layout: str
    block_tokens: int

    def fields(self) -> dict[str, str]:
        """Returns the mapping to pass to `kvtier.open`."""
        return {name: str(value) for name, value in vars(self).items()}
