"""What could not be restored exactly is refused, with the reason."""

import peft
import pytest
import torch
import transformers
from test_transformers_support import (
    GREEDY,
    SIZES,
    assert_same_generation,
    fill,
    forward,
    open_cache,
    prompt,
    restored,
    tiny,
)

from kvtier.integrations.transformers import UnsupportedError

IDS = prompt(20)
PADDED = torch.cat([torch.zeros(1, 2), torch.ones(1, 18)], dim=1).long()
LONGROPE = {"rope_type": "longrope", "factor": 2.0, "original_max_position_embeddings": 16}
LONGROPE |= {"short_factor": [1.0] * 4, "long_factor": [2.0] * 4}
VISION = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1}
VISION |= {"num_attention_heads": 2, "image_size": 8, "patch_size": 4}


def with_adapter(config):
    return peft.get_peft_model(tiny(), config).eval()


def with_attribute(value):
    model = tiny()
    model.model.extra = value
    return model


def vision_model(kind, **settings):
    config = transformers.AutoConfig.for_model(kind, **settings)
    return transformers.AutoModelForImageTextToText.from_config(config).eval()


MODELS = {
    "sliding_window": (lambda: tiny("mistral", sliding_window=16), "sliding-window"),
    "some_sliding_layers": (lambda: tiny("gemma2", head_dim=8), "sliding-window"),
    "recurrent": (lambda: tiny("mamba"), "recurrent"),
    "hybrid": (lambda: tiny("lfm2", layer_types=["conv", "full_attention"]), "recurrent"),
    "encoder_decoder": (
        lambda: tiny("t5", auto=transformers.AutoModelForSeq2SeqLM, d_ff=16),
        "encoder-decoder",
    ),
    "cross_attention": (lambda: tiny("gpt2", add_cross_attention=True), "encoder-decoder"),
    "no_head": (lambda: tiny(auto=transformers.AutoModel), "does not generate"),
    "no_cache": (lambda: tiny("openai-gpt"), "one key and one value"),
    "bidirectional": (lambda: tiny(is_causal=False), "not causal"),
    "encoder_as_decoder": (lambda: tiny("bert"), "not causal|one key and one value"),
    "dynamic_rope": (
        lambda: tiny(rope_parameters={"rope_type": "dynamic", "factor": 2.0}),
        "dynamic RoPE",
    ),
    "longrope": (
        lambda: tiny(rope_parameters=dict(LONGROPE), max_position_embeddings=32),
        "longrope RoPE",
    ),
    "cache_reset": (lambda: tiny("phi3", original_max_position_embeddings=16), "discards"),
    "multimodal_rope": (
        lambda: vision_model(
            "qwen2_vl", text_config=dict(SIZES), vision_config={"depth": 1, "embed_dim": 32}
        ),
        "multimodal RoPE",
    ),
    "training": (lambda: tiny().train(), "training mode"),
    "meta_weights": (lambda: tiny().to("meta"), "meta device"),
    "sparse_tensor": (lambda: with_attribute(torch.eye(2).to_sparse()), "sparse"),
    "opaque_attribute": (lambda: with_attribute(object()), "cannot be read"),
    "prompt_tuning": (
        lambda: with_adapter(peft.PromptTuningConfig(task_type="CAUSAL_LM", num_virtual_tokens=2)),
        "virtual tokens",
    ),
    "activated_lora": (
        lambda: with_adapter(peft.LoraConfig(task_type="CAUSAL_LM", alora_invocation_tokens=[5])),
        "later in the prompt",
    ),
}
OPTIONS = {
    "num_beams": 2,
    "num_return_sequences": 2,
    "use_cache": False,
    "past_key_values": transformers.DynamicCache(),
    "cache_implementation": "static",
    "prompt_lookup_num_tokens": 2,
    "token_healing": True,
    "custom_generate": print,
    "output_hidden_states": True,
    "attention_mask": PADDED,
    "position_ids": torch.arange(5, 25)[None],
    "inputs_embeds": torch.zeros(1, 20, 32),
    "token_type_ids": torch.ones_like(IDS),
    "adapter_names": ["other"],
}


@pytest.fixture
def model():
    return tiny()


@pytest.fixture
def prefixes(model, tmp_path):
    with open_cache(model, tmp_path) as opened:
        yield opened


@pytest.mark.parametrize("kind", MODELS)
def test_refuses_the_model(kind, tmp_path):
    build, reason = MODELS[kind]
    model = build()
    with pytest.raises(UnsupportedError, match=reason):
        open_cache(model, tmp_path)


