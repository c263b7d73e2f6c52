from . import between, case, distinct, flags, integers, normal


def with_zeros(F, x, mask):
    return (x * mask).prod(1)


CASES = [
    case("amax", lambda F, a: (a.amax((0, 2)), a.amin(1, True), a.max()), distinct("n", 3, "m")),
    case("amax ties", lambda F, a: a.expand(3, -1).amax(0), normal(1, "n")),
    case("max with indices", lambda F, a: (*a.max(1), *a.min(0, True)), distinct("n", "m", 2)),
    case("max 0-d", lambda F, a: (*a.max(0), a.min()), normal()),
    case("max of two", lambda F, a, b: F.max(a, b), distinct("n"), between(-0.02, 0.02, 1)),
    case(
        "argmax", lambda F, a: (a.argmax(), a.argmin(1), a.argmax(0, True)), integers(4, "n", "m")
    ),
    case("argmax long", lambda F, a: a.argmax(), integers(3000, 20011)),
    case("prod", lambda F, a: (a.prod(), a.prod(0, True)), between(0.7, 1.3, "n", 3), smallest=0),
    case("prod with zeros", with_zeros, normal(20, 3), flags(20, 3)),
    case("any and all", lambda F, a: (a.any(1), a.all(1), a.any()), flags("n", "m"), smallest=0),
    case("any of numbers", lambda F, a: (a.any(0), (a / 4).all(0)), integers(2, 2, 20)),
    case(
        "var",
        lambda F, a: (a.var(), a.var(1, keepdim=True), a.var((0, 1), unbiased=False), a.var(False)),
        normal("n", "m"),
        smallest=2,
    ),
    case("std", lambda F, a: (a.std(0), a.std(1, correction=0)), distinct(5, 4)),
    case("logsumexp", lambda F, a: (a * 4).logsumexp(1), normal("n", "m"), smallest=0),
    case(
        "norm",
        lambda F, a: (a.norm(), a.norm(1, 0), a.norm(3, 1, True), a.norm(float("inf"), -1)),
        distinct("n", "m"),
        narrow=False,
    ),
    case("norm narrow", lambda F, a: a.norm(dim=1), normal("n", "m")),
    case("cumsum", lambda F, a: (a.cumsum(1), a.cumsum(-1)), normal(2, "n", "m"), smallest=0),
    case("cumsum long", lambda F, a: a.cumsum(1), normal(2, 1003, 3)),
    case("cumsum flags", lambda F, a: a.cumsum(0), flags(5000)),
    case("mm", lambda F, a, b: F.mm(a, b), normal("n", "k"), normal("k", "m")),
    case("bmm", lambda F, a, b: a.bmm(b.mT), normal(2, "n", "k"), normal(2, "m", "k")),
    case("dot", lambda F, a, b: F.dot(a, b), normal("n"), normal("n"), smallest=0),
    case("outer", lambda F, a, b: F.outer(a, b), normal("n"), normal("m")),
]
