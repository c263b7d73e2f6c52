from . import case, constant, distinct, integers, normal


def assigned(F, x, y):
    result = x * 2
    row = result[0]
    result[:, ::2] = y
    result[-1] *= x[0]
    return result + row


def updated(F, x, y):
    result = x + 1
    result *= y
    result += result.T
    result -= y
    result /= y * y + 1
    return result


def updated_by_copies(F, x, y):
    result = (x + 1) * y
    return (result + result.T - y) / (y * y + 1)


CASES = [
    case("add", lambda F, a, b: a + b, normal("n", 1, "m"), normal("k", "m")),
    case("add alpha", lambda F, a, b: F.add(a, b, alpha=3), normal("n", 8), normal("n", 1)),
    case("sub", lambda F, a, b: 2 - a - b, normal("n", "m"), normal()),
    case("mul", lambda F, a, b: 3 * a * b * a, normal("n", "m"), normal("m")),
    case("div", lambda F, a, b: a / (b * b + 1) + 2 / (a * a + 1), normal("n", 16), normal(16)),
    case("neg", lambda F, a: -a, normal("n"), smallest=0),
    case("relu", lambda F, a: F.relu(a), distinct("n", "m")),
    case("relu in place", lambda F, a: F.relu(a * 1, inplace=True), distinct("n", "m")),
    case("in-place operators", updated, normal("n", "n"), normal("n"), reference=updated_by_copies),
    case("slice assignment", assigned, normal("n", 5), normal(3)),
    case("sum", lambda F, a: a.sum(), normal("n", "m"), smallest=0),
    case("sum middle", lambda F, a: a.sum(1, keepdim=True), normal("n", "m", "k"), smallest=0),
    case("sum apart", lambda F, a: a.sum((0, 2)), normal("n", "m", "k")),
    case("sum long", lambda F, a: a.sum(), normal(20011)),
    case("sum long columns", lambda F, a: a.sum(0), normal(700, 40)),
    case("mean", lambda F, a: a.permute(0, 3, 1, 2).mean((2, 3)), normal("n", "m", 3, "k")),
    case("mean 0-d", lambda F, a: a.mean(), normal()),
    case("reshape", lambda F, a: a.transpose(0, 1).reshape(-1, 2), normal("n", 4, "m")),
    case("expand", lambda F, a: a.expand(3, -1, 4) * 2, normal("n", 1)),
    case("slices", lambda F, a: a[1:, None, ..., ::2][..., -1], normal(4, "n", "m")),
    case("clone", lambda F, a: a.T.clone(), normal("n", "m")),
    case("matmul", lambda F, a, b: a @ b.T, normal("n", "k"), normal("m", "k"), smallest=0),
    case("matmul batched", lambda F, a, b: a @ b, normal(2, 1, "n", "k"), normal(3, "k", "m")),
    case("matmul stacked", lambda F, a, b: a @ b, normal(2, "n", "k"), normal("k", "m")),
    case("matmul vectors", lambda F, a, b, c: a @ b @ c, normal("n"), normal(2, "n", 3), normal(3)),
    case(
        "matmul integers", lambda F, a, b: a @ b, integers(9, 2, "n", "k"), integers(9, 2, "k", 3)
    ),
    case("linear", lambda F, *x: F.linear(*x), normal(2, "n", "k"), normal("m", "k"), normal("m")),
    case("linear no bias", lambda F, *x: F.linear(*x), normal("n", "k"), normal("m", "k")),
    case("linear tall", lambda F, *x: F.linear(*x), normal(700, 3), normal(72, 3), normal(72)),
    case(
        "linear relu",
        lambda F, *x: F.relu(F.linear(*x)),
        *(normal("n", "k"), normal(16, "k"), normal(16)),
        narrow=False,
    ),
    case(
        "conv2d",
        lambda F, *x: F.conv2d(*x, stride=(2, 1), padding=(1, 2)),
        *(normal("n", "c", 7, 6), normal("k", "c", 3, 2), normal("k")),
    ),
    case(
        "conv2d groups",
        lambda F, x, w: F.conv2d(x, w, dilation=(1, 2), groups=2),
        *(normal("n", 4, 5, 7), normal(6, 2, 2, 3)),
    ),
    case(
        "conv2d depthwise",
        lambda F, *x: F.conv2d(*x, padding=1, groups=8),
        *(normal("n", 8, 4, 5), normal(8, 1, 3, 3), normal(8)),
    ),
    case(
        "conv2d relu",
        lambda F, *x: F.relu(F.conv2d(*x, padding=1)),
        *(constant(normal("n", 8, 4, 4)), normal(16, 8, 3, 3), normal(16)),
        narrow=False,
    ),
    case(
        "conv2d stem",
        lambda F, x, w: F.conv2d(x, w, stride=2, padding=3),
        *(constant(normal("n", 3, 11, 8)), normal(8, 3, 7, 7)),
    ),
    case(
        "conv2d thin",
        lambda F, *x: F.conv2d(*x, stride=(3, 2), padding=(0, 1)),
        *(normal("n", 1, 9, 8), normal("k", 1, 2, 3), normal("k")),
    ),
    case("conv2d thin wide", lambda F, *x: F.conv2d(*x), normal(2, 3, 7, 6), normal(4, 3, 5, 5)),
    case("max_pool2d", lambda F, x: F.max_pool2d(x, 2), distinct(1, 8, 5, 6)),
    case(
        "max_pool2d ceil",
        lambda F, x: F.max_pool2d(x, (3, 2), (2, 1), (1, 0), (1, 2), ceil_mode=True),
        distinct(2, 3, 6, 7),
    ),
    case("cross_entropy", lambda F, *x: F.cross_entropy(*x), normal("n", "c"), integers("c", "n")),
    case(
        "cross_entropy ignoring",
        lambda F, *x: F.cross_entropy(*x, ignore_index=1),
        *(normal(70, 45), integers(4, 70)),
    ),
    case(
        "cross_entropy sum",
        lambda F, *x: F.cross_entropy(*x, reduction="sum"),
        *(normal("n", "c"), integers("c", "n")),
    ),
    case(
        "cross_entropy none",
        lambda F, *x: F.cross_entropy(*x, reduction="none"),
        *(normal("n", "c"), integers("c", "n")),
    ),
]
