"""vLLM's real scheduler, cache planning, page tensors and connector factory, with no kernels.

In place of a model, each step writes into a token's slot a number that depends on all the tokens
up to it, and checks every earlier slot that attention would read. The pages are on a GPU if
torch sees one.
"""

import collections
import itertools
import time
import types
import zlib
from unittest import mock

import torch
from configs import engine_config
from pools import transfer_config
from vllm import SamplingParams
from vllm.config import KVTransferConfig
from vllm.distributed.kv_transfer.kv_connector.factory import KVConnectorFactory
from vllm.distributed.kv_transfer.kv_connector.utils import KVOutputAggregator
from vllm.distributed.kv_transfer.kv_connector.v1 import KVConnectorRole
from vllm.model_executor.model_loader.reload import record_metadata_for_reloading
from vllm.model_executor.models.utils import AutoWeightsLoader
from vllm.model_executor.parameter import BasevLLMParameter
from vllm.utils.hashing import sha256
from vllm.v1 import kv_cache_interface as specs
from vllm.v1.core import kv_cache_utils
from vllm.v1.core import single_type_kv_cache_manager as managers
from vllm.v1.kv_cache_layout import KVCacheLayout
from vllm.v1.outputs import KVConnectorOutput, ModelRunnerOutput
from vllm.v1.request import Request
from vllm.v1.structured_output import StructuredOutputManager
from vllm.v1.worker.utils import allocate_kv_cache

BLOCK = 32
PATIENCE_S = 60
_SPECS_NAME_THEIR_MANAGER = hasattr(specs, "FullAttentionSpec")  # Until 0.32, at least.
DEVICE = torch.device("cuda", 0) if torch.cuda.is_available() else torch.device("cpu")
_SLOW_CYCLES = 20_000_000  # About 10 ms of a GPU.
if DEVICE.type == "cuda":
    torch.cuda.set_stream(torch.cuda.Stream())  # As in vLLM, it is not the default one.


def layer(kind="full", heads=2, head_size=8, block=BLOCK):
    """What an attention layer of that kind asks of the cache."""
    shape = {"block_size": block, "num_kv_heads": heads, "head_size": head_size}
    shape["dtype"] = torch.bfloat16
    latent = shape | {"num_kv_heads": 1, "max_tp_shards": 1}
    if _SPECS_NAME_THEIR_MANAGER:
        if kind == "window":
            return specs.SlidingWindowSpec(**shape, sliding_window=2 * block)
        return (
            specs.MLAAttentionSpec(**latent) if kind == "mla" else specs.FullAttentionSpec(**shape)
        )
    spec = specs.MLAAttentionSpec(**latent) if kind == "mla" else specs.AttentionSpec(**shape)
    if kind == "window":
        return managers.SlidingWindowManager.layer_config(spec, sliding_window=2 * block)
    return managers.FullAttentionManager.layer_config(spec)


def _plan_cache(config, layers_by_rank):
    memory = [1 << 40] * len(layers_by_rank)
    if _SPECS_NAME_THEIR_MANAGER:
        ranks = kv_cache_utils.get_kv_cache_configs(config, layers_by_rank, memory)
        return kv_cache_utils.generate_scheduler_kv_cache_config(ranks), ranks
    from vllm.v1.core import kv_cache_planning as planning

    groups = planning.get_global_kv_cache_groups(config, layers_by_rank)
    return planning.plan_kv_cache(config, layers_by_rank, memory, groups)


class Model(torch.nn.Sequential):
    """As many weights as a real model has, for the connector to watch."""

    def __init__(self, layers):
        super().__init__(*(torch.nn.Module() for _ in range(6 * layers)))
        for module in self:
            weight = torch.ones(8, 8, device=DEVICE)
            module.weight = BasevLLMParameter.__new__(BasevLLMParameter, weight)

    def load_weights(self, weights):
        return AutoWeightsLoader(self).load_weights(weights)


