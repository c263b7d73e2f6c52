"""An op that runs without Python, or at once on the caller's thread, gives the same bits."""

import numpy as np
import pytest
from support.gates import TIMEOUT, Gate, held
from support.tasks import explode

import blobflow as bf
from blobflow import layers, ops, train
from blobflow.backends.call import Call
from blobflow.backends.cpu import native
from blobflow.backends.cpu.bodies import body_of
from blobflow.backends.cpu.dry_run import run_dry
from blobflow.backends.elementwise import Formula


def written(target, source):
    target[0, 1:] = source[1, 1:]
    return target


def images(x, count=1):
    return x.reshape(count, 2, 2, -1)


def places(x, size):
    return (x.abs() * 1000).long() % size


def heads(x):
    return x.reshape(2, len(x) // 2, 2, -1).transpose(1, 2)


def with_rows(x, index, rows):
    x[index] = rows
    return x


CALLS = {
    "sum of two": lambda x, y: x + y,
    "a number": lambda x, y: x * 0.3 - 1,
    "negative zero": lambda x, y: 1 / (x.abs() * -0.0) + 1 / (x.abs() * 0.0).clamp(max=-1),
    "broadcast": lambda x, y: x[:, :1] * y[0],
    "transposed": lambda x, y: x.T.exp() + y.T,
    "a slice with gaps": lambda x, y: x[1::2, ::3] - y[:-1:2, ::3],
    "in place": lambda x, y: x.clone().mul_(y).add_(2),
    "into a slice": lambda x, y: written(bf.zeros_like(x), y),
    "casts": lambda x, y: (x.to("bfloat16") * y.to("float16").float() > 0).long(),
    "row sums": lambda x, y: (x * y).sum(1),
    "one long sum": lambda x, y: x.sum() + x.amax(),
    "layer norm": lambda x, y: ops.layer_norm(x, x.shape[1:], y[0], y[1]),
    "product": lambda x, y: x @ y.T,
    "linear": lambda x, y: ops.linear(x, y, y[:, 0]),
    "products of heads": lambda x, y: heads(x) @ heads(y).mT,
    "lookup": lambda x, y: x[places(y[:, :5], len(x)).int() - 2],
    "gather": lambda x, y: x.gather(1, places(y, x.shape[1])),
    "put": lambda x, y: with_rows(x.clone(), places(y[:, 0], len(x)), y),
    "index_add": lambda x, y: x.bfloat16().index_add(0, places(y[:, 0], 3), y.bfloat16()).float(),
    "scatter of integers": lambda x, y: (
        places(x, 9).int().scatter_reduce(1, places(y, 5), -places(y, 7).int(), "amin")
    ),
    "cross-entropy": lambda x, y: ops.cross_entropy(x, places(y[:, 0], 5), ignore_index=2),
    "pad": lambda x, y: ops.pad(x, (1, 2, 0, 3), value=2.0),
    "softmax": lambda x, y: x.softmax(1) + y.log_softmax(0),
    "convolution": lambda x, y: ops.conv2d(images(x), images(y[:3, :4], 3), y[0, :3], 2, 1),
    "an infinite weight": lambda x, y: ops.conv2d(images(x), images(y[:3, :4], 3) / 0, padding=1),
    "depthwise": lambda x, y: ops.conv2d(images(x), y[:4, :4].reshape(4, 1, 2, 2), groups=2),
    "pools": lambda x, y: ops.max_pool2d(images(x), 2) + ops.avg_pool2d(images(y), 2),
    "fixed statistics": lambda x, y: ops.batch_norm(x, y[0], y[1].abs(), y[2], y[3]),
    "attention": lambda x, y: ops.scaled_dot_product_attention(*[x[None, None, :, :8]] * 3),
}


@pytest.mark.parametrize("shape", [(4, 6), (16, 200), (8, 6000)], ids=str)
@pytest.mark.parametrize("name", CALLS)
def test_the_bits_are_those_of_the_first_call(name, shape, make_device):
    plain, checked = make_device("cpu"), make_device("cpu", check=True)
    arrays = np.random.default_rng(0).standard_normal((5, 2, *shape), np.float32)
    step = bf.capture(CALLS[name])
    for turn, (a, b) in enumerate(arrays):
        wanted = CALLS[name](bf.tensor(a, checked), bf.tensor(b, checked)).numpy().tobytes()
        x, y = bf.tensor(a, plain), bf.tensor(b, plain)
        with held(*[x.blob][: turn % 2]):  # or else it may run at once
            results = CALLS[name](x, y), step(x, y)
        assert [result.numpy().tobytes() for result in results] == [wanted] * 2


class Branches(layers.Module):
    def __init__(self):
        self.stem = layers.Conv2d(3, 8, 3, stride=2, padding=1)
        self.convs = layers.ModuleList(
            [layers.Conv2d(8, 8, 3, padding=1, groups=8), layers.Conv2d(8, 16, 1, groups=8)]
        )
        self.norms = layers.ModuleList(
            [layers.BatchNorm2d(8), layers.BatchNorm2d(16, momentum=None)]
        )
        self.up = layers.ConvTranspose2d(24, 8, 2, stride=2)

    def forward(self, x):
        x = ops.max_pool2d(self.stem(x).relu(), 2)
        parts = [norm(conv(x)).relu() for conv, norm in zip(self.convs, self.norms, strict=True)]
        x = ops.avg_pool2d(self.up(bf.cat(parts, 1)), 2)
        return ops.adaptive_avg_pool2d(x, 1).flatten(1).log_softmax(1)


class Words(layers.Module):
    def __init__(self):
        self.table, self.head = layers.Embedding(40, 16), layers.Linear(16, 40)
        self.block = layers.TransformerEncoderLayer(16, 2, 32, dropout=0.3, batch_first=True)

    def forward(self, tokens):
        hidden = self.block(self.table(tokens), bf.ones(12, 12, device=tokens.device).triu(1) > 0)
        return self.head(hidden).flatten(0, 1)


def pictures(device, dtype):
    return bf.randn(4, 3, 16, 16, device=device).to(dtype), bf.randint(8, (4,), device=device)


def sentences(device, dtype):
    return bf.randint(40, (3, 12), device=device), bf.randint(40, (36,), device=device)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("rule", ["SGD", "AdamW"])
@pytest.mark.parametrize(("kind", "batch"), [(Branches, pictures), (Words, sentences)])
def test_a_training_step_needs_no_python(kind, batch, rule, dtype, make_device):
    def trained(device, wrap):
        bf.manual_seed(0)
        model = kind().to(device, dtype)
        settings = {"momentum": 0.9, "dampening": 0.5} if rule == "SGD" else {}
        optimizer = getattr(train, rule)(model.parameters(), lr=0.1, **settings)

        @wrap
        def step(x, labels):
            optimizer.zero_grad()
            ops.cross_entropy(model(x), labels).backward()
            train.clip_grad_norm_(model.parameters(), 0.5)
            optimizer.step()

        for optimizer.lr in (0.1, 0.2, 0.1, 0.3, 0.05):
            step(*batch(device, dtype))
        return step, [x.numpy().tobytes() for x in model.state_dict().values()]

    step, found = trained(make_device("cpu"), bf.capture)
    assert found == trained(make_device("cpu", check=True), lambda fn: fn)[1]
    calls = [x for x in step._cache.recordings[0].recording.units if isinstance(x.fn, Call)]
    slow = [x.name for x in calls if not body_of(x.fn.kernel, x.fn.regions, x.fn.settings, True)]
    assert len(calls) > 20 and slow == []


def test_pending_replays_each_keep_their_own_random_key(make_device):
    def masks(device, wrap):
        x, total = bf.ones(500, device=device), bf.zeros(500, device=device)
        step = wrap(lambda: total.mul_(2).add_(ops.dropout(x * total.sign().exp(), 0.5) != 0))
        for _ in range(3):
            for _ in range(3):
                step()
            with held(total.blob):
                for _ in range(3):
                    step()
        return total.tolist()

    wanted = masks(make_device("cpu", seed=3, check=True), lambda fn: fn)
    assert masks(make_device("cpu", seed=3), bf.capture) == wanted and len(set(wanted)) > 400


@pytest.mark.parametrize("wrap", [bf.capture, lambda fn: fn], ids=["captured", "plain"])
@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x, index: x[index], "index {} is out of range for a dimension of size 3"),
        (ops.cross_entropy, "label {} is out of range for 5 classes"),
    ],
)
def test_a_body_names_the_value_that_is_out_of_range(call, message, wrap, make_device):
    device, call = make_device("cpu"), wrap(call)
    x = bf.ones(3, 5, device=device)
    for wrong in (5, -(2**40), 77):
        for _ in range(3):
            assert call(x, bf.tensor([0, 2, 1], device)).numpy().all()
        with pytest.raises(bf.TaskError, match=message.format(wrong)):
            call(x, bf.tensor([0, wrong, 1], device)).numpy()


