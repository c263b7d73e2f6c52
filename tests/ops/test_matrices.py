"""The reference cases for tensors and math."""

import numpy as np
import pytest

import blobflow as bf
from blobflow import ops

M = np.arange(1, 7, dtype="float32").reshape(3, 2)


def test_a_new_tensor_reads_as_zeros(dev):
    p = ops.empty(3, 2, device=dev)
    p += bf.tensor(M, dev)
    assert p.tolist() == M.tolist()


def test_a_sum_written_into_its_own_operand(dev):
    a = bf.tensor(M, dev)
    before = a.clone()
    a.copy_(a + a.reshape(2, 3).T)
    assert a.tolist() == (M + M.reshape(2, 3).T).tolist()
    assert before.tolist() == M.tolist()
    assert a.fill_(2).sum().item() == 12


def test_elementwise_and_scalar_results(dev):
    a = bf.tensor([1.0, 2.0, 4.0], dev)
    assert ops.sub(ops.add(a, a), ops.mul(a, 3)).tolist() == [-1, -2, -4]
    assert ops.square(a).tolist() == [1, 4, 16]
    assert (8 / a).tolist() == [8, 4, 2]
    assert (ops.sum(a).item(), ops.dot(a, a).item()) == (7, 21)


@pytest.mark.parametrize("dtype", ["float64", "float32", "float16", "bfloat16"])
@pytest.mark.parametrize(("alpha", "beta"), [(1, 0), (2, 0), (0.5, -3)])
def test_gemm_is_one_task_even_with_a_transposed_operand(alpha, beta, dtype, dev):
    a, out = bf.tensor(M, dev, dtype), bf.full((2, 2), 2 if beta else np.nan, dev, dtype)
    submitted = dev.stats()["submitted"]
    assert ops.gemm(a.T, a, alpha, beta, out) is out
    assert dev.stats()["submitted"] == submitted + 1
    assert out.float().tolist() == (alpha * M.T @ M + beta * 2).tolist()


def test_gemm_of_a_column_and_a_row(dev):
    v = bf.tensor([[1.0, 2.0, 3.0, 4.0]], dev)
    assert ops.gemm(v.T, v).tolist() == np.outer([1, 2, 3, 4], [1, 2, 3, 4]).tolist()


def test_gemm_into_its_own_operand(dev):
    a = bf.tensor(M[:2], dev)
    assert ops.gemm(a, a.T, 1, 1, a).tolist() == (M[:2] @ M[:2].T + M[:2]).tolist()


def test_gemm_has_gradients(dev):
    a, c = (bf.tensor(x, dev, requires_grad=True) for x in (M, M[:2]))
    ops.gemm(a.T, bf.ones(3, 2, device=dev), 2, 3, c.clone()).sum().backward()
    assert a.grad.tolist() == [[4, 4]] * 3 and c.grad.tolist() == [[3, 3]] * 2


def test_dgmm(dev):
    m = bf.tensor(M, dev)
    assert ops.dgmm(m, m[1], "right").tolist() == (M @ np.diag(M[1])).tolist()
    assert ops.dgmm(m, m[:, 1], "left").tolist() == (np.diag(M[:, 1]) @ M).tolist()


@pytest.mark.parametrize(
    ("name", "op"),
    [("add", np.add), ("sub", np.subtract), ("mul", np.multiply), ("div", np.divide)],
)
def test_rows_and_columns_change_in_place(name, op, dev):
    by_row, by_column = bf.tensor(M, dev), bf.tensor(M, dev)
    getattr(ops, f"{name}_row")(by_row[1], by_row)
    getattr(ops, f"{name}_column")(bf.tensor(M[:, 1], dev), by_column)
    np.testing.assert_allclose(by_row.numpy(), op(M, M[1]), 1e-6)
    np.testing.assert_allclose(by_column.numpy(), op(M, M[:, 1:]), 1e-6)


def test_sums_of_rows_and_of_columns(dev):
    m = bf.tensor(M, dev)
    assert (ops.sum_rows(m).tolist(), ops.sum_columns(m).tolist()) == ([9, 12], [3, 7, 11])


def test_copy_with_offsets_between_devices(dev, make_device):
    there, back = bf.zeros(5, device=make_device("cpu")), bf.zeros(2, 2, device=dev)
    ops.copy(there, bf.tensor(M, dev), 3, 1, 2)
    assert there.tolist() == [0, 3, 4, 5, 0]
    ops.copy(back.T, there, 2, dst_offset=1, src_offset=2)
    assert back.tolist() == [[0, 5], [4, 0]]


@pytest.mark.parametrize(
    ("call", "text"),
    [
        (lambda m: ops.gemm(m, m), r"\(3, 2\) and \(3, 2\)"),
        (lambda m: ops.gemm(m, m.T, 1, 0, m), "does not fit"),
        (lambda m: ops.gemm(m, m.T, 1, 2), "beta=2"),
        (lambda m: ops.dgmm(m, m[0], "top"), "'top'"),
        (lambda m: ops.add_row(m[:, 0], m), r"\(3,\)"),
        (lambda m: ops.sum_rows(m[0]), "needs a matrix"),
        (lambda m: ops.copy(m, m, 4, 3), "dst_offset must be at most 2"),
    ],
)
def test_wrong_arguments_are_refused(call, text, dev):
    with pytest.raises(ValueError, match=text):
        call(bf.tensor(M, dev))


@pytest.mark.parametrize("side", [0, 1])
def test_a_transposed_operand_gets_its_gradient_without_a_copy(fresh, side):
    table = bf.tensor(np.stack([M, 2 * M]), fresh, requires_grad=True)
    other = bf.tensor(M[::-1].copy(), fresh).expand(2, 3, 2)
    chosen = table[bf.tensor([1, 1], fresh)].mT
    result = other @ chosen if side else chosen @ other
    with bf.trace() as trace:
        result.backward(result.detach())
    assert [task.name for task in trace.tasks] == ["matmul backward", "index backward"]
    a, b = M[::-1], 2 * M.T
    wanted = a.T @ (a @ b) if side else (b @ a) @ a.T
    assert table.grad.tolist() == [np.zeros((3, 2)).tolist(), (2 * wanted.T).tolist()]
