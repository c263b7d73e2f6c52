"""What becomes one kernel, what must not, and what `explain` says of it."""

import numpy as np
import pytest
from support.fusing import fuse_as_in_a_graph, replayed, tasks_of

import blobflow as bf
from blobflow import ops


@pytest.fixture
def merging(dev, kind, monkeypatch):
    """Each device, with the fusions that CUDA has."""
    if kind != "cuda":
        fuse_as_in_a_graph(monkeypatch.setattr)
    return dev


def test_a_chain_through_views_and_casts_is_one_task_without_temporaries(dev):
    def chain(x, y):
        return [((x.T * 2).bfloat16().reshape(-1, 4, 2).float() + y).tanh()]

    stats = replayed(chain, bf.randn(8, 6, device=dev).T, bf.randn(2, device=dev)).stats()
    assert (stats["tasks"], stats["temporary_bytes"]) == (1, 0)


@pytest.mark.parametrize("shape", [(300_001,), (3, 70_000), (700, 5, 40)])
def test_large_inputs_are_cut_into_tiles(dev, shape):
    x, y = bf.randn(*shape, device=dev), bf.randn(shape[-1], device=dev)
    assert replayed(lambda x, y: [(x * y).exp() - x], x, y).stats()["tasks"] == 1
    assert replayed(lambda x, y: [(x * y).sum(-1)], x, y).stats()["tasks"] == 1
    assert replayed(lambda x, y: [(x * y).mean(0)], x, y).stats()["tasks"] == 1


@pytest.mark.parametrize("width", [3, 20, 576, 4100])
def test_a_norm_of_plain_ops_is_one_kernel(merging, width):
    def norm(x, residual, weight):
        x = x + residual
        centred = x - x.mean(-1, keepdim=True)
        scale = ops.rsqrt(centred.pow(2).mean(-1, keepdim=True) + 1e-5)
        return x, (centred * scale * weight).bfloat16()

    inputs = [bf.randn(*shape, device=merging) for shape in ((3, 7, width), (7, width), (width,))]
    assert replayed(norm, *inputs).stats()["tasks"] == 1


def test_a_rotary_embedding_is_one_kernel_each_way(merging):
    cos, sin = (bf.randn(5, 16, device=merging) for _ in range(2))
    x, grad = (bf.randn(2, 5, 3, 16, device=merging) for _ in range(2))
    x.requires_grad_()

    def forward(grad):
        heads = x.transpose(1, 2)
        return [heads * cos + ops.cat([-heads[..., 8:], heads[..., :8]], -1) * sin]

    def backward(grad):
        x.grad = None
        forward(grad)[0].backward(grad.transpose(1, 2))
        return [x.grad]

    with bf.no_grad():
        assert replayed(forward, grad).stats()["tasks"] == 1
    assert replayed(backward, grad).stats()["tasks"] == 1  # nothing reads the forward result


def test_repeated_work_is_done_once(merging):
    step = replayed(lambda x: [x.exp() * 2, x.exp() * 2], bf.randn(9, device=merging))
    assert step.stats()["tasks"] == 1


def test_a_value_keeps_what_its_input_was(merging):
    state = bf.arange(6.0, device=merging)

    @bf.capture
    def step():
        before = state * 2
        state[1:].copy_(before[:-1])
        state.add_(1)
        return before + state

    expected = np.arange(6.0)
    for _ in range(5):
        before = expected * 2
        expected = np.concatenate([expected[:1], before[:-1]]) + 1
        assert step().tolist() == (before + expected).tolist()


def test_an_op_that_can_fail_runs_even_if_nothing_reads_it(fresh):
    @bf.capture
    def step(x):
        x // x
        return x + 1

    for _ in range(3):
        step(bf.ones(3, dtype="int64", device=fresh))
    step(bf.zeros(3, dtype="int64", device=fresh))
    with pytest.raises(bf.TaskError, match="by zero"):
        fresh.sync()


@pytest.mark.parametrize("kind", ["cpu", "sim"])
def test_a_failure_reaches_what_it_would_in_a_plain_call(fresh):
    step = bf.capture(lambda x, y: (x * 2, x * 2 + y, ops.cat([x + 1, y + 1])[:4] * 3))
    x, y = (bf.ones(4, device=fresh) for _ in range(2))
    for _ in range(3):
        step(x, y)
    fresh.exec(lambda ctx: 1 / 0, writes=[y])
    spared, *reached = step(x, y)
    assert spared.tolist() == [2] * 4
    for result in reached:
        with pytest.raises(bf.TaskError, match="ZeroDivisionError"):
            result.tolist()


def test_explain_gives_ops_lines_bytes_and_obstacles(dev):
    def step(x):
        y = x.exp() * 2
        return [y @ x]

    assert bf.capture(step).explain() == "step has no recording yet"
    text = replayed(step, bf.randn(4, 4, device=dev)).explain()
    line = step.__code__.co_firstlineno + 1
    assert text.splitlines()[:2] == [
        "2 tasks do the work of 3 ops, and move 320 bytes",
        "    1. 128 bytes",
    ]
    assert text.count(f"test_fusion.py:{line}") == 2
    assert "not fused with the next: 'matmul' has a kernel or function of its own" in text