class Rank:
    def __init__(self, config, cache, pp_rank, tp_rank, kernel_block):
        self.place = pp_rank, tp_rank
        layout = KVCacheLayout[config.cache_config.kv_cache_layout]
        kernel_blocks = kernel_block and [kernel_block]
        self.tensors = allocate_kv_cache(cache, DEVICE, layout, kernel_blocks)
        self.connector = KVConnectorFactory.create_connector(config, KVConnectorRole.WORKER, cache)
        self.connector.register_kv_caches(self.tensors)

    def greet(self):
        groups = {
            f"get_{name}_group": lambda rank=rank: types.SimpleNamespace(rank_in_group=rank)
            for name, rank in zip(("pp", "tp"), self.place, strict=True)
        }
        with mock.patch.multiple("kvtier.integrations.vllm.connector", **groups):
            return self.connector.get_handshake_metadata()

    def exchange(self, step):
        """The calls that a model runner makes after its forward pass."""
        connector = self.connector
        connector.bind_connector_metadata(step.kv_connector_metadata)
        connector.start_load_kv(None)
        connector.wait_for_save()
        results = connector.get_transfer_results(step.finished_req_ids)
        output = KVConnectorOutput(
            finished_recving=results.finished_recving,
            invalid_block_ids=connector.get_block_ids_with_load_errors(),
            kv_connector_worker_meta=connector.build_connector_worker_meta(),
        )
        connector.clear_connector_metadata()
        return output


