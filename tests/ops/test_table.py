"""Every row of tests/op_table on every device: against PyTorch, and against finite differences."""

import zlib

import numpy as np
import pytest
from op_table import all_cases

import blobflow as bf
from blobflow import ops

CASES = all_cases()
DRAWS = 3
TOLERANCES = {"float64": 1e-9, "float32": 2e-5, "float16": 6e-3, "bfloat16": 4e-2}
NOISE = 1e-12  # of float64, where the true value is 0

every_case = pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)


def draw_inputs(case, draw, dtype="float64"):
    rng = np.random.default_rng([zlib.crc32(case.name.encode()), draw])
    letters = sorted({size for spec in case.inputs for size in spec.shape if isinstance(size, str)})
    # The last draw has the smallest sizes, where the edge cases are.
    smallest = draw == DRAWS - 1
    sizes = {letter: case.smallest if smallest else int(rng.integers(2, 8)) for letter in letters}
    arrays = [
        np.asarray(spec.draw(rng, tuple(sizes.get(size, size) for size in spec.shape), sizes))
        for spec in case.inputs
    ]
    return [array.astype(dtype) if array.dtype.kind == "f" else array for array in arrays]


def upload(array, dev, strided, requires_grad):
    """A leaf, and the input made of it: itself, or a misaligned view with its strides reversed."""
    if not strided:
        leaf = bf.tensor(array, dev, requires_grad=requires_grad)
        return leaf, leaf, lambda grad: grad
    padded = np.stack([array.T, array.T], axis=-1)
    leaf = bf.tensor(padded, dev, requires_grad=requires_grad)
    return leaf, leaf[..., 1].T, lambda grad: grad[..., 1].T


def as_list(outputs):
    return list(outputs) if isinstance(outputs, (tuple, list)) else [outputs]


def weights_for(output, index):
    """The gradient fed to an output. Every dtype holds these values exactly."""
    return np.random.default_rng(index).integers(1, 9, tuple(output.shape)) / 4 - 1.125


def run_ours(case, arrays, dev, strided=False):
    uploaded = [
        upload(array, dev, strided, spec.differentiable)
        for array, spec in zip(arrays, case.inputs, strict=True)
    ]
    outputs = as_list(case.function(ops, *(tensor for _, tensor, _ in uploaded)))
    terms = [
        (output * bf.tensor(weights_for(output, index), dev, output.dtype)).sum()
        for index, output in enumerate(outputs)
        if output.requires_grad
    ]
    if terms:
        sum(terms).backward()
    grads = [None if leaf.grad is None else pick(leaf.grad.numpy()) for leaf, _, pick in uploaded]
    return [output.numpy() for output in outputs], grads


def run_torch(case, arrays):
    torch = pytest.importorskip("torch")

    class Namespace:
        def __getattr__(self, name):
            return getattr(torch.nn.functional, name, None) or getattr(torch, name)

    inputs = [
        torch.tensor(
            array if array.dtype.kind in "biu" else array.astype(float),
            requires_grad=spec.differentiable,
        )
        for array, spec in zip(arrays, case.inputs, strict=True)
    ]
    outputs = as_list((case.reference or case.function)(Namespace(), *inputs))
    terms = [
        (output * torch.tensor(weights_for(output, index))).sum()
        for index, output in enumerate(outputs)
        if output.requires_grad
    ]
    if terms:
        sum(terms).backward()
    grads = [None if tensor.grad is None else tensor.grad.numpy() for tensor in inputs]
    return [output.detach().numpy() for output in outputs], grads


def assert_all_close(ours, theirs, tolerance, what):
    assert len(ours) == len(theirs)
    for index, (found, expected) in enumerate(zip(ours, theirs, strict=True)):
        assert (found is None) == (expected is None), f"{what} {index}"
        if expected is not None:
            assert found.shape == expected.shape, f"{what} {index}"
            assert (found.dtype.kind in "biu") == (expected.dtype.kind in "biu"), f"{what} {index}"
            expected = expected.astype(float)
            scale = np.abs(expected[np.isfinite(expected)]).max(initial=0)
            allowed = tolerance * scale + NOISE
            np.testing.assert_allclose(
                found.astype(float), expected, 0, allowed, err_msg=f"{what} {index}"
            )


def test_zeros_do_not_pass_for_small_values():
    with pytest.raises(AssertionError, match="gradient 0"):
        assert_all_close([np.zeros(2)], [np.full(2, 1e-6)], TOLERANCES["bfloat16"], "gradient")


def check_against_torch(case, dev, draw, dtype):
    arrays = draw_inputs(case, draw, dtype)
    expected_outputs, expected_grads = run_torch(case, arrays)
    outputs, grads = run_ours(case, arrays, dev, strided=draw == 1)
    assert_all_close(outputs, expected_outputs, TOLERANCES[dtype], "output")
    assert_all_close(grads, expected_grads, TOLERANCES[dtype], "gradient")


@every_case
def test_values_and_gradients_equal_pytorch_in_float64(case, dev):
    for draw in range(DRAWS):
        check_against_torch(case, dev, draw, "float64")


@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16"])
@pytest.mark.parametrize("case", [c for c in CASES if c.narrow], ids=lambda case: case.name)
def test_narrower_floats_come_as_close_as_their_precision(case, dtype, dev):
    # On CUDA the second run on the same layouts, which is the checked one, follows a script.
    run_ours(case, [x * x if x.dtype == dtype else x for x in draw_inputs(case, 0, dtype)], dev)
    check_against_torch(case, dev, 0, dtype)


@pytest.mark.parametrize(
    "case",
    [case for case in CASES if any(spec.differentiable for spec in case.inputs)],
    ids=lambda case: case.name,
)
def test_gradients_equal_finite_differences(case, dev):
    arrays = draw_inputs(case, 0)
    _, grads = run_ours(case, arrays, dev)
    rng, step = np.random.default_rng(0), 1e-6

    def objective(index, change):
        moved = [array + change if i == index else array for i, array in enumerate(arrays)]
        outputs = as_list(case.function(ops, *(bf.tensor(array, dev) for array in moved)))
        return sum(
            (output.numpy() * weights_for(output, i)).sum()
            for i, output in enumerate(outputs)
            if output.dtype.kind == "f"
        )

    for index, spec in enumerate(case.inputs):
        if spec.differentiable:
            direction = rng.normal(size=arrays[index].shape)
            change = objective(index, step * direction) - objective(index, -step * direction)
            slope = (grads[index] * direction).sum()
            assert slope == pytest.approx(change / (2 * step), rel=1e-5, abs=1e-5)
