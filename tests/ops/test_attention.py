import itertools

import numpy as np
import pytest
from ops.cudnn_watch import PASSES, watch_cudnn

import blobflow as bf
from blobflow import ops
from blobflow.ops.neural.attention import _as_bias

attend = ops.scaled_dot_product_attention


def outcome(device, dtype, causal, keys=24):
    """The output and the gradients, for heads that are views of (batch, length, heads, size)."""
    rng = np.random.default_rng(0)
    *arrays, grad = (rng.integers(-8, 9, (2, n, 3, 16)) / 8 for n in (24, keys, keys, 24))
    leaves = [bf.tensor(array, device, dtype, requires_grad=True) for array in arrays]
    out = attend(*(leaf.transpose(1, 2) for leaf in leaves), is_causal=causal).transpose(1, 2)
    out.backward(bf.tensor(grad, device))
    return [out, *(leaf.grad for leaf in leaves)]


def assert_right(results, causal, keys=24):
    for found, expected in zip(results, outcome("cpu", "float64", causal, keys), strict=True):
        np.testing.assert_allclose(found.numpy().astype(float), expected.numpy(), atol=3e-2)


@pytest.mark.parametrize("causal", [False, True])
def test_mixed_precision_gives_bfloat16_and_float32_gradients(dev, causal):
    with bf.precision("bfloat16"):
        results = outcome(dev, "float32", causal, keys=40)
    assert [x.dtype.name for x in results] == ["bfloat16", *["float32"] * 3]
    assert_right(results, causal, keys=40)


@pytest.mark.gpu
@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32"])
@pytest.mark.parametrize("causal", [False, True])
def test_on_cuda_both_passes_run_on_cudnn(dtype, causal, monkeypatch):
    answers = watch_cudnn(monkeypatch, "attention")
    with bf.precision("bfloat16"):
        results = outcome("cuda:0", dtype, causal)
    assert_right(results, causal)
    assert answers == [True, True]


@pytest.mark.gpu
@pytest.mark.parametrize("declined", [PASSES[:1], PASSES[1:], PASSES], ids="+".join)
@pytest.mark.parametrize("causal", [False, True])
def test_either_pass_is_right_when_cudnn_declines_it(declined, causal, monkeypatch):
    answers = watch_cudnn(monkeypatch, "attention", *declined)
    assert_right(outcome("cuda:0", "bfloat16", causal), causal)
    assert answers == [name not in declined for name in PASSES]


def masks(keys):
    rng = np.random.default_rng(1)
    padding = np.arange(keys) < np.array([keys, keys - 7])[:, None, None, None]
    window = np.tri(24, keys, dtype=bool) & ~np.tri(24, keys, -5, dtype=bool)
    blind = rng.random((2, 4, 24, keys)) < 0.5
    blind[1, 2, 3] = False
    return {
        "padding": padding,
        "window": window,
        "a blind query": blind,
        "lowest number": np.where(padding, 0, np.finfo("float32").min).astype("float32"),
        "learned": rng.integers(-8, 9, (4, 24, keys)).astype("float32") / 4,
        "learned for each sample": np.where(blind, 0.5, -np.inf).astype("float32"),
    }


def masked_outcome(device, dtype, mask, learned, key_heads, shift=0):
    """With `shift`, all scores are about that much below 0."""
    rng, keys = np.random.default_rng(0), mask.shape[-1]
    shapes = (4, 24), (key_heads, keys), (key_heads, keys), (4, 24)
    *arrays, grad = (rng.integers(-8, 9, (2, *shape, 16)) / 8 for shape in shapes)
    arrays[0][..., 0], arrays[1][..., 0] = 1, -4 * shift
    leaves = [bf.tensor(array, device, dtype, requires_grad=True) for array in arrays]
    leaves.append(bf.tensor(mask, device, requires_grad=learned))
    out = attend(*leaves, enable_gqa=True)
    out.backward(bf.tensor(grad, device, dtype))
    results = [out, *(leaf.grad for leaf in leaves if leaf.requires_grad)]
    results[1] = results[1][..., 1:]  # which the shift would magnify the rounding of
    return [x.detach().numpy().astype(float) for x in results]


