"""Small programs give PyTorch's values and gradients, at several sizes."""

import math

import pytest
from support.pytorch_models import Lambda, assert_close, assert_same, ours, tasks_of, torch, weight
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.checkpoint import checkpoint

import blobflow as bf

nn, F = torch.nn, torch.nn.functional


def through_a_view(m, x):
    y = x * m.w
    row = y[0]
    y.mul_(m.w)
    y[:, 1:].add_(1)
    return y + row


def on_a_copy(m, x):
    y = x * m.w
    z = y.t().reshape(-1)
    y.add_(2)
    z.relu_()
    return z + y.flatten()


def outside_autograd(m, x):
    y = x + m.w
    with torch.no_grad():
        y.clamp_(0, 1)
        scale = m.w.clone()
    m.w.data.mul_(0.9)
    return y * scale


def into_zeros(m, x):
    y = torch.zeros(x.shape[0], 6)
    before = y + x.sum()
    y[:, ::2] = x * m.w
    y[y > 1] = -1
    y[torch.tensor([0, 1]), torch.tensor([1, 3])] = m.w[:2]
    return y.unsqueeze_(0) + before


def by_size(m, x):
    rows = x.shape[0]
    y = x * m.w / rows + rows**-0.5 + torch.arange(rows)[:, None]
    return y[: rows // 2 + 1] if rows > 4 else y.repeat(2, 1)


def by_constants(m, x):
    places = torch.arange(x.shape[0])
    assert places.max() < 100
    return (x * m.w)[places % 2 == 0] * math.sqrt(len(places.tolist()))


def with_buffers(m, x):
    y = x * m.w * m.mean
    m.mean = 0.9 * m.mean + 0.1 * x.mean(0)
    m.count += 1
    return y * m.count


class Rounded(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, factor):
        ctx.save_for_backward(x)
        ctx.factor = factor
        return x.round()

    @staticmethod
    def backward(ctx, grad):
        return grad * ctx.factor * ctx.saved_tensors[0].cos() / grad.shape[0], None


class OnlyForward(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x + 1


def test_a_function_without_a_backward_is_refused_only_if_its_result_is_used():
    module = Lambda(lambda m, x, at: (x * m.w, OnlyForward.apply(m.w))[at], w=weight(3))
    model = assert_same(module, (torch.randn(3), 0))
    with pytest.raises(bf.UnsupportedError, match="no backward for OnlyForward"):
        model(bf.ones(3), 1)


rounded = Rounded.apply
PROGRAMS = {
    **{fn.__name__: fn for fn in (through_a_view, on_a_copy, outside_autograd, into_zeros)},
    **{fn.__name__: fn for fn in (by_size, by_constants, with_buffers)},
    "own_backward": lambda m, x: rounded(x * m.w, -2.0) * m.w,
    "checkpoint": lambda m, x: checkpoint(torch.sin, x * m.w, use_reentrant=False),
    "reentrant_checkpoint": lambda m, x: checkpoint(torch.sin, x * m.w, use_reentrant=True),
    "layer_drop_off": lambda m, x: x if torch.rand([]) < 0.0 else x * m.w,
    "vmap": lambda m, x: torch.vmap(lambda row: torch.outer(row, m.w).sum(0))(x),
    "einsum": lambda m, x: torch.einsum("ai,bi,i->ab", x, x, m.w),
    "decomposed": lambda m, x: F.normalize(F.logsigmoid(x * m.w)) + F.glu(x.repeat(1, 2)),
    "out": lambda m, x: torch.add(x, 1, out=torch.empty_like(x)) * m.w,
    "addmm": lambda m, x: (
        torch.addmm(m.w, x, m.w.expand(3, 3)) + torch.addmm(x, x, x.T @ x, beta=2)
    ),
    "statistics": lambda m, x: (x * m.w).std(0) + (x * m.w).var() + x.sort(0).values[0] + x.amax(),
    "losses": lambda m, x: F.smooth_l1_loss(x * m.w, x) + F.cross_entropy(x * m.w, x.argmax(1)),
    "rms_norm": lambda m, x: F.rms_norm(x, (3,), m.w),
}


@pytest.mark.parametrize("name", PROGRAMS)
def test_a_program(name):
    module = Lambda(PROGRAMS[name], w=weight(3), mean=torch.ones(3), count=torch.tensor(0))
    assert_same(module, *[(torch.randn(rows, 3),) for rows in (3, 7, 4, 3)])


@pytest.mark.parametrize("ends", [(0, 0, 9), (9, 9, 9), (1, 5, 9), (4, 8, 9), (2, 3, 6)])
def test_a_grouped_product(ends):
    module = Lambda(lambda m, x, ends: F.grouped_mm(x, m.w, offs=ends), w=weight(3, 4, 4))
    model, x = bf.from_torch(module), torch.randn(9, 4)
    found = model(x, torch.tensor(ends, dtype=torch.int32))
    parts = [part @ w for part, w in zip(x.tensor_split(ends), module.w, strict=False)]
    expected = F.pad(torch.cat(parts), (0, 0, 0, 9 - ends[-1]))
    assert_close(found, expected)
    for result in (found, expected):
        result.square().sum().backward()
    assert_close(model.w.grad, module.w.grad)


def test_a_grouped_product_moves_its_weights_in_16_bits_and_as_they_lie():
    module = Lambda(lambda m, x, ends: F.grouped_mm(x, m.w.mT, offs=ends), w=weight(3, 8, 4))
    model, x = bf.from_torch(module), torch.randn(9, 4)
    with bf.precision("bfloat16"), bf.trace() as trace:
        found = model(x, torch.tensor([1, 5, 9], dtype=torch.int32))
    names = [task.name for task in trace.tasks]
    assert "cast" not in names[names.index("matmul") - 2 : names.index("matmul")]
    parts = [part @ w.T for part, w in zip(x.tensor_split([1, 5]), module.w, strict=True)]
    expected = torch.cat(parts)
    found.float().square().sum().backward()
    expected.square().sum().backward()
    for one, other in ((found.float(), expected.detach()), (model.w.grad, module.w.grad)):
        assert abs(one.numpy() - other.numpy()).max() < 0.03 * other.abs().max()


def test_a_changed_input_is_changed_for_the_caller():
    x = bf.tensor([-1.0, 2.0])
    bf.from_torch(nn.ReLU(inplace=True))(x)
    assert x.tolist() == [0, 2]


@pytest.mark.parametrize(
    "forward", [lambda m, x: x.clone(), lambda m, x: m.kept.clone(), lambda m, x: torch.arange(2.0)]
)
def test_a_result_that_is_a_copy_may_be_changed(forward):
    model, x = bf.from_torch(Lambda(forward, kept=torch.arange(2.0))), bf.arange(2.0)
    model(x).add_(5)
    assert model(x).tolist() == [0, 1]


def masked_encoder():
    encoder = nn.TransformerEncoder(
        nn.TransformerEncoderLayer(4, 2, 8, 0.0), 2, enable_nested_tensor=False
    )
    mask = nn.Transformer.generate_square_subsequent_mask(9)
    return Lambda(lambda m, x: m.encoder(x, m.mask[: len(x), : len(x)]), encoder=encoder, mask=mask)


@pytest.mark.filterwarnings("ignore::FutureWarning")
@pytest.mark.parametrize(
    "make",
    [
        masked_encoder,
        lambda: Lambda(lambda m, x: m.layer(x)[0], layer=nn.LSTM(4, 3)),
        lambda: Lambda(lambda m, x: m.layer(x, x, x)[1], layer=nn.MultiheadAttention(4, 2)),
        lambda: nn.utils.spectral_norm(nn.Linear(4, 3)),
        lambda: nn.utils.parametrizations.weight_norm(nn.Linear(4, 3)),
        lambda: nn.Sequential(nn.Conv1d(2, 2, 3, padding="same"), nn.MaxPool1d(2), nn.PReLU()),
    ],
)
def test_pytorchs_layers(make):
    assert_same(make(), (torch.randn(3, 2, 4),), (torch.randn(4, 2, 4),))


def test_other_sizes_need_no_trace_unless_the_code_branches_on_them():
    model = assert_same(Lambda(by_size, w=weight(3)), *[(torch.randn(n, 3),) for n in (5, 9, 6)])
    assert model.traces == 1
    for rows in (2, 3, 4, 8):
        model(bf.ones(rows, 3))
    assert model.traces == 2


def test_the_sizes_of_images_become_symbols_once_they_vary():
    module = nn.Sequential(nn.Conv2d(1, 2, 3, 2), nn.Upsample(scale_factor=2), nn.Flatten())
    sizes = (2, 1, 8, 8), (3, 1, 8, 8), (2, 1, 9, 12), (4, 1, 13, 7)
    assert assert_same(module, *[(torch.randn(size),) for size in sizes]).traces == 2


def test_code_that_needs_plain_integers_is_traced_for_each_size():
    module = Lambda(lambda m, x: x * {2: 5.0, 3: 7.0}[x.shape[0]])
    assert assert_same(module, (torch.randn(2),), (torch.randn(3),), (torch.randn(2),)).traces == 2


def attention(m, x, window):
    places = torch.arange(x.shape[2])
    distance = places[:, None] - places
    batch, _, length, size = x.shape
    shared = x[:, :2][:, :, None].expand(batch, 2, 2, length, size).reshape(batch, 4, length, size)
    mask = ((distance >= 0) & (distance < window)).expand(batch, 1, -1, -1)
    return (
        F.scaled_dot_product_attention(x * m.w, shared, shared, mask).transpose(1, 2).contiguous()
    )


def test_attention_gets_a_mask_only_if_it_is_more_than_causal(dev, monkeypatch):
    calls = [(torch.randn(2, 4, length, 8), 5) for length in (3, 7, 4)]
    model = assert_same(Lambda(attention, w=weight(8)), *calls, device=dev)
    seen = []
    monkeypatch.setattr(
        bf.ops,
        "scaled_dot_product_attention",
        lambda *args, **options: (
            seen.append((args[3] is None, args[5], args[1].shape[1])) or args[0]
        ),
    )
    for x, window in calls:
        model(ours(x, dev), window)
    assert seen == [(True, True, 2), (False, False, 2), (True, True, 2)]


def test_a_call_has_no_needless_task_and_no_pytorch_op(dev):
    def forward(m, x):
        y = torch.addmm(m.bias, x.float().contiguous(), m.w).t().contiguous().clone()
        y += torch.arange(x.shape[0]).float().sqrt()
        return torch.cat([torch.tensor([]), F.dropout(y, 0.0)], 1)

    class Forbidden(TorchDispatchMode):
        def __torch_dispatch__(self, func, *args, **kwargs):
            raise AssertionError(func)

    model = bf.from_torch(Lambda(forward, w=weight(3, 4), bias=weight(4)), dev)
    x = bf.ones(5, 3, device=dev)
    model(x[:2])
    with Forbidden():
        model(x).sum().backward()
    assert [task.name for task in tasks_of(lambda: model(x), dev)] == ["linear", "add"]


def test_mixed_precision_is_ours_and_the_model_may_switch_it_off(dev):
    def forward(m, x, labels):
        hidden = m.layer(x)
        with torch.autocast("cuda", enabled=False):
            exact = x @ x.T
        loss = F.cross_entropy(hidden.float().view(-1, 8), labels)
        return hidden, exact, x.to(hidden.dtype), loss

    module, x, labels = Lambda(forward, layer=nn.Linear(8, 8)), torch.randn(4, 8), torch.arange(4)
    model, args = bf.from_torch(module, dev), (ours(x, dev), ours(labels, dev))
    with bf.precision("bfloat16"):
        found = model(*args)
    assert [each.dtype for each in found] == [bf.bfloat16, bf.float32, bf.bfloat16, bf.float32]
    assert_close(found[1], x @ x.T)
    assert_close(found[3], module(x, labels)[3], 2e-2)
    found[3].backward()
    assert model.layer.weight.grad.dtype == bf.float32
    assert_close(model(*args)[0], module.layer(x))


@pytest.mark.parametrize("count", [1, 2, 3])
@pytest.mark.parametrize("kind", ["Conv", "ConvTranspose"])
@pytest.mark.parametrize("batch", [(), (2,)])
def test_a_float32_bias_meets_a_bfloat16_input_in_mixed_precision(kind, count, batch):
    layer = getattr(nn, f"{kind}{count}d")
    module, x = nn.Sequential(layer(2, 3, 2), layer(3, 2, 2)), torch.randn(*batch, 2, *[4] * count)
    with bf.precision("bfloat16"):
        found = bf.from_torch(module)(ours(x))
    assert_close(found, module(x).bfloat16(), 0.03)