def test_a_tiny_op_needs_no_worker_but_keeps_its_place(make_device):
    device = make_device("cpu", 1)
    x, y = bf.ones(4, device=device), bf.ones(4, device=device)
    for _ in range(2):
        x.add_(y).blob.wait()
    with Gate() as gate:
        device.exec(gate)
        gate.wait_until_entered()
        submitted = device.stats()["submitted"]
        x.add_(y).blob.wait(TIMEOUT)
        assert device.stats()["submitted"] == submitted + 1
        reading = device.exec(lambda ctx: ctx.read(x).tolist(), [x])
        x.add_(y)
    assert (reading.result(), x.tolist()) == ([4] * 4, [5] * 4)


def test_a_tiny_op_meets_failures_and_changes_of_saved_values(make_device):
    device = make_device("cpu")
    x, weight = bf.ones(4, device=device), bf.ones(4, device=device, requires_grad=True)
    for _ in range(3):
        loss = (x.add_(1) * weight).sum()
        device.sync()
    x.add_(1)
    with pytest.raises(bf.UsageError, match="in place"):
        loss.backward()
    device.exec(explode, writes=[x]).exception()
    with pytest.raises(bf.TaskError, match="explode"):
        x.add_(1).tolist()
    device.close()
    with pytest.raises(bf.UsageError, match="closed"):
        weight.detach().add_(1)