class Rig:
    """An engine. `computed` counts the tokens that it has run for each request."""

    def __init__(
        self,
        checkpoint,
        store_config,
        *,
        layers=None,
        layout="LBHNC",
        kernel_block=None,
        pages=64,
        overlap=False,
        transfer=None,
        model=None,
        **arguments,
    ):
        transfer = transfer_config(store_config) | (transfer or {})
        arguments.setdefault("max_model_len", min(pages - 1, 12) * BLOCK)
        self.config = config = engine_config(
            checkpoint,
            kv_transfer_config=KVTransferConfig(**transfer),
            num_gpu_blocks_override=pages,
            **arguments,
        )
        config.scheduler_config.async_scheduling = overlap  # As on a GPU: two steps at a time.
        config.cache_config.kv_cache_layout = layout
        config.cache_config.num_gpu_blocks = pages
        self.block = config.cache_config.block_size
        layers = list(enumerate(layers or [layer()] * 4))
        self.model = model or Model(len(layers))
        record_metadata_for_reloading(self.model)

        tp = config.parallel_config.tensor_parallel_size
        pp = config.parallel_config.pipeline_parallel_size
        places = list(itertools.product(range(pp), range(tp)))
        cache, caches = _plan_cache(
            config,
            [{f"layers.{i}.attn": each for i, each in layers[stage::pp]} for stage, _ in places],
        )
        self._replicated = cache.kv_tp_replicas == tp
        self._models_pages = len(cache.kv_cache_groups) == 1
        self.ranks = [
            Rank(config, own, *place, kernel_block)
            for own, place in zip(caches, places, strict=True)
        ]
        self.scheduler = config.scheduler_config.get_scheduler_cls()(
            config, cache, StructuredOutputManager(config), self.block
        )
        self.connector = self.scheduler.get_kv_connector()
        self.shake_hands()
        kv_cache_utils.init_none_hash(sha256)
        self.hasher = kv_cache_utils.get_request_block_hasher(self.block, sha256)
        self._aggregator = KVOutputAggregator(len(self.ranks))
        self._in_flight = collections.deque()
        self._depth = 2 if overlap else 1
        self._names = map(str, itertools.count())
        self.computed = collections.Counter()

    def shake_hands(self):
        """vLLM does this at start-up, and again when it wakes from sleep."""
        greetings = {rank.place: rank.greet() for rank in self.ranks}
        self.connector.set_xfer_handshake_metadata_pp_aware(greetings)

    def close(self):
        self.scheduler.shutdown()
        for rank in self.ranks:
            rank.connector.shutdown()

    @property
    def held_pages(self):
        pool = self.scheduler.kv_cache_manager.block_pool
        return pool.num_gpu_blocks - 1 - pool.get_num_free_blocks()

    def add(self, prompt, max_tokens=1, sampling=None, **fields):
        request = Request(
            next(self._names),
            list(prompt),
            SamplingParams(max_tokens=max_tokens, ignore_eos=True, **sampling or {}),
            None,
            block_hasher=self.hasher,
            **fields,
        )
        self.scheduler.add_request(request)
        return request

    def ask(self, prompt, **options):
        """Runs a request until the engine is idle, and returns how many tokens it was spared."""
        request = self.add(prompt, **options)
        self.run()
        assert request.num_output_tokens == request.max_tokens
        return request.num_tokens - 1 - self.computed[request.request_id]

    def run(self, until=None):
        deadline = time.monotonic() + PATIENCE_S
        while not (until() if until else not self.scheduler.has_requests() and not self._in_flight):
            assert time.monotonic() < deadline, "the engine hangs"
            if not self.step():
                time.sleep(0.001)  # As vLLM does.

    def step(self):
        """Returns whether any token ran."""
        step = self.scheduler.schedule()
        names = list(step.num_scheduled_tokens)
        sampled = [self.forward(step, self.scheduler.requests[name]) for name in names]
        outputs = []
        for rank in self.ranks:
            fields = {"req_ids": names, "sampled_token_ids": sampled}
            if "req_id_to_index" in ModelRunnerOutput.__dataclass_fields__:
                fields["req_id_to_index"] = {name: i for i, name in enumerate(names)}
            outputs.append(ModelRunnerOutput(**fields, kv_connector_output=rank.exchange(step)))
        self._in_flight.append((step, self._aggregator.aggregate(outputs)))
        while len(self._in_flight) >= (self._depth if names else 1):
            self.scheduler.update_from_output(*self._in_flight.popleft())
        return bool(names)

    def forward(self, step, request):
        """Runs a request's tokens. The model's next token is always its position."""
        name = request.request_id
        end = request.num_computed_tokens
        start = end - step.num_scheduled_tokens[name]
        drafts = step.scheduled_spec_decode_tokens.get(name, [])
        known = end - len(drafts)
        tokens = [*request.all_token_ids, *range(request.num_tokens, known)][:known] + drafts
        self.computed[name] += end - start
        if self._models_pages:
            self._attend(request, tokens, start)
        if known < request.num_tokens:
            return []
        right = itertools.takewhile(lambda pair: pair[0] == pair[1], enumerate(drafts, known))
        return list(range(known, known + 1 + len(list(right))))

    def _attend(self, request, tokens, start):
        sums = itertools.accumulate(tokens, lambda crc, t: zlib.crc32(b"%d" % t, crc), initial=0)
        values = torch.tensor(list(sums)[1:])[:, None, None]
        positions = torch.arange(len(tokens))
        (table,) = self.scheduler.kv_cache_manager.get_block_ids(request.request_id)
        slots = torch.tensor(table)[positions // self.block] * self.block + positions % self.block
        slots, writes = slots.to(DEVICE), []
        for rank in self.ranks:
            for name, tensor in rank.tensors.items():
                cells = tensor.view(torch.int16)
                _, heads, size, items = cells.shape
                owner = f"{name} {0 if self._replicated else rank.place[1]}"
                own = torch.arange(heads * items).view(heads, items) + zlib.crc32(owner.encode())
                wanted = (values + own).to(DEVICE, torch.int16)
                pages, rows = slots // size, slots % size
                found = cells[pages[:start], :, rows[:start]]
                assert torch.equal(found, wanted[:start]), "a wrong block"
                writes.append((cells, pages[start:], rows[start:], wanted[start:]))
        if DEVICE.type == "cuda" and len(tokens) // self.block > start // self.block:
            torch.cuda._sleep(
                _SLOW_CYCLES
            )  # A save that does not wait for the stream is too early.
        for cells, pages, rows, wanted in writes:
            cells[pages, :, rows] = wanted
