"""`kvtier plan`."""

import functools
import itertools
import json
import math
from xml.etree import ElementTree

import pytest
from traces import BLOCK, conversations, printed, refusal, report, save

CHAINS = conversations()
ASKED = sum(map(len, CHAINS))
LLAMA = {"num_hidden_layers": 32, "num_attention_heads": 32, "hidden_size": 4096}
GQA = LLAMA | {"num_key_value_heads": 8, "torch_dtype": "bfloat16"}


def plan(trace, *options):
    return report("plan", trace, "--block-size", BLOCK, *options)


def best_hits(chains, capacity):
    """Tries every choice of what to keep."""

    @functools.cache
    def after(done, kept):
        if done == len(chains):
            return 0
        hits = len(list(itertools.takewhile(kept.__contains__, chains[done])))
        at_hand = kept | set(chains[done])
        choices = itertools.combinations(at_hand, min(capacity, len(at_hand)))
        return hits + max(after(done + 1, frozenset(choice)) for choice in choices)

    return after(0, frozenset())


def test_optimal_is_what_trying_everything_finds(tmp_path):
    a, b, c = [1, 2, 3], [1, 4], [5, 6, 7]
    chains = [a, b, c, a, c, [5, 8], b, a, [9], c, b, [5, 8], a]
    sizes = ",".join(str(blocks * BLOCK) for blocks in range(1, 7))
    rows = plan(save(tmp_path, chains), "--dram", sizes)["rows"][:6]
    hits = [round(row["optimal_hit_ratio"] * sum(map(len, chains))) for row in rows]
    assert hits == [best_hits(chains, blocks) for blocks in range(1, 7)]


def test_each_row_is_a_replay_of_all_the_nodes_together(tmp_path):
    trace = save(tmp_path, CHAINS)
    rows = plan(trace, "--nodes", 2, "--dram", "128K,256K", "--disk", "512K,1M")["rows"]
    sizes = [(row["dram_bytes"] >> 10, row["disk_bytes"] >> 10) for row in rows]
    assert sizes == list(itertools.product((128, 256), (0, 512, 1024)))
    assert all(max(r["hit_ratio"], r["lru_hit_ratio"]) <= r["optimal_hit_ratio"] for r in rows)

    replay = "replay", trace, "--block-size", BLOCK, "--dram", "512K", "--disk", "2M"
    ours, row = report(*replay), rows[-1]
    dram, disk = ours["tiers"]
    assert row["lru_hit_ratio"] == report(*replay, "--policy", "lru")["hit_ratio"]
    written = disk["written_bytes"] / 2 * 86400 / (len(CHAINS) - 1)
    expected = {
        "hit_ratio": ours["hit_ratio"],
        "tokens_saved": ours["tokens_saved"],
        "share_from_dram": dram["reads"] / ours["hits"],
        "written_tb_per_day": written / 1e12,
        "drive_writes_per_day": written / 2**20,
    }
    assert {name: row[name] for name in expected} == pytest.approx(expected, rel=0.03)


def test_it_recommends_the_least_that_reaches_the_target(tmp_path):
    trace = save(tmp_path, CHAINS)
    found = plan(trace, "--target", 70)
    possible = 1 - len({block for chain in CHAINS for block in chain}) / ASKED
    assert found["possible_hit_ratio"] == found["rows"][-1]["hit_ratio"] == pytest.approx(possible)
    enough = [row for row in found["rows"] if row["hit_ratio"] >= 0.7 * possible]
    assert found["recommended"] == enough[0] != found["rows"][0]

    short = plan(trace, "--dram", "16K", "--disk", "32K")
    assert short["recommended"] is None
    assert short["advice"].startswith("None of these sizes gets 90%")
    assert plan(save(tmp_path, [[1], [2]]))["advice"].startswith("Buy nothing")


def test_a_trace_that_dwarfs_memory_still_gets_several_sizes_of_it(tmp_path):
    rows = report("plan", save(tmp_path, [list(range(9000))]), "--block-size", "4G")["rows"]
    assert [row["dram_bytes"] >> 30 for row in rows if not row["disk_bytes"]] == [64, 128, 256]
    assert rows[-1]["disk_bytes"] == 64 << 40


