"""Whatever changes a block's bytes must miss, and nothing else should."""

import dataclasses
import functools

import peft
import pytest
import torch
from test_transformers_support import (
    GREEDY,
    assert_same_generation,
    disk_config,
    fill,
    forward,
    open_cache,
    prompt,
    restored,
    tiny,
)
from torch.testing._internal.two_tensor import TwoTensor
from transformers import AutoModelForCausalLM

import kvtier
from kvtier.integrations import tensor_hash
from kvtier.integrations.fingerprint import read_state
from kvtier.integrations.tensor_hash import hash_tensors
from kvtier.integrations.transformers import UnsupportedError

IDS = prompt(20)


def store_prompt(model, folder, **options):
    with open_cache(model, folder, **options) as prefixes:
        assert fill(prefixes, model, IDS)[1] == 16


def restored_by(model, folder, **options):
    with open_cache(model, folder, **options) as prefixes:
        return restored(prefixes, IDS)


def attention(model):
    return model.model.layers[0].self_attn


def key_weights(model):
    return attention(model).k_proj.weight


def lora(**settings):
    return peft.LoraConfig(target_modules=["k_proj"], init_lora_weights=False, **settings)


def train_one_step(model):
    model(IDS, labels=IDS).loss.backward()
    torch.optim.SGD(model.parameters(), lr=1e-3).step()


def flip_lowest_bit(model):
    key_weights(model).detach().numpy().view("uint32")[7, 13] ^= 1


def swap_rows(model):
    key_weights(model).data[[0, 1]] = key_weights(model).data[[1, 0]]


OTHER_MODELS = {
    "weights": lambda: tiny(seed=1),
    "architecture": lambda: tiny("mistral", sliding_window=None),
    "rope_theta": lambda: tiny(rope_parameters={"rope_type": "default", "rope_theta": 500.0}),
    "rope_type": lambda: tiny(rope_parameters={"rope_type": "linear", "factor": 2.0}),
    "norm_epsilon": lambda: tiny(rms_norm_eps=1e-2),
    "activation": lambda: tiny(hidden_act="gelu"),
    "attention": lambda: tiny(attn_implementation="eager"),
    "quantization": lambda: tiny(quantization_config={"quant_method": "fp8"}),
    "dtype": lambda: tiny().to(torch.bfloat16),
}
EDITS = {
    "optimizer_step": train_one_step,
    "through_data": lambda model: key_weights(model).data.mul_(1.01),
    "one_bit_through_numpy": flip_lowest_bit,
    "swapped_rows": swap_rows,
    "load_state_dict": lambda model: model.load_state_dict(tiny(seed=1).state_dict()),
    "rope_buffer": lambda model: model.model.rotary_emb.inv_freq.mul_(0.5),
    "module_attribute": lambda model: setattr(attention(model), "scaling", 1.0),
    "module_class": lambda model: model.set_submodule(
        "model.layers.0.mlp.act_fn", torch.nn.Tanh().eval()
    ),
    "config": lambda model: setattr(model.config, "pretraining_tp", 2),
    "attention": lambda model: model.set_attn_implementation("eager"),
    "dtype": lambda model: model.double(),
    "added_adapter": lambda model: (model.add_adapter(lora()), model.eval()),
}


@pytest.mark.parametrize("difference", OTHER_MODELS)
def test_a_model_that_differs_in_one_way_misses(difference, tmp_path):
    store_prompt(tiny(), tmp_path)
    assert restored_by(OTHER_MODELS[difference](), tmp_path) == 0
    assert restored_by(tiny(), tmp_path) == 16


@pytest.mark.parametrize("edit", EDITS)
def test_a_model_edited_while_the_cache_is_open_misses(edit, tmp_path):
    model = tiny()
    with open_cache(model, tmp_path) as prefixes:
        fill(prefixes, model, IDS)
        EDITS[edit](model)
        assert restored(prefixes, IDS) == 0
        assert_same_generation(prefixes, model, IDS)
        assert restored(prefixes, IDS) == 16


