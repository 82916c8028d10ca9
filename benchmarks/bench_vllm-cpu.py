"""Measures the vLLM connector beside the bare API, and the time to first token on a real engine.

docs/vllm.md has the method.
"""

import gc
import itertools
import os
import statistics
import sys
import tempfile
import time
from pathlib import Path

sys.path.append(str(Path(__file__).parents[1] / "tests" / "engines" / "vllm"))
os.environ["VLLM_LOGGING_LEVEL"] = "ERROR"

import conftest  # It sets vLLM's environment, so it comes first.
import harness
import torch
from configs import write_checkpoint
from pools import pool_config, served
from real_engine import await_clients, empty_vllm, start_engine
from rig import Rig, layer
from vllm import SamplingParams

import kvtier
from kvtier.integrations.vllm.pages import Pages

BLOCK_TOKENS = 16
PROMPT_TOKENS = 2049
POLL_S = 0.001  # As an idle vLLM.
SCHEDULER_CALLS = (
    "get_num_new_matched_tokens update_state_after_alloc build_connector_meta"
    " update_connector_output request_finished_all_groups"
)


class Contest(Rig):
    """An engine with one long prompt and no model, and a bare store that moves the same pages."""

    def __init__(self, shape, folder, config, bare, count):
        spec = layer("mla" if shape.mla else "full", shape.kv_heads, shape.head_size, BLOCK_TOKENS)
        tokens = (count + 1) * BLOCK_TOKENS
        super().__init__(
            write_checkpoint(folder / "model"),
            config,
            transfer={"kv_connector_extra_config": {"config": config, "weights_id": "none"}},
            layers=[spec] * shape.layers,
            block_size=BLOCK_TOKENS,
            pages=count + 2,
            max_model_len=tokens,
            max_num_batched_tokens=tokens,
        )
        self.prompt = [1] * (count * BLOCK_TOKENS + 1)
        self.bare, self.keys = bare, [b"%050d" % index for index in range(count)]
        self.store = self.connector._planner._connection.store
        tensors = self.ranks[0].tensors
        self.cells = [tensor.view(torch.int64) for tensor in tensors.values()]
        self.pages = Pages(tensors, dict.fromkeys(tensors, getattr(spec, "spec", spec)))
        self.table = []
        self.spent = 0.0  # In the connector's calls, and waiting for what they began.
        connector, worker = self.connector, self.ranks[0].connector
        connector.get_num_new_matched_tokens = until(
            connector.get_num_new_matched_tokens, lambda answer: answer[0] is not None
        )
        worker.get_transfer_results = until(worker.get_transfer_results, self.no_job_is_left)
        for name in SCHEDULER_CALLS.split():
            setattr(connector, name, self.counted(getattr(connector, name)))
        self.ranks[0].exchange = self.counted(self.ranks[0].exchange)

    def counted(self, call):
        def run(*arguments):
            start = time.perf_counter()
            result = call(*arguments)
            self.spent += time.perf_counter() - start
            return result

        return run

    def no_job_is_left(self, _):
        worker = self.ranks[0].connector
        step = worker._get_connector_metadata()
        return len(worker._mover._unreported) == len(step.loads + step.saves)

    def connector_seconds(self):
        self.spent = 0.0
        self.run()
        return self.spent

    def forward(self, step, request):
        self.table = self.table_of(request)
        return [0]

    def table_of(self, request):
        (table,) = self.scheduler.kv_cache_manager.get_block_ids(request.request_id)
        return table[: len(self.keys)]

    def contents(self):
        for index, cells in enumerate(self.cells):
            wanted = torch.arange(len(self.keys)).view(-1, 1, 1, 1) * 1000 + index + 1
            yield cells, wanted.expand(-1, *cells.shape[1:])

    def fill(self):
        for cells, wanted in self.contents():
            cells[self.table] = wanted

    def checked(self, get):
        for cells in self.cells:
            cells.zero_()
        seconds = get()
        assert all(torch.equal(cells[self.table], wanted) for cells, wanted in self.contents())
        return seconds

    def connector_put(self):
        self.store.clear()
        assert self.scheduler.reset_prefix_cache()
        request = self.add(self.prompt, max_tokens=2)
        self.run(until=lambda: request.num_output_tokens)
        self.fill()
        return self.connector_seconds()

    def connector_get(self):
        assert self.scheduler.reset_prefix_cache()
        self.add(self.prompt)
        return self.checked(self.connector_seconds)

    def bare_put(self):
        self.bare.clear()
        self.fill()
        addresses = self.pages.addresses(self.table)
        return timed(lambda: require(self.bare.put(self.keys, addresses)))

    def bare_get(self):
        addresses = self.pages.addresses(self.table)

        def get():
            require(self.bare.get(self.keys[: self.bare.lookup(self.keys)], addresses))

        return self.checked(lambda: timed(get))