@pytest.mark.parametrize("captured", [False, True])
def test_a_check_that_fails_in_a_body_fails_its_task(captured, make_device):
    device = make_device("cpu")

    def divide(a, b):
        return a // b + 1

    divide = bf.capture(divide) if captured else divide
    a = bf.arange(1, 5, device=device)
    for divisor in (1, 2, 1, 2, 0, 2, 0, 1):
        result = divide(a, bf.full((4,), divisor, device=device))
        if divisor:
            assert result.tolist() == [value // divisor + 1 for value in range(1, 5)]
        else:
            with pytest.raises(bf.TaskError, match=rf"{__file__}.*ZeroDivisionError"):
                result.tolist()


def test_an_input_that_the_output_overlaps_is_read_first():
    for size in (8, 100_000):
        values = np.arange(size + 1.0)
        Formula(lambda a: a * 2).on_host([values[:-1], values[1:]], values.dtype)
        np.testing.assert_array_equal(values[1:], 2 * np.arange(size))


def test_a_dry_run_refuses_what_numpy_would_have_to_compute():

    geometry, double = ((4,), np.dtype(np.float32), 0, None), Formula(lambda a: a * 2)

    def through(middle):
        def kernel(ctx, x, out):
            double(ctx, x, half := middle(x), x.dtype)
            double(ctx, half, out, x.dtype)

        return run_dry(kernel, [None, None], {0: geometry, 1: geometry})

    assert through(lambda x: native.empty(x.shape, x.dtype, x)) is not None
    for middle in (lambda x: np.empty(x.shape, x.dtype), np.empty_like, np.exp, np.asarray):
        assert through(middle) is None