def test_the_engines_own_caches_come_first(tmp_path):
    trace = save(tmp_path, [[1, 2, 3], [1, 2, 3, 4], [5, 6], [1, 2, 3, 4]])

    def hits(*options):
        found = plan(trace, "--nodes", 2, "--dram", "1M", "--engine-cache", *options)
        row = found["recommended"] or found["rows"][0]
        assert row["tokens_saved"] == round(13 * row["hit_ratio"]) * 512
        return round(13 * found["engine_hit_ratio"]), round(13 * row["hit_ratio"])

    assert hits("1M") == (7, 0)
    assert hits("1M", "--routing", "round-robin") == (4, 3)
    assert hits(2 * BLOCK) == (4, 3)


def test_the_table_and_both_charts_show_each_row(tmp_path):
    svg = tmp_path / "chart.svg"
    options = save(tmp_path, CHAINS), "--model", "llama-3.1-8b", "--dram", "4G"
    rows = report("plan", *options)["rows"]
    text = printed("plan", *options, "--svg", svg)
    titles = [title.text for title in ElementTree.parse(svg).findall(".//{*}title")]
    assert len(titles) == 3 * len(rows) > 3
    for row in rows:
        assert f"LRU: {row['lru_hit_ratio']:.1%}" in titles
        assert f" {row['optimal_hit_ratio']:.1%} " in text
    assert text.count("4 GiB + ") == len(rows) - 1
    assert "Buy 4 GiB of DRAM and " in text


@pytest.mark.parametrize(
    ("model", "expected"),
    [
        (GQA, 128 << 10),
        (LLAMA | {"num_key_value_heads": None, "dtype": "float32"}, 1024 << 10),
        (GQA | {"head_dim": 256}, 256 << 10),
        (LLAMA | {"multi_query": True}, 16 << 10),
        (GQA | {"kv_lora_rank": 512, "qk_rope_head_dim": 64}, 32 * 576 * 2),
        ({"dtype": "float32", "num_hidden_layers": 1, "text_config": LLAMA}, 1024 << 10),
        (GQA | {"layer_types": ["linear_attention", "full_attention"] * 16}, 64 << 10),
        (LLAMA | {"n_kv_heads": 8}, 128 << 10),
        (LLAMA | {"attn_config": {"kv_n_heads": 8}}, 128 << 10),
        (GQA | {"model_type": "gemma3_text"}, 256 << 10),
        (GQA | {"time_step_limit": [0, math.inf], "attn_layer_indices": None}, 128 << 10),
        (LLAMA | {"num_key_value_heads": None, "block_configs": [{}]}, "its layers differ"),
        (GQA | {"layer_types": ["full_attention"], "global_head_dim": 512}, "its layers differ"),
        (GQA | {"layers_block_type": ["mamba", "hybrid"]}, "its layers differ"),
        (GQA | {"hybrid_override_pattern": "M*"}, "its layers differ"),
        ({"text_config": {"num_hidden_layers": 2}}, "no num_attention_heads"),
        (GQA | {"torch_dtype": "auto"}, "--kv-dtype"),
        (GQA | {"num_key_value_heads": 8.0}, 128 << 10),
        (GQA | {"num_key_value_heads": [8, 4]}, "num_key_value_heads is an array"),
        ([], "not an object"),
    ],
)
def test_a_models_config_sizes_a_token(tmp_path, model, expected):
    (tmp_path / "config.json").write_text(json.dumps(model))
    command = "plan", save(tmp_path, [[1]]), "--model", tmp_path
    if isinstance(expected, str):
        assert expected in refusal(*command)
    else:
        assert report(*command)["trace"]["bytes_per_token"] == expected


def test_well_known_names(tmp_path):
    command = "plan", save(tmp_path, [[1]]), "--model"
    found = report(*command, "meta-llama/Meta-Llama-3.1-8B-Instruct", "--kv-dtype", "fp8")["trace"]
    assert found["working_set_bytes"] == 512 * (64 << 10)
    assert "deepseek-v3" in refusal(*command, "llama-9")
