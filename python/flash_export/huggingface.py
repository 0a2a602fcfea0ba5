"""Models of the transformers library, as functions from tensors to tensors."""

import inspect
from typing import Any

import torch
import transformers

from .console import ExportError
from .model import DTYPES, SampleShape, Tensors, sample_shapes
from .options import Options
from .pytorch import TorchModel, use_dense_experts

_PAST = "past_key_values"

# The axis that counts tokens, for the inputs that have one.
_TOKEN_AXES = {
    "input_ids": 1,
    "attention_mask": 1,
    "decoder_input_ids": 1,
    "decoder_attention_mask": 1,
    _PAST: 2,
}

# These skip a mask for one query, and a concatenation for an empty cache.
_SHORTCUTS = ("transformers/integrations/sdpa_attention.py", "transformers/cache_utils.py")


def _cached(cache: transformers.Cache) -> Tensors:
    return tuple(tensor for layer in cache.layers for tensor in (layer.keys, layer.values))


class _Positional(torch.nn.Module):
    """Takes the named inputs in order; returns the main output, then any cache, grown."""

    def __init__(self, model: transformers.PreTrainedModel, names: list[str]) -> None:
        super().__init__()
        self.model = model
        self.keywords = [name for name in names if not name.startswith(_PAST)]
        self.may_cache = "use_cache" in inspect.signature(model.forward).parameters

    def forward(self, *inputs: torch.Tensor) -> Tensors:
        arguments: dict[str, Any] = dict(zip(self.keywords, inputs, strict=False))
        past = inputs[len(self.keywords) :]
        if self.may_cache:
            arguments["use_cache"] = bool(past)
        if not past:
            return (self.model(**arguments)[0],)
        cache = transformers.DynamicCache()
        for layer, (keys, values) in enumerate(zip(past[::2], past[1::2], strict=True)):
            cache.update(keys, values, layer)
        return (self.model(**arguments, past_key_values=cache)[0], *_cached(cache))


def _configuration(options: Options) -> transformers.PreTrainedConfig:
    settings = dict(options.set or [])
    if options.random_weights and options.source in transformers.CONFIG_MAPPING:
        config = transformers.AutoConfig.for_model(options.source)
        changed = transformers.AutoConfig.for_model(options.source, **settings)
    else:
        config = transformers.AutoConfig.from_pretrained(options.source)
        changed = transformers.AutoConfig.from_pretrained(options.source, **settings)
    for key in settings:
        if not hasattr(config, key):
            raise ExportError(f"the configuration of {options.source} has no setting '{key}'")
    return changed


def _instantiate(options: Options) -> transformers.PreTrainedModel:
    config = _configuration(options)
    declared = [] if options.no_head else config.architectures or []
    known = [getattr(transformers, name) for name in declared if hasattr(transformers, name)]
    how = {"dtype": DTYPES[options.dtype or "f32"], "attn_implementation": options.attention}
    if options.random_weights:
        build = known[0]._from_config if known else transformers.AutoModel.from_config
        model = build(config, **how)
    else:
        architecture = known[0] if known else transformers.AutoModel
        model = architecture.from_pretrained(options.source, config=config, **how)
    use_dense_experts(model)
    return model.eval()


def _text_config(model: transformers.PreTrainedModel) -> transformers.PreTrainedConfig:
    return getattr(model.config, "text_config", None) or model.config


def _limits(model: transformers.PreTrainedModel) -> dict[str, int]:
    """The settings that bound a sequence's length. A model with no bound may say -1."""
    names = "max_position_embeddings", "max_target_positions"
    given = {name: getattr(_text_config(model), name, None) or 0 for name in names}
    return {name: limit for name, limit in given.items() if limit > 0}


def _tokens(model: transformers.PreTrainedModel, shape: SampleShape) -> torch.Tensor:
    for name, limit in _limits(model).items():
        if shape.length > limit:
            raise ExportError(f"{shape.length} tokens exceed the model's {name} of {limit}")
    return torch.randint(_text_config(model).vocab_size, (shape.batch, shape.length))


