"""Real vLLM on the CPU, with a small model. As a program, it answers once and fills a store."""

import json
import os
import sys
import time
from pathlib import Path

import configs  # noqa: F401  # It spares vLLM a process.
from pools import served, transfer_config
from vllm import LLM, SamplingParams

import kvtier

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
GREEDY = SamplingParams(temperature=0, max_tokens=6, ignore_eos=True, logprobs=0)
# Each answer is in its prompt's first block.
PROMPTS = [
    f"The password is {word}. {'It is raining, and the street is quiet. ' * 14}The password is"
    for word in ("walrus", "tulip", "granite")
]


def start_engine(config, threads=1, **options):
    os.environ.update(VLLM_CPU_OMP_THREADS_BIND="nobind", OMP_NUM_THREADS=str(threads))
    defaults = {
        "block_size": 32,
        "dtype": "float32",  # Where rounding, which varies with the batch, cannot sway a token.
        "enforce_eager": True,
        "gpu_memory_utilization": 0.1,
        "kv_cache_memory_bytes": 128 << 20,
        "kv_transfer_config": transfer_config(config),
        "max_model_len": 256,
        "max_num_batched_tokens": 256,
        "max_num_seqs": 2,
    }
    return LLM(MODEL, **defaults | options)


def answers(outputs):
    """Each answer's text, and how likely it was."""
    return [[each.outputs[0].text, each.outputs[0].cumulative_logprob] for each in outputs]


def eventually(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def empty_vllm(llm):
    """Waits for the saves, as a pause does, and then empties vLLM's own cache."""
    llm.sleep(level=0)
    llm.wake_up(["scheduling"])
    assert llm.reset_prefix_cache()


def await_clients(llm, config, others=0):
    """Waits for the scheduler and the worker to attach to a new server."""
    llm.generate("Hello", SamplingParams(max_tokens=1), use_tqdm=False)
    with kvtier.open(config) as store:
        eventually(lambda: store.stats()["clients"] >= 3 + others)
        eventually(lambda: store.stats()["tiers"][-1]["state"] != "recovering")


def main(folder, config):
    os.environ["VLLM_ENABLE_V1_MULTIPROCESSING"] = "0"
    llm = start_engine(config)
    uncached = llm.generate(PROMPTS, GREEDY, use_tqdm=False)  # There is no store yet.
    (folder / "uncached.json").write_text(json.dumps(answers(uncached)))
    scheduler = llm.llm_engine.engine_core.engine_core.scheduler
    with served(config, folder):
        await_clients(llm, config)
        assert llm.reset_prefix_cache()
        llm.generate(PROMPTS, GREEDY, use_tqdm=False)
        while scheduler.has_requests():
            llm.llm_engine.step()
        llm.llm_engine.engine_core.shutdown()


if __name__ == "__main__":
    main(Path(sys.argv[1]), json.loads(sys.argv[2]))