def test_each_namespace_field_separates_blocks(tmp_path):
    model = tiny()
    with open_cache(model, tmp_path) as prefixes:
        origin = fill(prefixes, model, IDS)[0].origin

    def found(**change):
        fields = dataclasses.replace(origin.namespace, **change).fields()
        with kvtier.open(disk_config(tmp_path), fields) as store:
            return store.lookup(origin.keys)

    assert found() == 2
    assert not any(found(**{name: "other"}) for name in origin.namespace.fields())


def test_another_block_size_misses(tmp_path):
    store_prompt(tiny(), tmp_path)
    assert restored_by(tiny(), tmp_path, block_tokens=4) == 0


def test_dtypes_of_equal_width_miss(tmp_path):
    store_prompt(tiny().to(torch.bfloat16), tmp_path)
    assert restored_by(tiny().to(torch.float16), tmp_path) == 0


def test_autocast_and_matmul_precision_miss(tmp_path, request):
    model = tiny()
    with open_cache(model, tmp_path) as prefixes:
        for dtype in (None, torch.bfloat16, torch.float16):
            with torch.autocast("cpu", dtype, enabled=dtype is not None):
                assert fill(prefixes, model, IDS)[0].restored_tokens == 0
        assert restored(prefixes, IDS) == 16
        matmul = torch.backends.mkldnn.matmul
        request.addfinalizer(functools.partial(setattr, matmul, "fp32_precision", "none"))
        matmul.fp32_precision = "bf16"
        assert restored(prefixes, IDS) == 0


def test_each_patch_of_a_class_misses(tmp_path, monkeypatch):
    model = tiny()
    norm = type(model.model.norm)
    original = norm.forward

    def scaled_by(factor):
        return functools.wraps(original)(lambda self, hidden: factor * original(self, hidden))

    for patch in (original, scaled_by(2.0), scaled_by(3.0)):
        monkeypatch.setattr(norm, "forward", patch)
        assert restored_by(model, tmp_path) == 0
        store_prompt(model, tmp_path)


def test_the_path_does_not_matter_but_the_weights_under_it_do(tmp_path):
    def save_and_load(model, name):
        model.save_pretrained(tmp_path / name)
        return AutoModelForCausalLM.from_pretrained(tmp_path / name)

    store_prompt(save_and_load(tiny(), "a"), tmp_path / "kv")
    assert restored_by(save_and_load(tiny(), "b"), tmp_path / "kv") == 16
    assert restored_by(save_and_load(tiny(seed=1), "a"), tmp_path / "kv") == 0


def test_using_a_model_does_not_change_its_namespace(tmp_path):
    model = tiny()
    store_prompt(model, tmp_path)
    model.generation_config.max_new_tokens = 2
    model.generate(IDS, output_hidden_states=True, return_dict_in_generate=True)
    model.generate(IDS, cache_implementation="static")
    model.requires_grad_(False)
    assert restored_by(model, tmp_path) == 16


def test_each_adapter_state_has_its_own_blocks(tmp_path):
    model = peft.get_peft_model(tiny(), lora(), adapter_name="one")
    model.add_adapter("two", lora())
    model.set_adapter("one")
    model.eval()
    layer = attention(model.get_base_model()).k_proj

    def assert_misses_then_hits():
        assert restored(prefixes, IDS) == 0
        assert_same_generation(prefixes, model, IDS)
        assert restored(prefixes, IDS) == 16

    with open_cache(model, tmp_path) as prefixes:
        assert fill(prefixes, model, IDS)[1] == 16
        model.set_adapter("two")
        assert_misses_then_hits()
        with model.disable_adapter():
            assert_misses_then_hits()
        model.set_adapter("one")
        assert restored(prefixes, IDS) == 16
        layer.set_scale("one", 0.5)
        assert_misses_then_hits()
        layer.lora_B["one"].weight.data.neg_()
        assert_misses_then_hits()
        model.merge_adapter()
        assert_misses_then_hits()