@pytest.mark.parametrize("name", masks(24))
@pytest.mark.parametrize(("keys", "key_heads", "dtype"), [(24, 4, "float16"), (37, 2, "bfloat16")])
def test_masks_and_grouped_heads(dev, name, keys, key_heads, dtype):
    problem = masks(keys)[name], name.startswith("learned"), key_heads
    results = masked_outcome(dev, dtype, *problem), masked_outcome("cpu", "float64", *problem)
    for found, expected in zip(*results, strict=True):
        np.testing.assert_allclose(found, expected, 2e-2, 4e-2)


@pytest.mark.gpu
@pytest.mark.parametrize("name", masks(24))
@pytest.mark.parametrize("keys", [64, 192])
def test_masks_run_on_cudnn_also_with_very_negative_scores(name, keys, monkeypatch):
    monkeypatch.setattr("blobflow.backends.attention.COMMON_USES", 0)
    answers = watch_cudnn(monkeypatch, "attention")
    problem = masks(keys)[name], name.startswith("learned"), 2, 128
    results = (
        masked_outcome("cuda:0", "bfloat16", *problem),
        masked_outcome("cpu", "float64", *problem),
    )
    for found, expected in zip(*results, strict=True):
        np.testing.assert_allclose(found, expected, 2e-2, 4e-2)
    assert answers == [True, True]


@pytest.mark.parametrize("keys", [48, 49])
@pytest.mark.parametrize("order", list(itertools.permutations(range(3))))
def test_a_bias_gets_aligned_rows_whatever_its_masks_order(order, keys):
    values = np.random.default_rng(0).integers(-8, 1, (3, 5, keys)).astype("float32")
    values[..., 0] = 0
    mask = bf.tensor(values.transpose(order).copy(), "cpu").permute(*np.argsort(order).tolist())
    bias, _ = _as_bias(mask, 5, keys, bf.float16)
    *_, head, row, key = bias._layout.strides
    assert (head % 8, row % 8, key) == (0, 0, 1)
    assert bias[0].tolist() == values.tolist()


def test_a_table_of_relative_positions_as_the_mask(dev):
    """Swin's has the heads last in memory, and rows of 49."""
    rng = np.random.default_rng(0)
    x, table = (rng.integers(-8, 9, shape) / 8 for shape in ((2, 3, 49, 16), (49, 49, 3)))

    def gradient(device, dtype):
        q, leaf = bf.tensor(x, device, dtype), bf.tensor(table, device, dtype, requires_grad=True)
        attend(q, q, q, leaf.permute(2, 0, 1)).backward(q)
        return leaf.grad.numpy().astype(float)

    np.testing.assert_allclose(gradient(dev, "bfloat16"), gradient("cpu", "float64"), 2e-2, 4e-2)


def test_both_passes_drop_the_same_weights_and_each_call_others(dev):
    x = bf.zeros(2, 3, 32, 32, device=dev, dtype="bfloat16")
    eye = bf.eye(32, device=dev).expand(2, 3, 32, 32).to("bfloat16")

    @bf.capture
    def step():
        value = eye.clone().requires_grad_()
        weights = attend(x, x, value, dropout_p=0.5)
        weights.backward(eye)
        return weights.detach(), value.grad

    seen = set()
    for _ in range(4):
        weights, grad = (each.numpy().astype(float) for each in step())
        assert set(weights.flat) == {0, 2 / 32} and np.array_equal(weights.mT, grad)
        assert (weights == 0).mean() == pytest.approx(0.5, abs=0.03)
        seen.add(weights.tobytes())
    assert len(seen) == 4


@pytest.mark.gpu
def test_a_deterministic_device_runs_cudnn_and_repeats_its_bits(make_device, monkeypatch):
    answers, device = watch_cudnn(monkeypatch, "attention"), make_device("cuda", deterministic=True)
    problem = masks(1024)["padding"], False, 2
    first, second = (masked_outcome(device, "bfloat16", *problem) for _ in range(2))
    assert all(map(np.array_equal, first, second)) and all(answers) and len(answers) >= 4


def test_a_query_that_sees_no_key_gives_zeros(dev):
    x = bf.ones(2, 4, device=dev, requires_grad=True)
    out = attend(x, x, x, bf.tensor([[True, False], [False, False]], dev))
    out.sum().backward()
    assert out.tolist() == x.grad.tolist() == [[1] * 4, [0] * 4]
    assert attend(x, x[:0], x[:0]).tolist() == [[0] * 4] * 2


