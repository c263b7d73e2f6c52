import numpy as np
import pytest

import blobflow as bf

WEIGHTS = np.array([0.0, 1, 0, 3, 4, 2, 0])
DRAWS = 8000


def assert_shares(drawn, weights):
    shares = np.bincount(drawn.numpy().ravel(), minlength=len(weights)) / drawn.numel()
    np.testing.assert_allclose(shares, weights / weights.sum(), atol=0.025)
    assert not shares[weights == 0].any() and drawn.dtype == bf.int64


def test_draws_follow_the_weights(dev):
    weights = bf.tensor(WEIGHTS, dev, "float32")
    assert_shares(bf.multinomial(weights.expand(DRAWS, -1), 1), WEIGHTS)
    rows = bf.stack([weights, weights.flip(0)]).multinomial(DRAWS, replacement=True)
    assert_shares(rows[0], WEIGHTS)
    assert_shares(rows[1], WEIGHTS[::-1])


def test_without_replacement_no_index_comes_twice(dev):
    drawn = bf.tensor(WEIGHTS, dev).expand(DRAWS, -1).multinomial(4)
    assert_shares(drawn[:, 0], WEIGHTS)
    assert (np.sort(drawn.numpy()) == [1, 3, 4, 5]).all()


@pytest.mark.parametrize("row", [[0, 0, 0], [0, 0, 1], [1, 1, -1], [1, 1, np.nan], [1, 1, np.inf]])
def test_bad_weights_fail_the_task(dev, row):
    drawn = bf.tensor([row, [1.0, 1, 0]], dev).multinomial(2)
    with pytest.raises(bf.TaskError, match="multinomial needs weights"):
        drawn.numpy()


def test_a_permutation_follows_the_seed(dev):
    orders = []
    for seed in (1, 1, 2):
        dev.seed(seed)
        orders.append(bf.randperm(50, device=dev).tolist())
    assert orders[0] == orders[1] != orders[2] and sorted(orders[0]) == list(range(50))


def test_a_captured_step_sorts_and_draws_anew(dev):
    def sample(logits):
        best = logits.topk(3)
        return best.indices.gather(1, best.values.softmax(1).multinomial(1))

    runs = []
    for call in (sample, bf.capture(sample)):
        dev.seed(3)
        runs.append([call(bf.randn(4, 9, device=dev)).tolist() for _ in range(4)])
    assert runs[0] == runs[1]


def test_nan_sorts_as_the_largest(dev):
    assert bf.tensor([1, np.nan, -np.inf, np.inf], dev).topk(3).indices.tolist() == [1, 3, 0]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: x.topk(4), "k must .* 4"),
        (lambda x: x.multinomial(4), "4 of 3 without replacement"),
        (lambda x: x[None].multinomial(1), r"shape \(1, 2, 3\)"),
    ],
)
def test_what_cannot_be_picked_is_refused(dev, call, message):
    with pytest.raises(ValueError, match=message):
        call(bf.ones(2, 3, device=dev))
