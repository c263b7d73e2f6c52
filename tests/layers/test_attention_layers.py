import numpy as np
import pytest

import blobflow as bf
from blobflow import layers, ops

BATCH, QUERIES, KEYS, SIZE, HEADS = 3, 4, 5, 8, 2
CAUSAL = ~np.tri(QUERIES, dtype=bool)


def normal(*shape):
    return np.random.default_rng(shape).normal(size=shape)


def hidden(*shape):
    """A boolean mask that leaves each row its first key."""
    return (normal(*shape) > 0) & (np.arange(shape[-1]) > 0)


def assert_equals_pytorch(dev, name, settings, arrays, options):
    """An array that is listed twice becomes one Tensor."""
    torch = pytest.importorskip("torch")
    torch.manual_seed(0)
    theirs = getattr(torch.nn, name)(SIZE, HEADS, **settings, dtype=torch.float64)
    for parameter in theirs.parameters():
        torch.nn.init.normal_(parameter, std=0.5)
    ours = getattr(layers, name)(SIZE, HEADS, **settings, device=dev, dtype="float64")
    assert list(ours.state_dict()) == list(theirs.state_dict())
    ours.load_state_dict({key: value.numpy() for key, value in theirs.state_dict().items()})

    def outcome(layer, make):
        leaves = {id(array): make(array).requires_grad_() for array in arrays}
        keywords = {k: make(v) if isinstance(v, np.ndarray) else v for k, v in options.items()}
        outputs = layer(*(leaves[id(array)] for array in arrays), **keywords)
        outputs = outputs if isinstance(outputs, tuple) else (outputs,)
        sum((x * make(normal(*x.shape))).sum() for x in outputs if x is not None).backward()
        grads = [x.grad for x in (*leaves.values(), *layer.parameters())]
        return [x.detach().numpy() for x in (*outputs, *grads) if x is not None]

    found, expected = outcome(ours, lambda x: bf.tensor(x, dev)), outcome(theirs, torch.tensor)
    for one, other in zip(found, expected, strict=True):
        np.testing.assert_allclose(one, other, atol=1e-9, strict=True)


SELF = [normal(QUERIES, BATCH, SIZE)] * 3
CROSS = [normal(QUERIES, BATCH, SIZE), *[normal(KEYS, BATCH, SIZE)] * 2]
UNEQUAL = [normal(BATCH, QUERIES, SIZE), normal(BATCH, KEYS, 3), normal(BATCH, KEYS, 6)]
UNBATCHED = [normal(QUERIES, SIZE), *[normal(KEYS, SIZE)] * 2]
CASES = {
    "self": ({}, SELF, {}),
    "no bias or weights": ({"bias": False}, CROSS, {"need_weights": False}),
    "unequal sizes": ({"kdim": 3, "vdim": 6, "batch_first": True}, UNEQUAL, {}),
    "each head": ({}, CROSS, {"average_attn_weights": False, "attn_mask": normal(QUERIES, KEYS)}),
    "both masks": (
        *({}, CROSS),
        {"key_padding_mask": hidden(BATCH, KEYS), "attn_mask": hidden(6, QUERIES, KEYS)},
    ),
    "padding": ({}, CROSS, {"key_padding_mask": normal(BATCH, KEYS), "need_weights": False}),
    "causal": ({}, SELF, {"attn_mask": CAUSAL, "is_causal": True, "need_weights": False}),
    "causal weights": ({}, SELF, {"attn_mask": CAUSAL, "is_causal": True}),
    "unbatched": ({}, UNBATCHED, {"key_padding_mask": hidden(KEYS)}),
    "unbatched batch_first": ({"batch_first": True}, UNBATCHED, {"attn_mask": normal(2, 4, KEYS)}),
}


@pytest.mark.parametrize("case", CASES)
def test_multihead_attention_equals_pytorch(dev, case):
    assert_equals_pytorch(dev, "MultiheadAttention", *CASES[case])


@pytest.mark.parametrize(
    ("settings", "options"),
    [
        ({}, {"src_key_padding_mask": hidden(BATCH, QUERIES)}),
        ({"norm_first": True, "activation": "gelu"}, {"src_mask": CAUSAL, "is_causal": True}),
        ({"batch_first": True, "bias": False, "layer_norm_eps": 0.1}, {}),
    ],
)
def test_encoder_layer_equals_pytorch(dev, settings, options):
    settings = {"dim_feedforward": 12, "dropout": 0.0, **settings}
    assert_equals_pytorch(dev, "TransformerEncoderLayer", settings, SELF[:1], options)


def test_is_causal_needs_no_mask(dev):
    layer = layers.TransformerEncoderLayer(SIZE, HEADS, 12, activation=ops.silu).to(dev).eval()
    x, padding = bf.tensor(SELF[0], dev, "float32"), bf.tensor(hidden(BATCH, QUERIES), dev)
    for mask in (None, padding):
        expected = layer(x, bf.tensor(CAUSAL, dev), mask).numpy()
        np.testing.assert_allclose(layer(x, None, mask, True).numpy(), expected, atol=1e-5)


def test_dropout_applies_only_in_training(dev):
    layer = layers.MultiheadAttention(SIZE, HEADS, dropout=0.8, device=dev)
    x = bf.tensor(normal(30, SIZE), dev, "float32")
    _, weights = layer(x, x, x, average_attn_weights=False)
    assert (weights.numpy() == 0).mean() == pytest.approx(0.8, abs=0.04)
    assert layer.eval()(x, x, x)[1].numpy().all()


def test_bad_arguments():
    with pytest.raises(ValueError, match="8 is not divisible by num_heads 3"):
        layers.MultiheadAttention(8, 3)
    with pytest.raises(ValueError, match="relu, gelu"):
        layers.TransformerEncoderLayer(8, 2, activation="swish")
    layer, x = layers.MultiheadAttention(8, 2), bf.zeros(4, 3, 8)
    with pytest.raises(ValueError, match=r"a key \(4, 2, 8\)"):
        layer(x, x[:, :2], x[:, :2])
    with pytest.raises(ValueError, match=r"key_padding_mask must have shape \(3, 4\)"):
        layer(x, x, x, bf.zeros(4, 3))
    with pytest.raises(TypeError, match="attn_mask must be boolean or floating"):
        layer(x, x, x, attn_mask=bf.zeros(4, 4, dtype="int64"))


def test_the_causal_hint_does_not_replace_the_mask_when_weights_are_needed(dev):
    layer, x = layers.MultiheadAttention(4, 2, device=dev), bf.randn(3, 4, device=dev)
    hides_the_past = bf.ones(3, 3, device=dev).tril(-1).bool()
    _, weights = layer(x, x, x, attn_mask=hides_the_past, is_causal=True)
    assert (weights == 0).equal(hides_the_past)