def test_dropout_applies_to_the_weights(dev):
    x = bf.zeros(64, 8, device=dev)
    weights = attend(x, x, bf.tensor(np.eye(64), dev, "float32"), dropout_p=0.75).numpy()
    assert set(weights.flat) == {0, 4 / 64}
    assert (weights == 0).mean() == pytest.approx(0.75, abs=0.03)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda x: attend(x, x.T, x), ValueError, r"key \(3, 2\)"),
        (lambda x: attend(x[0], x, x), ValueError, r"query \(3,\)"),
        (lambda x: attend(x, x, x.to("float64")), TypeError, "value is float64"),
        (lambda x: attend(x, x, None), TypeError, "NoneType"),
        (lambda x: attend(x, x, x, x), ValueError, r"attn_mask of shape \(2, 3\)"),
        (lambda x: attend(x, x, x, bf.tensor([1, 0])), TypeError, "int64"),
        (lambda x: attend(x, x, x, x[:, :2], is_causal=True), ValueError, "not both"),
        (lambda x: attend(x, x, x, dropout_p=2), ValueError, "dropout_p"),
    ],
)
def test_bad_arguments(call, error, message):
    with pytest.raises(error, match=message):
        call(bf.ones(2, 3))


def test_scores_beyond_float16_do_not_overflow(dev):
    query = bf.full((1, 2), 300.0, dev, "float16")
    key, value = (bf.tensor(x, dev, "float16") for x in ([[300, 300], [0, 0]], [[1], [2]]))
    assert ops.scaled_dot_product_attention(query, key, value).tolist() == [[1]]


def by_blocks_and_whole(arrays, dtype, causal, device="cpu"):
    """A mask, even one that hides nothing, makes the CPU build the whole matrix of weights."""
    *inputs, grad = arrays
    seen = np.tri(grad.shape[2], inputs[1].shape[2], 0 if causal else 1000, dtype=bool)
    for options in ({"is_causal": causal}, {"attn_mask": bf.tensor(seen, device)}):
        leaves = [bf.tensor(array, device, dtype, requires_grad=True) for array in inputs]
        out = attend(*leaves, **options)
        out.backward(bf.tensor(grad, device, dtype))
        yield [out.detach().numpy(), *(leaf.grad.numpy() for leaf in leaves)]


@pytest.mark.parametrize("causal", [False, True])
@pytest.mark.parametrize(
    "sizes", [(8, 1, 1, 1), (45, 211, 7, 50), (205, 101, 64, 33), (9, 9, 512, 512)]
)
def test_blocks_on_the_cpu_equal_the_whole_matrix(sizes, causal, instruction_set, make_device):
    queries, keys, size, value_size = sizes
    rng = np.random.default_rng(0)
    shapes = (queries, size), (keys, size), (keys, value_size), (queries, value_size)
    arrays = [rng.normal(size=(2, 3, *shape)) for shape in shapes]
    for dtype, tolerance in (("float64", 1e-12), ("float32", 2e-5)):
        blocks, whole = by_blocks_and_whole(arrays, dtype, causal)
        for found, expected in zip(blocks, whole, strict=True):
            np.testing.assert_allclose(found, expected, tolerance, tolerance)
    alone = next(by_blocks_and_whole(arrays, "float32", causal, make_device("cpu", 1)))
    assert [each.tobytes() for each in alone] == [each.tobytes() for each in blocks]


def test_blocks_on_the_cpu_take_huge_and_missing_scores(instruction_set):
    arrays = [np.random.default_rng(0).random((1, 3, 200, 4)) + 1 for _ in range(4)]
    arrays[0][0, 0] *= 1e4
    arrays[1][0, 1, :150] = -np.inf
    arrays[1][0, 2, 170] = np.nan
    blocks, whole = by_blocks_and_whole(arrays, "float64", True)
    assert not blocks[0][0, 1, :150].any() and np.isnan(blocks[0][0, 2, 170:]).all()
    np.testing.assert_allclose(blocks[0], whole[0], 1e-9)
