import json

import pytest

import topology
from gclsim import training
from gclsim_core.errors import InputError

LLAMA = {
    "model_type": "llama",
    "hidden_size": 4096,
    "intermediate_size": 14336,
    "num_attention_heads": 32,
    "num_hidden_layers": 32,
    "num_key_value_heads": 8,
    "max_position_embeddings": 8192,
    "vocab_size": 128256,
    "rope_scaling": None,
}
MIXTRAL = LLAMA | {
    "model_type": "mixtral",
    "vocab_size": 32000,
    "num_local_experts": 8,
    "num_experts_per_tok": 2,
}
GPT2 = {"model_type": "gpt2", "n_embd": 768, "n_head": 12, "n_layer": 12, "n_inner": None}
GPT2 |= {"n_positions": 1024, "vocab_size": 50257}
BERT = {
    "architectures": ["BertForMaskedLM"],
    "hidden_size": 1024,
    "intermediate_size": 4096,
    "num_attention_heads": 16,
    "num_hidden_layers": 24,
    "max_position_embeddings": 512,
    "type_vocab_size": 2,
    "vocab_size": 30522,
}


def saved(folder, config, encoding="utf-8"):
    (folder / "config.json").write_text(json.dumps(config), encoding=encoding)
    return folder / "config.json"


@pytest.mark.parametrize(
    ("config", "preset", "published"),
    [
        (BERT, "BERT large", 335_174_458),
        (GPT2, "gpt2", 124_439_808),
        (LLAMA, "Llama3_8B", 8_030_261_248),
        (MIXTRAL, "mixtral-8x7b", 46_702_792_704),
    ],
)
def test_a_config_and_its_preset_have_the_published_number_of_parameters(tmp_path, config, preset, published):
    for model in (saved(tmp_path, config), tmp_path, preset):
        assert training.plan(model, topology.ring(1), batch=1, sequence=8).parameters == published


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_config_may_be_saved_by_windows_or_typed_in_capitals(tmp_path, encoding):
    clean = training.read_config(saved(tmp_path, LLAMA))
    capitals = {key.upper(): value for key, value in LLAMA.items()}
    assert training.read_config(saved(tmp_path, capitals, encoding)) == clean
    retyped = LLAMA | {"hidden_size": 4096.0, "num_hidden_layers": "32"}
    assert training.read_config(saved(tmp_path, retyped, encoding)) == clean


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ([], "expected 'object'"),
        (LLAMA | {"model_type": "t5"}, "unknown model_type 't5'"),
        (LLAMA | {"model_type": "qwen2"}, "llama, .* write that type"),
        ({"hidden_size": 8}, "model_type is missing"),
        (LLAMA | {"intermediate_size": None}, "intermediate_size or n_inner is missing"),
        (LLAMA | {"hidden_size": "big"}, "hidden_size is 'big'"),
        (LLAMA | {"n_layer": 3}, "num_hidden_layers is 32 but n_layer is 3"),
        (LLAMA | {"num_key_value_heads": 5}, "5 key-value heads do not divide 32"),
        (LLAMA | {"num_hidden_layers": 10**9}, "the limit is 4,096"),
        (MIXTRAL | {"num_experts_per_tok": 9}, "9 of 8 experts"),
    ],
)
def test_a_bad_config_names_the_file_and_the_cause(tmp_path, config, message):
    with pytest.raises(InputError, match=f"config.json: .*{message}"):
        training.read_config(saved(tmp_path, config))