def test_a_change_between_restore_and_forward_is_refused(tmp_path):
    model = tiny()
    with open_cache(model, tmp_path) as prefixes:
        cache = prefixes.restore(IDS)
        with torch.autocast("cpu"), pytest.raises(UnsupportedError, match="restore again"):
            forward(model, IDS, cache)
        assert prefixes.save(cache) == 0


def test_a_cache_is_saved_under_the_weights_that_filled_it(tmp_path):
    model = tiny()
    with open_cache(model, tmp_path) as prefixes:
        cache = prefixes.restore(IDS)
        forward(model, IDS, cache)
        swap_rows(model)
        assert prefixes.save(cache) == 16
        assert restored(prefixes, IDS) == 0
        swap_rows(model)
        assert restored(prefixes, IDS) == 16


def test_a_weights_id_stands_in_for_the_weights_only(tmp_path):
    with open_cache(tiny(), tmp_path, weights_id="v1") as prefixes:
        prefixes.generate(IDS, **GREEDY)
    assert restored_by(tiny(seed=1), tmp_path, weights_id="v1") == 16
    assert restored_by(tiny(), tmp_path, weights_id="v2") == 0
    assert restored_by(tiny(rms_norm_eps=1e-2), tmp_path, weights_id="v1") == 0


def test_tensors_inside_wrappers_and_plain_attributes_are_covered():
    module = torch.nn.Module()
    module.packed = TwoTensor(torch.zeros(4), torch.zeros(4))
    module.tables = {"scales": [torch.ones(4)]}
    digests = set()
    for tensor in (torch.ones(1), module.packed.b, module.tables["scales"][0]):
        tensor.add_(1)
        digests.add(hash_tensors(read_state(module).tensors))
    assert len(digests) == 3


def test_the_hash_covers_every_span_whatever_the_threads(monkeypatch):
    tensors = [torch.zeros(5 << 20), torch.zeros(0), torch.zeros(3, 5).T]
    digests = set()
    for threads in (1, 2, 5):
        monkeypatch.setattr(torch, "get_num_threads", lambda threads=threads: threads)
        digests.add(hash_tensors(tensors))
    assert len(digests) == 1
    for tensor, index in [(0, 0), (0, 3 << 20), (0, -1), (2, -1)]:
        tensors[tensor][index] = 1
        digests.add(hash_tensors(tensors))
    assert len(digests) == 5


@pytest.mark.parametrize("has_int8_product", [True, False])
def test_the_device_fold_sees_changes_that_cancel_in_a_plain_sum(has_int8_product, monkeypatch):
    assert tensor_hash._multiplies_bytes(torch.device("cpu"))
    monkeypatch.setattr(tensor_hash, "_multiplies_bytes", lambda device: has_int8_product)
    monkeypatch.setattr(tensor_hash, "_ROWS_PER_STEP", 1)

    def fold(weights):
        tensors = [torch.tensor(1.0), weights, torch.zeros(0), torch.ones(3, 5).t()]
        return tensor_hash.fold_on_device(tensors).numpy().tobytes()

    weights = torch.randn(1025 * 256).to(torch.bfloat16)[1:]
    negated, swapped, last = weights.clone(), weights.clone(), weights.clone()
    negated[[3, 7]] *= -1
    swapped[:8] = weights[:8].roll(4)
    last[-1] += 1
    folds = [fold(w) for w in (weights, negated, swapped, last)]
    assert len(set(folds)) == 4
    assert fold(weights.clone()) == folds[0]
    assert len(folds[0]) < weights.nbytes / 50


def test_blocks_are_read_while_the_model_is_and_dropped_if_it_changed(tmp_path):
    model = tiny()
    with open_cache(model, tmp_path) as prefixes:
        fill(prefixes, model, IDS)
        with kvtier.open(disk_config(tmp_path)) as observer:
            assert restored(prefixes, IDS) == 16
            assert observer.stats()["hits"] == 2
            flip_lowest_bit(model)
            assert restored(prefixes, IDS) == 0
            assert observer.stats()["hits"] == 4
