"""PyTorch's type promotion: known cases, and every pair of dtypes against PyTorch itself."""

import itertools
import operator

import numpy as np
import pytest

import blobflow as bf
from blobflow import ops

DTYPES = ["bool", "uint8", "int8", "int32", "int64", "float16", "bfloat16", "float32", "float64"]


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        ("uint8 / 255", "float32"),
        ("uint8.exp()", "float32"),
        ("int64 / int64", "float32"),
        ("int64 * 0.5", "float32"),
        ("int64 * np.float64(0.5)", "float32"),
        ("10000 ** (int64 / 8)", "float32"),
        ("float32 * int64", "float32"),
        ("float32.sum() / int64.sum()", "float32"),
        ("float32 * float64[0]", "float32"),
        ("float32[0] * float64[0]", "float64"),
        ("float32 * np.ones(2)", "float64"),
        ("bfloat16 * int64", "bfloat16"),
        ("bfloat16 * float32[0]", "bfloat16"),
        ("bfloat16 + float16", "float32"),
        ("int64 * float16[0]", "float16"),
        ("uint8 + int64[0]", "uint8"),
        ("uint8 + int8", "int16"),
        ("bool + 1", "int64"),
        ("bool.add(bool, alpha=2)", "bool"),
        ("bool.square()", "int64"),
        ("uint8.sum()", "int64"),
        ("uint8.cumsum(0)", "int64"),
        ("uint8.any()", "uint8"),
        ("bool.mean()", "float32"),
        ("int64.logsumexp(0)", "float32"),
        ("ops.cat([float16, int64])", "float16"),
        ("ops.stack([float32[0], int64[0]])", "float32"),
        ("ops.where(bool, int64, 0.5)", "float32"),
        ("ops.where(bool, bfloat16, float32[0])", "bfloat16"),
        ("int32.clamp(0.5, int64[0])", "float32"),
        ("bfloat16.add(int64, alpha=0.5)", "bfloat16"),
        ("bf.tensor([1, 2.5])", "float32"),
        ("bf.tensor([[], []])", "float32"),
        ("bf.tensor([np.ones(2), np.ones(2)])", "float64"),
        ("bf.tensor([float64[0], 1.0])", "float64"),
        ("bf.tensor([np.float16(1), 2])", "float16"),
    ],
)
def test_known_cases(expression, expected, dev):
    tensors = {name: bf.ones(2, device=dev, dtype=name) for name in DTYPES}
    assert eval(expression, {"bf": bf, "np": np, "ops": ops, **tensors}).dtype == expected


def test_arithmetic_is_done_in_the_promoted_dtype(dev):
    pixels = bf.tensor([20, 200], dev, "uint8")
    assert pixels[0].exp().item() == pytest.approx(np.exp(20))
    assert bf.zeros(2, device=dev, dtype="int64").add(pixels, alpha=2).tolist() == [40, 400]
    assert bf.zeros(2, device=dev).sub_(pixels, alpha=2).tolist() == [-40, -400]
    assert (pixels.sum() - 221).item() == -1


def test_comparisons_round_floats_and_never_wrap_integers(dev):
    tenth = bf.full((1,), 0.1, dev, "bfloat16")
    assert (tenth == bf.tensor(0.1, dev)).item()
    assert not (tenth == bf.tensor([0.1], dev)).item()
    pixels = bf.tensor([0, 255], dev, "uint8")
    for limit in (256, bf.tensor(256, dev)):
        assert (pixels < limit).tolist() == [True, True]


def test_a_gradient_has_the_dtype_of_its_tensor(dev):
    scale = bf.tensor(2.0, dev, requires_grad=True)
    x = bf.tensor([1, 2], dev, "bfloat16", requires_grad=True)
    (x * scale * bf.tensor([3, 4], dev)).sum().backward()
    assert (scale.grad.dtype, scale.grad.item()) == ("float32", 11)
    assert (x.grad.dtype, x.grad.tolist()) == ("bfloat16", [6, 8])


def test_integers_that_no_dtype_holds_are_refused(dev):
    with pytest.raises(TypeError, match="int64 and uint64"):
        bf.ones(2, device=dev, dtype="uint64") + bf.ones(2, device=dev, dtype="int64")


BINARY = {
    **{
        name: lambda lib, a, b, name=name: getattr(operator, name)(a, b)
        for name in ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "and_", "lshift")
    },
    **{
        name: lambda lib, a, b, name=name: getattr(operator, name)(a.clone(), b)
        for name in ("iadd", "imul", "itruediv", "ipow")
    },
    "eq": lambda lib, a, b: a == b,
    "lt": lambda lib, a, b: a < b,
    "alpha": lambda lib, a, b: lib.sub(a, b, alpha=3),
    "maximum": lambda lib, a, b: lib.maximum(a, b),
    "clamp": lambda lib, a, b: lib.clamp(a, min=b),
    "where": lambda lib, a, b: lib.where(a > 2, a, b),
    "stack": lambda lib, a, b: lib.stack([a, b]),
}


@pytest.mark.parametrize("name", BINARY)
def test_every_pair_of_operands_against_pytorch(name, dev):
    torch = pytest.importorskip("torch")
    # On a GPU each pair of dtypes compiles a kernel.
    dtypes = ["uint8", "int64", "bfloat16", "float32"] if isinstance(dev, bf.CUDA) else DTYPES
    pairs = [(number, number) for number in (True, 3, 2.7)]
    for dtype, values in itertools.product(dtypes, ([1.3, 2.7, 5], 2.7)):
        theirs = torch.tensor(values, dtype=torch.float64).to(getattr(torch, dtype))
        pairs.append((bf.tensor(theirs.tolist(), dev, dtype), theirs))
    compared = 0
    for (a, their_a), (b, their_b) in itertools.product(pairs, pairs):
        try:
            expected = BINARY[name](torch, their_a, their_b)
        except (RuntimeError, TypeError, AttributeError):
            continue
        if not (isinstance(a, bf.Tensor) or isinstance(b, bf.Tensor)):
            continue
        if "pow" in name and expected.dtype == torch.bool:  # we refuse the power of a boolean
            continue
        found, case = BINARY[name](ops, a, b), f"{their_a!r} and {their_b!r}"
        assert f"torch.{found.dtype}" == str(expected.dtype), case
        tolerance = 4 * torch.finfo(expected.dtype).eps if expected.is_floating_point() else 0
        scale = 3 if "sub" in name or name == "alpha" else 0  # a difference has its terms' error
        np.testing.assert_allclose(
            found.double().numpy(), expected.double(), tolerance, tolerance * scale, err_msg=case
        )
        compared += 1
    assert compared >= 20
