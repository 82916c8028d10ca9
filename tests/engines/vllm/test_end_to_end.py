"""One engine fills a store and exits. A second, in vLLM's usual processes, serves every test."""

import json
import subprocess
import sys

import pytest
import real_engine
from pools import blocks_file, pool_config, served
from real_engine import GREEDY, PROMPTS, answers, await_clients, empty_vllm, start_engine

import kvtier


class Site:
    def __init__(self, folder):
        self.folder = folder
        self.config = pool_config(folder / "pool", call_s=10, attach_only=True)
        first = [sys.executable, real_engine.__file__, folder, json.dumps(self.config)]
        subprocess.run(first, check=True, timeout=600)
        self.uncached = json.loads((folder / "uncached.json").read_text())
        self.llm = start_engine(self.config)

    def stats(self):
        with kvtier.open(self.config) as store:
            return store.stats()

    def check(self, outputs):
        for (text, score), (wanted, near) in zip(answers(outputs), self.uncached, strict=True):
            assert (text, score) == (wanted, pytest.approx(near, abs=1e-3))

    def ask(self):
        """Checks the answers, and returns whether every whole block of every prompt was a hit."""
        empty_vllm(self.llm)
        outputs = self.llm.generate(PROMPTS, GREEDY, use_tqdm=False)
        self.check(outputs)
        whole = [(len(each.prompt_token_ids) - 1) // 32 * 32 for each in outputs]
        return [each.num_cached_tokens for each in outputs] == whole


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    made = Site(tmp_path_factory.mktemp("site"))
    yield made
    made.llm.llm_engine.engine_core.shutdown()


@pytest.fixture
def server(site):
    with served(site.config, site.folder) as process:
        await_clients(site.llm, site.config)
        yield process


def test_a_restarted_engine_hits_and_answers_the_same(site, server):
    for (text, _), word in zip(site.uncached, ("walrus", "tulip", "granite"), strict=True):
        assert word in text
    assert site.ask()
    stats = site.stats()
    assert (stats["hits"], stats["misses"]) == (5 * len(PROMPTS), 0)  # A prompt has five blocks.


def test_damaged_blocks_change_no_answer_and_are_stored_again(site):
    with blocks_file(site.folder / "pool").open("r+b") as file:
        for offset in range(2 << 20, 16 << 20, 5 << 20):
            file.seek(offset)
            file.write(b"\xff" * 65536)
    with served(site.config, site.folder):
        await_clients(site.llm, site.config)
        site.ask()
        damaged = site.stats()["corrupt"]
        assert damaged >= 2
        assert site.ask()
        assert site.stats()["corrupt"] == damaged


def test_killing_the_store_midway_changes_no_answer(site, server):
    empty_vllm(site.llm)
    engine, outputs = site.llm.llm_engine, {}
    for number, prompt in enumerate(PROMPTS):
        engine.add_request(str(number), prompt, GREEDY)
    while engine.has_unfinished_requests():
        outputs.update((each.request_id, each) for each in engine.step())
        if outputs:  # Two requests are running, and the third is waiting.
            server.kill()
    site.check([outputs[name] for name in sorted(outputs)])
    server.wait()
    assert not site.ask()
    with served(site.config, site.folder):
        await_clients(site.llm, site.config)
        assert site.ask()


def test_nothing_is_read_once_the_weights_have_been_reloaded(site, server):
    """The last test, since the engine stays uncached."""
    site.llm.collective_rpc("reload_weights")
    site.ask()
    assert not site.ask()
    assert site.stats()["hits"] == 0