def test_a_softmax_of_plain_ops_is_one_kernel(merging):
    def softmax(x):
        weights = (x - x.amax(-1, keepdim=True)).exp()
        return [weights / weights.sum(-1, keepdim=True)]

    assert replayed(softmax, bf.randn(9, 50, device=merging)).stats()["tasks"] == 1


@pytest.mark.parametrize("keys", [49, 64])
def test_a_softmax_joins_the_scale_and_the_mask_around_it(merging, keys):
    def weights(scores, bias, hidden, grad):
        scores = scores.detach().requires_grad_()
        result = (scores * 0.125 + bias).masked_fill(hidden, -1e9).softmax(-1).bfloat16()
        result.backward(grad)
        return result.detach(), scores.grad

    scores, bias = bf.randn(3, 5, keys, device=merging), bf.randn(5, keys, device=merging)
    step = replayed(weights, scores, bias, bias > 1, scores.bfloat16())
    assert step.stats()["tasks"] == 1


@pytest.mark.parametrize("shape", [(5, 3), (700, 24), (3000, 130)])
def test_sums_of_columns_join_the_op_that_makes_their_terms(merging, shape):
    def sums(x, grad):
        inner = x.sigmoid() * grad
        return inner, inner.sum(0).bfloat16(), (inner * x).mean(0), x.amin(0)

    inputs = [bf.randn(*shape, device=merging) for _ in range(2)]
    assert replayed(sums, *inputs).stats()["tasks"] == 1


def test_a_sum_of_columns_is_not_used_before_it_is_known(merging):
    step = replayed(lambda x: [x - x.mean(0)], bf.randn(300, 8, device=merging))
    assert tasks_of(step) == ["mean", "sub"]


def test_dropout_joins_its_neighbours(dev):
    step = bf.capture(lambda x, skip: ops.dropout(x.tanh(), 0.25) + skip)
    x, skip = bf.ones(4000, device=dev), bf.zeros(4000, device=dev)
    results = [step(x, skip).numpy() for _ in range(4)]
    assert tasks_of(step) == ["dropout mask", "tanh, dropout, add"]
    assert (results[2] != results[3]).any()
    np.testing.assert_allclose(np.unique(results[3]), [0, np.tanh(1) / 0.75], rtol=1e-6)


def test_changes_in_place_are_one_task_also_outside_a_graph(dev):
    def update(state, grad):
        state.mul_(0.5).add_(grad * grad).clamp_(max=3)

    grad, step = bf.randn(50, device=dev), bf.capture(update)
    states = bf.ones(50, device=dev), bf.ones(50, device=dev)
    for _ in range(4):
        step(states[0], grad), update(states[1], grad)
    assert step.stats()["tasks"] == 1 and states[0].equal(states[1])


@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "float64", "int32"])
def test_numbers_that_change_are_fused_like_constants(dev, dtype):
    def update(x, rate, start):
        return (x * rate + bf.full(5, start, dev, dtype)).clamp(max=rate * 9)

    step, x = bf.capture(update), bf.arange(5, device=dev).to(dtype)
    for call in range(1, 7):
        numbers = (call, -call) if dtype == "int32" else (1 / (call + 2), 0.1 * call)
        assert step(x, *numbers).numpy().tobytes() == update(x, *numbers).numpy().tobytes()
    stats = step.stats()
    assert (stats["recordings"], stats["tasks"], stats["live_tasks"]) == (1, 1, 0)


def test_a_users_optimizer_is_fused_while_its_rate_and_count_change(merging):
    class Adamax(bf.optim.Optimizer):
        @bf.no_grad()
        def step(self):
            for group in self.param_groups:
                for weight in group["params"]:
                    state = self.state[weight]
                    if not state:
                        state.update(step=0, mean=bf.zeros_like(weight), top=bf.ones_like(weight))
                    state["step"] += 1
                    state["mean"].lerp_(weight.grad, 0.1)
                    state["top"].copy_(bf.maximum(state["top"] * 0.99, weight.grad.abs()))
                    size = group["lr"] / (1 - 0.9 ** state["step"])
                    weight.addcdiv_(state["mean"], state["top"], value=-size)

    def trained(wrap):
        weight = bf.linspace(-1, 1, 40, device=merging).requires_grad_()
        optimizer = Adamax([weight], {"lr": 0.1})

        @wrap
        def step():
            weight.grad = weight.detach().cumsum(0)
            optimizer.step()

        for _ in range(6):
            step()
            optimizer.param_groups[0]["lr"] *= 0.9
        return step, weight.numpy().tobytes()

    with pytest.warns(RuntimeWarning, match="Python"):
        step, found = trained(bf.capture)
    assert found == trained(lambda step: step)[1]
    assert (len(tasks_of(step)), step.stats()["live_tasks"]) == (2, 0)