def until(call, done):
    """Makes a call that vLLM would repeat with each step repeat itself."""

    def repeat(*arguments):
        while not done(result := call(*arguments)):
            time.sleep(POLL_S)
        return result

    return repeat


def require(statuses):
    assert all(statuses)


def timed(call):
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


def race_bare_api(shape, folder, arguments):
    block_bytes = shape.token_bytes * BLOCK_TOKENS
    count = (arguments.working_set_mib << 20) // block_bytes
    memory_mib = 5 * arguments.working_set_mib
    config = pool_config(folder, memory_mib=memory_mib, disk_mib=0, socket=str(folder / "socket"))
    with served(config, folder), kvtier.open(config, "bare") as bare:
        rig = Contest(shape, folder, config, bare, count)
        try:
            for name, runs in (
                ("put", {"connector": rig.connector_put, "bare": rig.bare_put}),
                ("get", {"connector": rig.connector_get, "bare": rig.bare_get}),
            ):
                for warm_up in runs.values():
                    warm_up()
                harness.race(f"{shape.name} {name}", count * block_bytes, arguments.rounds, runs)
        finally:
            rig.close()


def first_token(folder, rounds):
    config = pool_config(folder / "pool", memory_mib=512, disk_mib=1024, attach_only=True)
    size = {"max_model_len": PROMPT_TOKENS + 1, "max_num_batched_tokens": PROMPT_TOKENS + 1}
    llm = start_engine(config, threads=os.cpu_count(), dtype="bfloat16", **size)
    seconds = {"recompute": [], "DRAM hit": [], "disk hit": []}
    firsts = itertools.count(1000)

    def ask(name, prompt):
        empty_vllm(llm)
        start = time.perf_counter()
        (output,) = llm.generate(prompt, SamplingParams(max_tokens=1), use_tqdm=False)
        seconds[name].append(time.perf_counter() - start)
        assert output.num_cached_tokens == (0 if name == "recompute" else PROMPT_TOKENS - 1)

    prompts = [list(itertools.islice(firsts, PROMPT_TOKENS)) for _ in range(rounds)]
    with served(config, folder), kvtier.open(config) as store:
        await_clients(llm, config, others=1)
        for prompt in prompts:
            ask("recompute", prompt)
            empty_vllm(llm)
            store.flush()  # Or the hit would share the cores with the write-behind.
            ask("DRAM hit", prompt)
        assert store.stats()["tiers"][1]["hits"] == 0
    harness.drop_cache(folder / "pool")
    with served(config, folder), kvtier.open(config) as store:
        await_clients(llm, config, others=1)
        for prompt in prompts:
            ask("disk hit", prompt)
        assert store.stats()["tiers"][1]["hits"] == rounds * (PROMPT_TOKENS // 32)
    llm.llm_engine.engine_core.shutdown()
    cells = (f"{name} {statistics.median(each) * 1000:.0f} ms" for name, each in seconds.items())
    print(f"First token after {PROMPT_TOKENS} tokens:", "; ".join(cells))


def main():
    arguments = harness.parse_arguments(__doc__)
    try:
        for shape in harness.SHAPES:
            with tempfile.TemporaryDirectory(dir=arguments.path) as folder:
                race_bare_api(shape, Path(folder), arguments)
            gc.collect()  # Or the next connector would watch this one's model too.
        with tempfile.TemporaryDirectory(dir=arguments.path) as folder:
            first_token(Path(folder), arguments.rounds)
    finally:
        conftest.pytest_unconfigure()


if __name__ == "__main__":
    main()
