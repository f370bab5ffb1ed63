"""Finding a model: a preset, or a Hugging Face config.json."""

import os
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

from gclsim.training.models import MODELS, MeasuredModel, Model, Transformer
from gclsim.workloads.json_files import read_json
from gclsim_core.errors import InputError
from gclsim_core.files import user_path
from gclsim_core.limits import whole_number
from gclsim_core.names import find_named, letters, shown, suggestion

__all__ = ["config_file", "find_model", "read_config"]

_FAMILY_OF_TYPE = {
    "bert": "bert",
    "roberta": "bert",
    "gpt2": "gpt2",
    "llama": "llama",
    "mistral": "llama",
    "mixtral": "llama",
}
_KEYS = {
    "layers": ("num_hidden_layers", "n_layer"),
    "hidden": ("hidden_size", "n_embd"),
    "heads": ("num_attention_heads", "n_head"),
    "vocabulary": ("vocab_size",),
    "feed_forward": ("intermediate_size", "n_inner"),
    "kv_heads": ("num_key_value_heads",),
    "head_size": ("head_dim",),
    "positions": ("max_position_embeddings", "n_positions"),
    "token_types": ("type_vocab_size",),
    "experts": ("num_local_experts",),
    "experts_per_token": ("num_experts_per_tok",),
}
"""For each size, the keys that give it. GPT-2 has names of its own."""


def find_model(which: str | os.PathLike[str] | Model) -> Model:
    if isinstance(which, Transformer | MeasuredModel):
        return which
    if not isinstance(which, str | os.PathLike):
        raise InputError(f"a model is a name, a file, a Transformer or a MeasuredModel, not {shown(which)}")
    if file := config_file(which):
        return read_config(file)
    for name, model in MODELS.items():
        if letters(name) == letters(which):
            return model
    raise InputError(
        f"unknown model {shown(which)}; {suggestion(str(which), MODELS, 'presets')}. For any other, give its "
        "config.json, or its parameter bytes and its time for a micro-batch"
    )


def config_file(which: str | os.PathLike[str]) -> Path | None:
    """The file that `which` names, or that is in the folder that it names."""
    path = user_path(which)
    if os.path.isfile(path / "config.json"):
        return path / "config.json"
    return path if os.path.isfile(path) or path.suffix.lower() == ".json" else None


def read_config(path: str | os.PathLike[str]) -> Transformer:
    """Read a Hugging Face config.json of the BERT, GPT-2, Llama or Mixtral families.

    Parameters
    ----------
    path
        The file. The model is named after it, or if it is called config.json, after its folder.

    Raises
    ------
    InputError
        If the file cannot be read, is of another family, or lacks a size.

    Examples
    --------
    >>> from pathlib import Path
    >>> from gclsim import training
    >>> config = '{"model_type": "gpt2", "n_layer": 2, "n_embd": 64, "n_head": 4, "vocab_size": 100}'
    >>> _ = Path("tiny.json").write_text(config)
    >>> training.read_config("tiny.json").head_size
    16
    """
    file = user_path(path).absolute()
    name = file.parent.name if file.name.lower() == "config.json" else file.stem
    return read_json(path, partial(_transformer_of, name or "model"))


def _transformer_of(name: str, document: Any) -> Transformer:
    from gclsim_core.schema import checked, respelt_keys

    known = [key for keys in _KEYS.values() for key in keys]
    known += ["model_type", "architectures", "tie_word_embeddings"]
    config = respelt_keys(checked(document, dict[str, Any]), known, "", others=True)
    model_type = _type_of(config)
    try:
        family = find_named(model_type, _FAMILY_OF_TYPE, "model_type")
    except InputError as error:
        raise InputError(f"{error}. If its layers are built like one of theirs, write that type") from None

    sizes = {}
    for size, keys in _KEYS.items():
        given = {key: _size(key, config[key]) for key in keys if config.get(key) is not None}
        if len(set(given.values())) > 1:
            raise InputError(" but ".join(f"{key} is {value}" for key, value in given.items()))
        if given:
            sizes[size] = max(given.values())
    needed = ["layers", "hidden", "heads", "vocabulary"]
    if family == "llama":
        needed.append("feed_forward")
    if letters(model_type) == "mixtral":
        needed += ["experts", "experts_per_token"]
    for size in needed:
        if not sizes.get(size):
            raise InputError(f"{' or '.join(_KEYS[size])} is missing, or 0")

    learned_rows = sizes.pop("positions", 0) + sizes.pop("token_types", 0)
    if not isinstance(tied := config.get("tie_word_embeddings"), bool | None):
        raise InputError(f"tie_word_embeddings is {shown(tied)}; it must be true or false")
    positions = 0 if family == "llama" else learned_rows
    return Transformer(name, family=family, positions=positions, tied=tied, **sizes)


def _size(key: str, value: Any) -> int:
    """4.0 and "4" will do for 4."""
    import msgspec

    with suppress(msgspec.ValidationError):
        value = msgspec.convert(value, int, strict=False)
    return whole_number(key, value, least=0)


def _type_of(config: dict[str, Any]) -> Any:
    """Older files name only their architectures, such as BertForMaskedLM."""
    if "model_type" in config:
        return config["model_type"]
    architectures = config.get("architectures")
    first = letters(architectures[0]) if isinstance(architectures, list) and architectures else ""
    for model_type in _FAMILY_OF_TYPE:
        if first.startswith(model_type):
            return model_type
    raise InputError(f"model_type is missing; add one of {', '.join(_FAMILY_OF_TYPE)}")