def _pixels(config: transformers.PreTrainedConfig, batch: int) -> torch.Tensor:
    size = config.image_size
    return torch.randn(
        batch, config.num_channels, *((size, size) if isinstance(size, int) else size)
    )


def _decode_step(
    model: transformers.PreTrainedModel, inputs: dict[str, torch.Tensor], new: int
) -> dict[str, torch.Tensor]:
    """Replaces all but the last `new` tokens by the cache that the model makes of them."""
    cache = transformers.DynamicCache()
    causal = all(getattr(module, "is_causal", True) for module in model.modules())
    if causal and model.main_input_name == "input_ids" and not model.config.is_encoder_decoder:
        with torch.no_grad():
            prefix = {name: tensor[:, :-new] for name, tensor in inputs.items()}
            model(**prefix, past_key_values=cache, use_cache=True)
    if not cache.get_seq_length():
        raise ExportError(f"--cache needs a decoder-only model, not a {type(model).__name__}")
    past = {
        f"{_PAST}.{index // 2}.{'values' if index % 2 else 'keys'}": tensor.contiguous()
        for index, tensor in enumerate(_cached(cache))
    }
    return {**inputs, "input_ids": inputs["input_ids"][:, -new:].contiguous(), **past}


def _sample(
    model: transformers.PreTrainedModel, shape: SampleShape, options: Options
) -> dict[str, torch.Tensor]:
    config, main = model.config, model.main_input_name
    if main == "input_ids":
        inputs = {main: _tokens(model, shape), "attention_mask": shape.mask()}
        # A pair of encoders, as in CLIP, compares each text with each image.
        if hasattr(model, "get_text_features") and hasattr(model, "get_image_features"):
            inputs["pixel_values"] = _pixels(config.vision_config, shape.batch).to(model.dtype)
    elif main == "pixel_values" and hasattr(config, "image_size"):
        inputs = {main: _pixels(config, shape.batch).to(model.dtype)}
    elif main == "input_features" and hasattr(config, "max_source_positions"):
        frames = 2 * config.max_source_positions
        inputs = {main: torch.randn(shape.batch, config.num_mel_bins, frames).to(model.dtype)}
    else:
        raise ExportError(
            f"cannot make up '{main}' for a {type(model).__name__}; export it as FILE.py:FACTORY"
        )

    if config.is_encoder_decoder:
        decoder = SampleShape(shape.batch, options.decoder_length or shape.length, shape.padding)
        inputs["decoder_input_ids"] = _tokens(model, decoder)
        if "attention_mask" not in inputs:
            inputs["decoder_attention_mask"] = decoder.mask()
    elif options.decoder_length:
        raise ExportError(
            f"--decoder-length needs two stacks, which a {type(model).__name__} lacks"
        )
    elif main != "input_ids" and (shape.padding != "none" or options.length_is_given):
        raise ExportError(f"a {type(model).__name__} takes no tokens to count or pad")
    if options.no_mask:
        inputs = {name: x for name, x in inputs.items() if not name.endswith("attention_mask")}
    return _decode_step(model, inputs, options.length) if options.cache else inputs


def _dynamic_axes(name: str, options: Options) -> dict[int, Any]:
    axes = [0] if "batch" in options.dynamic else []
    axis = _TOKEN_AXES.get(name.partition(".")[0])
    # In a decode step it is the cache that grows.
    if "length" in options.dynamic and axis and not (options.cache and name == "input_ids"):
        axes.append(axis)
    return dict.fromkeys(axes, torch.export.Dim.DYNAMIC)


def load(options: Options) -> TorchModel:
    model = _instantiate(options)
    if not (options.length_is_given or options.lengths):
        options.length = min([options.length, *_limits(model).values()])
    named = {name: _sample(model, shape, options) for name, shape in sample_shapes(options).items()}
    names = list(next(iter(named.values())))
    samples = {name: tuple(inputs.values()) for name, inputs in named.items()}
    axes = (tuple(_dynamic_axes(name, options) for name in names),) if options.dynamic else None
    return TorchModel(_Positional(model, names).eval(), samples, names, axes, _SHORTCUTS)
