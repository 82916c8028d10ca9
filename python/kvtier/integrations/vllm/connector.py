"""The class that vLLM loads. It hands each call to the planner or to the mover."""

import functools
import logging
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any

import torch
from vllm.distributed import get_pp_group, get_tp_group
from vllm.distributed.kv_transfer.kv_connector.v1.base import (
    KVConnectorBase_V1,
    KVConnectorRole,
    SupportsHMA,
)

import kvtier
from kvtier._config import read_config
from kvtier.integrations.vllm import support
from kvtier.integrations.vllm.messages import Greeting, Report, Step
from kvtier.integrations.vllm.mover import Mover
from kvtier.integrations.vllm.planner import Planner

if TYPE_CHECKING:
    from vllm.config import VllmConfig
    from vllm.v1.core.kv_cache_manager import KVCacheBlocks, KVCacheManager
    from vllm.v1.core.sched.output import SchedulerOutput
    from vllm.v1.kv_cache_interface import KVCacheConfig
    from vllm.v1.outputs import KVConnectorOutput
    from vllm.v1.request import Request

_log = logging.getLogger("kvtier")
_OPTIONS = ("config", "weights_id")


class KVTierConnector(KVConnectorBase_V1, SupportsHMA):
    """Keeps vLLM's pages in a kvtier store. docs/vllm.md has the flag and the options.

    It claims `SupportsHMA` so that vLLM starts any model as it would with no connector. One whose
    cache has several groups then runs uncached.
    """

    def __init__(
        self, vllm_config: "VllmConfig", role: KVConnectorRole, kv_cache_config: "KVCacheConfig"
    ) -> None:
        super().__init__(vllm_config, role, kv_cache_config)
        options = vllm_config.kv_transfer_config.kv_connector_extra_config
        if unknown := sorted(set(options) - set(_OPTIONS)):
            raise kvtier.ConfigError(
                f"kv_connector_extra_config: unknown option {unknown[0]!r}; the options are"
                f" {' and '.join(_OPTIONS)}"
            )
        config = options.get("config")
        read_config(config)
        self._greeting: Greeting | None = None
        self._half: Planner | Mover
        if role == KVConnectorRole.SCHEDULER:
            support.report_settings(vllm_config)
            self._half = self._planner = Planner(vllm_config, config, options.get("weights_id"))
        else:
            self._half = self._mover = Mover(vllm_config, kv_cache_config, config)

    @property
    def requires_kv_delivery(self) -> bool:
        return False

    def shutdown(self) -> None:
        self._half.close()

    # In the scheduler.

    def bind_kv_cache_manager(self, kv_cache_manager: "KVCacheManager") -> None:
        super().bind_kv_cache_manager(kv_cache_manager)
        self._planner.bind(kv_cache_manager)
        # A reset precedes sleep, which older releases begin with no word to a worker's saves.
        told_of_sleep = hasattr(KVConnectorBase_V1, "unregister_kv_caches")
        if told_of_sleep or not self._vllm_config.model_config.enable_sleep_mode:
            kv_cache_manager.reset_prefix_cache = functools.partial(
                self._planner.overlook_saves, kv_cache_manager.reset_prefix_cache
            )

    def set_xfer_handshake_metadata_pp_aware(
        self, metadata: Mapping[tuple[int, int], Greeting]
    ) -> None:
        self._planner.connect([metadata[rank] for rank in sorted(metadata)])

    def on_new_request(self, request: "Request") -> None:
        self._planner.note(request)

    def may_load_async(self, request: "Request") -> bool:
        return support.may_load(request)

    def get_num_new_matched_tokens(
        self, request: "Request", num_computed_tokens: int
    ) -> tuple[int | None, bool]:
        tokens = self._planner.match(request, num_computed_tokens)
        return tokens, bool(tokens)

    def update_state_after_alloc(
        self, request: "Request", blocks: "KVCacheBlocks", num_external_tokens: int
    ) -> None:
        self._planner.admit(request, num_external_tokens)

    def build_connector_meta(self, scheduler_output: "SchedulerOutput") -> Step:
        return self._planner.plan(scheduler_output.num_scheduled_tokens)

    def update_connector_output(self, connector_output: "KVConnectorOutput") -> None:
        if report := connector_output.kv_connector_worker_meta:
            self._planner.hear(report)

    def request_finished(self, request: "Request", block_ids: object) -> tuple[bool, None]:
        self._planner.finish(request)
        return False, None

    request_finished_all_groups = request_finished

    def has_pending_push_work(self) -> bool:
        return self._planner.busy

    def has_pending_block_frees(self) -> bool:
        return self._planner.about_to_free

    def take_events(self) -> Iterable[Any]:
        return self._planner.take_events()

    def reset_cache(self) -> bool:
        self._planner.reset()
        _log.warning("kvtier: vLLM reset its caches, so it shares no blocks until it restarts")
        return True

    # In each worker.

    def register_kv_caches(self, kv_caches: Mapping[str, torch.Tensor]) -> None:
        self._mover.register(kv_caches)

    def unregister_kv_caches(self) -> None:
        self._mover.await_saves()

    def get_handshake_metadata(self) -> Greeting:
        # vLLM asks again on waking. A second look would take updated weights for the first ones.
        self._greeting = self._greeting or self._mover.greet(
            get_pp_group().rank_in_group, get_tp_group().rank_in_group
        )
        return self._greeting

    def start_load_kv(self, forward_context: object, **kwargs: object) -> None:
        self._mover.start_loads(self._get_connector_metadata())

    def wait_for_layer_load(self, layer_name: str) -> None:
        """Nothing to do: a request runs only once its pages are whole."""

    def save_kv_layer(self, *args: object, **kwargs: object) -> None:
        """Nothing to do: pages are saved whole."""

    def wait_for_save(self) -> None:
        self._mover.start_saves(self._get_connector_metadata())

    def get_finished(self, finished_req_ids: set[str]) -> tuple[None, set[str]]:
        return None, self._mover.take_loaded()

    def get_block_ids_with_load_errors(self) -> set[int]:
        return self._mover.take_bad_pages()

    def build_connector_worker_meta(self) -> Report | None:
        return self._mover.take_report()
