from . import between, case, constant, distinct, flags, integers, normal


def each(names, *inputs, **options):
    return [
        case(name, lambda F, *x, name=name: getattr(F, name)(*x), *inputs, **options)
        for name in names.split()
    ]


def changed(F, x, y, mask):
    result = x * 1
    result.add_(y, alpha=2).sub_(1).mul_(3).div_(4).masked_fill_(mask, 0.5)
    return result, (x * 1).clamp_(-0.5, 0.25), (x * 1).pow_(3)


def masked(F, x, value, mask):
    return x.masked_fill(mask, -2), x.masked_fill(mask, value), mask.masked_fill(~mask, True)


def specials(F, x):
    y = x.floor().log()
    return y.isnan(), y.isinf(), y.isfinite(), x.long().isfinite()


def steps(F, x):
    x = x * 4
    return x.floor(), x.ceil(), x.round(), x.trunc(), x.sign()


CASES = [
    *each("exp expm1 square sin cos", normal("n", "m"), smallest=0),
    *each("log log1p log2 log10 sqrt rsqrt reciprocal tan", between(0.25, 1.25, "n")),
    # The second lies between two values of `distinct`: each side wins somewhere, and none ties.
    *each("maximum minimum", distinct("n", 1), between(-0.02, 0.02, "m")),
    case("tanh and sigmoid methods", lambda F, a: (a.tanh(), (a * 9).sigmoid()), normal("n")),
    case("abs", lambda F, a: abs(a), distinct("n", "m")),
    case("steps", steps, distinct("n", 4)),
    case("pow scalar", lambda F, a: (a**2, a**3, a**0, 2**a), distinct("n")),
    case("pow", lambda F, a, b: a**b, between(0.5, 2, "n", 1), normal("m")),
    case(
        "pow integers", lambda F, a, b: a**b, integers(4, 40, start=-3), integers(4, 40, start=-3)
    ),
    case("remainder", lambda F, a, b: (a % 0.25, a[:3] % b), distinct(8), between(1.5, 1.7, 3)),
    case("floor_divide", lambda F, a: a // -0.25, constant(distinct("n", 4))),
    case(
        "integer division",
        lambda F, a, b: (a // b, a % b, a // -b, a % -b, abs(a), a.sign(), a.floor()),
        *(integers(20, 30, start=-20), integers(6, 30, start=1)),
    ),
    case(
        "comparisons",
        lambda F, a, b: (a == b, a != b, a < b, a <= b, a > 0.5, b >= 1),
        *(integers(3, "n", 1), integers(3, "m")),
    ),
    case("special values", specials, constant(normal(40))),
    case("logic", lambda F, a, b: (a & b, a | b, a ^ b, ~a), flags("n", 1), flags("m")),
    *each("logical_and logical_or logical_xor", integers(3, 12), flags(12)),
    case("logical_not", lambda F, a: F.logical_not(a), integers(3, 12)),
    case(
        "bits",
        lambda F, a, b: (a & b, a | 5, 3 ^ b, ~a, a << b, a >> b),
        *(integers(99, 20, start=-99), integers(70, 20)),
    ),
    case("where", lambda F, *x: F.where(*x), flags("n", 1), normal("m"), normal("n", "m")),
    case("where scalar", lambda F, c, a: (F.where(c, 1.0, a), a.where(c, 2)), flags(9), normal(9)),
    case("masked_fill", masked, normal(2, "n", "m"), normal(), flags("n", 1)),
    case(
        "clamp",
        lambda F, a: (a.clamp(-0.25, 0.5), F.clamp(a, min=0), a.clamp(max=0.125)),
        distinct("n", 6),
    ),
    case(
        "clamp by tensors",
        lambda F, a, b, c: (a.clamp(b, c), a.clamp(min=b), a.clamp(max=c)),
        *(normal(30), normal(30), normal(30)),
        narrow=False,
    ),
    case("in-place methods", changed, distinct("n", 20), normal(20), flags("n", 20)),
]
