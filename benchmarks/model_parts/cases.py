"""The models, with random weights and one random batch each. Nothing is downloaded."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from types import ModuleType
from typing import Any

import numpy as np

from . import written

ADAMW = {"lr": 1e-4, "betas": (0.9, 0.95), "weight_decay": 0.1}


@dataclass(frozen=True)
class Task:
    """A model on the CPU and its batch. `loss(library, model, *batch)` serves both libraries."""

    model: Any
    batch: tuple[np.ndarray, ...]
    loss: Callable[..., Any]


@dataclass(frozen=True)
class Case:
    make: Callable[[ModuleType, bool], Task]  # from the library, and whether to be tiny
    convolutions: bool = False
    clip: float | None = None
    gibibytes: int = 8  # at most, for our first steps

    def task(self, library: ModuleType, tiny: bool) -> Task:
        import torch
        from architectures import import_torchvision

        import_torchvision()
        torch.manual_seed(0)
        return self.make(library, tiny)


def _transformers(head: str, kind: str, tiny: bool, settings: dict[str, Any]) -> Any:
    import transformers

    if tiny:
        settings = settings | {"num_hidden_layers": 2, "hidden_size": 32, "vocab_size": 99}
        settings |= {"num_attention_heads": 4, "num_key_value_heads": 2, "intermediate_size": 48}
    transformers.logging.set_verbosity_error()
    config = transformers.AutoConfig.for_model(kind, use_cache=False, **settings)
    return getattr(transformers, f"AutoModelFor{head}").from_config(config).train()


def _tokens(model: Any, shape: tuple[int, int], tiny: bool) -> np.ndarray:
    return np.random.default_rng(0).integers(1, model.config.vocab_size, (2, 16) if tiny else shape)


def _decoder(
    kind: str, shape: tuple[int, int], library: ModuleType, tiny: bool, **settings: Any
) -> Task:
    from transformers import AttentionInterface

    model = _transformers("CausalLM", kind, tiny, settings)
    model.loss_type = "ForCausalLM"  # GPT-2 warns without it, which breaks Dynamo's graph
    if library.__name__ == "torch":
        # Under torch.compile, "sdpa" builds a mask. Without one, PyTorch has its fastest kernels.
        AttentionInterface.register("unmasked", AttentionInterface()["sdpa"])
        model.config._attn_implementation = "unmasked"
    return Task(model, (_tokens(model, shape, tiny),), lambda _, m, x: m(x, labels=x).loss)


def _bert(_: ModuleType, tiny: bool) -> Task:
    """With padding, and the dropout of its config."""
    model, rng = _transformers("MaskedLM", "bert", tiny, {}), np.random.default_rng(1)
    tokens = _tokens(model, (16, 512), tiny)
    rows, length = tokens.shape
    mask = (np.arange(length) < rng.integers(length // 2, length, (rows, 1))).astype("int64")
    labels = np.where((mask == 1) & (rng.random(mask.shape) < 0.15), tokens, -100)

    def loss(_: ModuleType, model: Any, tokens: Any, mask: Any, labels: Any) -> Any:
        return model(tokens, attention_mask=mask, labels=labels).loss

    return Task(model, (tokens * mask, mask, labels), loss)


def _t5(_: ModuleType, tiny: bool) -> Task:
    model = _transformers("Seq2SeqLM", "t5", tiny, {"decoder_start_token_id": 0})
    tokens = _tokens(model, (16, 512), tiny)
    labels = tokens[:, : tokens.shape[1] // 4].copy()
    return Task(model, (tokens, labels), lambda _, m, x, y: m(x, labels=y).loss)


def _deberta(_: ModuleType, tiny: bool) -> Task:
    """Its attention is written out, and gathers scores by relative position."""
    sizes = {"num_hidden_layers": 6, "hidden_size": 768, "num_attention_heads": 12}
    sizes |= {"intermediate_size": 3072, "vocab_size": 32768, "position_buckets": 256}
    relative = {"relative_attention": True, "pos_att_type": ["p2c", "c2p"]}
    model = _transformers("MaskedLM", "deberta-v2", tiny, sizes | relative)
    return Task(model, (_tokens(model, (16, 512), tiny),), lambda _, m, x: m(x, labels=x).loss)


def _images(batch: int, size: int) -> np.ndarray:
    return np.random.default_rng(0).standard_normal((batch, 3, size, size), "float32")


def _classifier(source: str, name: str, batch: int, _: ModuleType, tiny: bool) -> Task:
    import timm
    import torchvision

    batch, size = (4, 64) if tiny else (batch, 224)
    if source == "timm":
        model = timm.create_model(name, **({"img_size": size} if name.endswith("_224") else {}))
    else:
        model = torchvision.models.get_model(name)
    labels = np.random.default_rng(0).integers(0, 10, batch)

    def loss(library: ModuleType, model: Any, images: Any, labels: Any) -> Any:
        return library.nn.functional.cross_entropy(model(images), labels)

    return Task(model, (_images(batch, size), labels), loss)


def _unet(_: ModuleType, tiny: bool) -> Task:
    from .unet import UNet

    def loss(library: ModuleType, model: Any, images: Any) -> Any:
        return library.nn.functional.mse_loss(model(images), images)

    model = UNet((8, 16) if tiny else (64, 128, 256))
    return Task(model, (_images(2, 16) if tiny else _images(32, 64),), loss)


def sized(config: written.Config, tiny: bool) -> written.Config:
    sizes = {"layers": 2, "width": 8 * config.heads, "hidden": 48, "vocabulary": 99, "length": 16}
    return replace(config, **sizes) if tiny else config


def _written(config: written.Config, library: ModuleType, tiny: bool) -> Task:
    config = sized(config, tiny)
    return Task(written.build(config, library), config.data(), lambda _, m, *batch: m(*batch))


def _llama(shape: tuple[int, int], *sizes: int) -> Callable[[ModuleType, bool], Task]:
    names = ("num_hidden_layers", "hidden_size", "num_attention_heads", "num_key_value_heads")
    settings = dict(zip((*names, "intermediate_size", "vocab_size"), sizes, strict=True))
    return partial(_decoder, "llama", shape, tie_word_embeddings=True, **settings)


_gpt2 = partial(_decoder, "gpt2", attn_pdrop=0.0, embd_pdrop=0.0, resid_pdrop=0.0)
_SMALL_GPT = {"num_hidden_layers": 4, "hidden_size": 256, "num_attention_heads": 4}
CPU_LLAMA = written.Config("llama", 4, 256, 8, 4, 688, 4096, batch=4, length=128)
WRITTEN_GPT2 = written.Config("gpt2", 12, 768, 12, 12, 3072, 50304)

CASES = {
    "gpt2": Case(partial(_gpt2, (8, 1024)), gibibytes=12),
    "small-gpt": Case(partial(_gpt2, (16, 256), vocab_size=8192, **_SMALL_GPT), gibibytes=2),
    "llama": Case(_llama((8, 1024), 12, 576, 9, 3, 1536, 49152)),
    "bert": Case(_bert, gibibytes=12),
    "t5": Case(_t5),
    "deberta": Case(_deberta),
    "swin": Case(partial(_classifier, "timm", "swin_tiny_patch4_window7_224", 32), gibibytes=5),
    "vit": Case(partial(_classifier, "timm", "vit_small_patch16_224", 64), gibibytes=4),
    "convnext": Case(partial(_classifier, "timm", "convnext_tiny", 32), True),
    "mobilenet": Case(partial(_classifier, "torchvision", "mobilenet_v2", 64), True),
    "unet": Case(_unet, True),
    "densenet": Case(partial(_classifier, "torchvision", "densenet121", 16), True),
    "gpt2-clipped": Case(partial(_gpt2, (8, 1024)), clip=1.0, gibibytes=12),
    "llama-1b": Case(_llama((4, 1024), 16, 2048, 32, 8, 8192, 128256), gibibytes=40),
    "written-gpt2": Case(partial(_written, WRITTEN_GPT2)),
    "written-llama": Case(partial(_written, written.Config("llama", 12, 576, 9, 3, 1536, 49152))),
    "cpu-llama": Case(partial(_written, CPU_LLAMA), gibibytes=1),
}
