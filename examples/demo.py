"""Stores a long prompt's KV cache on disk, then restores it in a new process.

The first process answers a question with no cache, and then stores the prompt. The second starts
with nothing in memory and answers it again from the disk. Exits with 1 unless the whole prompt came
from the disk and the same tokens came out.
"""

import argparse
import dataclasses
import multiprocessing
import random
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from typing import Any

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer
from transformers.generation.streamers import BaseStreamer
from transformers.utils.logging import disable_progress_bar

from kvtier.integrations.transformers import PrefixCache

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
BLOCK_TOKENS = 64
NEW_TOKENS = 24


@dataclasses.dataclass
class Answer:
    prompt_tokens: int
    tokens: list[int]
    text: str
    first_token_s: float
    disk_blocks: int = 0
    disk_bytes: int = 0


class Stopwatch(BaseStreamer):
    """Notes when generate() hands over tokens: first the prompt, then each new one."""

    def __init__(self) -> None:
        self.started = time.perf_counter()
        self.laps_s: list[float] = []

    def put(self, value: torch.Tensor) -> None:
        self.laps_s.append(time.perf_counter() - self.started)

    def end(self) -> None:
        pass


class Assistant:
    """The model and the prompt, the same in both processes."""

    def __init__(self, days: int) -> None:
        disable_progress_bar()  # type: ignore[no-untyped-call]
        self.tokenizer: Any = AutoTokenizer.from_pretrained(MODEL)
        # In 16 bits, merely splitting a prefill in two rounds enough to change a close choice.
        self.model: Any = AutoModelForCausalLM.from_pretrained(MODEL, dtype=torch.float32)
        chat: Any = self.tokenizer.apply_chat_template(
            [{"role": "user", "content": harbour_log(days)}],
            add_generation_prompt=True,
            return_tensors="pt",
        )
        self.prompt: torch.Tensor = chat["input_ids"]
        # Another text, so that warming up reads none of the prompt's blocks.
        self.warm_up_prompt = self.prompt.flip(1)[:, : 2 * BLOCK_TOKENS + 1]

    def answer(self, generate: Callable[..., torch.Tensor]) -> Answer:
        stopwatch = Stopwatch()
        output = generate(
            self.prompt, max_new_tokens=NEW_TOKENS, do_sample=False, streamer=stopwatch
        )
        length = self.prompt.shape[1]
        tokens = output[0, length:].tolist()
        text = self.tokenizer.decode(tokens, skip_special_tokens=True)
        return Answer(length, tokens, text, first_token_s=stopwatch.laps_s[1])

    def warm_up(self) -> None:
        self.model.generate(self.warm_up_prompt, max_new_tokens=2, do_sample=False)

    def open_cache(self, folder: str) -> PrefixCache:
        memory = {"name": "dram", "type": "memory", "enabled": True, "capacity_gb": 0.5}
        disk = {"name": "disk", "type": "nvme", "enabled": True, "capacity_gb": 0.5}
        disk |= {"path": folder, "min_free_gb": 0}
        config = {"storage": {"tiers": [memory, disk], "fallback_local": {"enabled": False}}}
        return PrefixCache(self.model, config, block_tokens=BLOCK_TOKENS)


def harbour_log(days: int) -> str:
    pick = random.Random(0).choice
    ships = "Albatross", "Bramble", "Curlew", "Dunlin", "Eider", "Fulmar", "Gannet"
    cargoes = "timber", "salt", "wool", "barley", "slate", "apples", "rope"
    skies = "clear", "foggy", "stormy", "overcast", "windy"
    entries = [
        f"Day {day}: the morning was {pick(skies)}. The {pick(ships)} arrived with "
        f"{pick(range(10, 100))} crates of {pick(cargoes)}, and the {pick(ships)} left."
        for day in range(1, days + 1)
    ]
    return "\n".join(["Here is a harbour's log.", *entries, "What is this log about?"])


def answer_and_store(days: int, folder: str) -> Answer:
    assistant = Assistant(days)
    assistant.warm_up()
    answer = assistant.answer(assistant.model.generate)
    with assistant.open_cache(folder) as prefixes:
        prefixes.generate(assistant.prompt, max_new_tokens=1)
    return answer


def answer_from_disk(days: int, folder: str) -> Answer:
    assistant = Assistant(days)
    with assistant.open_cache(folder) as prefixes:
        assistant.warm_up()
        answer = assistant.answer(prefixes.generate)
        _, disk = prefixes.store.stats()["tiers"]
    return dataclasses.replace(answer, disk_blocks=disk["hits"], disk_bytes=disk["read_bytes"])


def in_new_process(step: Callable[[int, str], Answer], days: int, folder: str) -> Answer:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(step, days, folder).result()


def find_fault(plain: Answer, cached: Answer) -> str | None:
    blocks = plain.prompt_tokens // BLOCK_TOKENS
    if cached.disk_blocks < max(blocks, 1):
        return f"{cached.disk_blocks} of the prompt's {blocks} blocks came from the disk"
    if cached.tokens != plain.tokens:
        return f"the tokens differ: {plain.tokens} without the cache, {cached.tokens} with it"
    return None


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--days",
        type=int,
        default=100,
        help="entries in the prompt, 2 to 200, of about 33 tokens each (default: %(default)s)",
    )
    days = parser.parse_args().days
    if not 2 <= days <= 200:
        parser.error(f"--days must be from 2 to 200, not {days}")

    with tempfile.TemporaryDirectory(prefix="kvtier-demo-") as folder:
        print(f"Process 1: running {MODEL} with no cache, then storing the prompt", flush=True)
        plain = in_new_process(answer_and_store, days, folder)
        print(f"  {plain.prompt_tokens} prompt tokens -> {plain.text!r}")
        print(f"Process 2: restoring it from {folder}", flush=True)
        cached = in_new_process(answer_from_disk, days, folder)
        print(f"  {cached.prompt_tokens} prompt tokens -> {cached.text!r}")

    if fault := find_fault(plain, cached):
        sys.exit(f"FAILED: {fault}")
    print(f"\nRead from disk: {cached.disk_blocks} blocks, {cached.disk_bytes / 2**20:.0f} MiB")
    print(f"The same {len(plain.tokens)} tokens came out.")
    print("Time to first token")
    print(f"  without the cache {plain.first_token_s:8.3f} s")
    print(f"  with the cache    {cached.first_token_s:8.3f} s, restore included")
    print(f"  speed-up          {plain.first_token_s / cached.first_token_s:8.1f} x")


if __name__ == "__main__":
    main()