@pytest.mark.parametrize("name", OPTIONS)
@pytest.mark.parametrize("stored", [0, 16])
def test_generate_refuses_the_option(prefixes, model, name, stored):
    fill(prefixes, model, IDS[:, : stored + 1])
    with pytest.raises(UnsupportedError, match=name):
        prefixes.generate(IDS, **GREEDY, **{name: OPTIONS[name]})
    assert restored(prefixes, IDS) == stored


def test_options_in_generation_configs_are_refused_unless_overridden(prefixes, model):
    quantized = transformers.GenerationConfig(cache_implementation="quantized")
    with pytest.raises(UnsupportedError, match="quantized"):
        prefixes.generate(IDS, generation_config=quantized)
    model.generation_config.num_beams = 2
    with pytest.raises(UnsupportedError, match="beam"):
        prefixes.generate(IDS, **GREEDY)
    assert prefixes.generate(IDS, num_beams=1, **GREEDY).shape == (1, 25)


def test_refuses_batches_and_padding_that_generate_infers(prefixes, model):
    with pytest.raises(UnsupportedError, match="batch of 2"):
        prefixes.generate(IDS.repeat(2, 1), **GREEDY)
    with pytest.raises(UnsupportedError, match="padding"):
        prefixes.generate(IDS * PADDED, **GREEDY)
    output = prefixes.generate(input_ids=IDS, attention_mask=torch.ones_like(IDS), **GREEDY)
    assert torch.equal(output, model.generate(IDS, **GREEDY))


@pytest.mark.parametrize("name", ["attention_mask", "position_ids", "inputs_embeds"])
def test_forward_refuses_the_input(prefixes, model, name):
    cache = prefixes.restore(IDS)
    with pytest.raises(UnsupportedError, match=name):
        forward(model, IDS, cache, **{name: OPTIONS[name]})
    assert prefixes.save(cache) == 0


def test_forward_refuses_tokens_that_do_not_continue_the_prompt(prefixes, model):
    fill(prefixes, model, IDS)
    with pytest.raises(ValueError, match=r"input_ids\[:, 16:\]"):
        forward(model, IDS, prefixes.restore(IDS))


def test_a_cache_left_by_an_interrupted_pass_is_neither_used_nor_saved(model, tmp_path):
    with open_cache(model, tmp_path, allow_hooks=True) as prefixes:
        cache = prefixes.restore(IDS)
        hook = model.model.layers[1].register_forward_pre_hook(lambda *_: 1 / 0)
        with pytest.raises(ZeroDivisionError):
            forward(model, IDS[:, :10], cache)
        hook.remove()
        with pytest.raises(ValueError, match="interrupted"):
            forward(model, IDS[:, 10:], cache)
        assert prefixes.save(cache) == 0


def test_save_refuses_caches_that_it_did_not_see_filled(prefixes, model):
    dynamic = transformers.DynamicCache(config=model.config)
    static = transformers.StaticCache(config=model.config, max_cache_len=32)
    for cache in (dynamic, static):
        forward(model, IDS, cache)
        with pytest.raises(UnsupportedError, match=type(cache).__name__):
            prefixes.save(cache)


def test_a_vision_model_is_cached_for_text_but_not_for_images(tmp_path):
    text = SIZES | {"model_type": "llama"}
    model = vision_model("llava", text_config=text, vision_config=VISION, image_token_index=127)
    with open_cache(model, tmp_path) as prefixes:
        assert_same_generation(prefixes, model, IDS)
        assert restored(prefixes, IDS) == 16
        with pytest.raises(UnsupportedError, match="pixel_values"):
            prefixes.generate(IDS, pixel_values=torch.zeros(1, 3, 8, 8))


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        (lambda layer: layer.train(), "training mode"),
        (lambda layer: layer.register_forward_hook(lambda *call: call[2] * 2), "allow_hooks"),
        (lambda layer: setattr(layer, "forward", lambda hidden, **_: hidden), "allow_hooks"),
    ],
)
def test_refuses_a_model_that_became_unfit_after_opening(prefixes, model, change, reason):
    change(model.model.layers[0])
    with pytest.raises(UnsupportedError, match=reason):
        prefixes.generate(IDS, **GREEDY)


def test_a_pass_that_failed_does_not_vouch_for_an_unchecked_one(tmp_path):
    model = tiny()
    with open_cache(model, tmp_path) as prefixes:
        cache = prefixes.restore(IDS)
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(torch.nn.functional, "embedding", lambda *_: 1 / 0)
            with pytest.raises(ZeroDivisionError):
                model(IDS, cache=cache)
        model.forward(IDS.flip(1), cache=cache)
        assert prefixes.save(cache) == 0
