from . import between, case, constant, normal


def trained(F, x, weight=None, bias=None):
    return F.batch_norm(x, None, None, weight, bias, True)


def residual_block(F, x, weight, bias, skip):
    out = trained(F, x, weight, bias)
    out += skip
    out = F.relu(out, inplace=True)
    return out * out + out  # its gradient arrives in parts


def used_twice(F, x, weight, bias):
    out = trained(F, x, weight, bias)
    return F.relu(out), out + x, x + out


def sliced_gradient(F, x, y, weight, bias):
    return F.cat([y, F.relu(trained(F, x, weight, bias))], 1)


def inception(F, x, y, weight, bias):
    kept = F.relu(trained(F, x, weight, bias))
    joined = F.cat([kept, trained(F, y), F.relu(trained(F, y))], 1)
    return joined * 2 + joined * 3 + joined * 4 + joined * 5 + joined * 6, kept


def parameters(channels):
    return normal(channels), normal(channels)


IMAGES = normal("n", 16, 3, 5)
CASES = [
    case("batch_norm", trained, normal("n", "c", 2, 3), *parameters("c")),
    case("batch_norm plain", trained, normal(9, "c")),
    case("batch_norm sequences", trained, normal(3, 72, 150), *parameters(72)),
    case("batch_norm relu", lambda F, *x: F.relu(trained(F, *x)), IMAGES, *parameters(16)),
    case("batch_norm residual", residual_block, IMAGES, *parameters(16), IMAGES, narrow=False),
    case("batch_norm add", lambda F, y, *x: y + trained(F, *x), IMAGES, IMAGES, *parameters(16)),
    case("batch_norm odd", residual_block, normal(9, 3), *parameters(3), normal(9, 3)),
    case("batch_norm used twice", used_twice, IMAGES, *parameters(16)),
    case("batch_norm cat", sliced_gradient, IMAGES, IMAGES, *parameters(16)),
    case("batch_norm inception", inception, IMAGES, normal("n", 8, 3, 5), *parameters(16)),
    case(
        "batch_norm eval",
        lambda F, *x: F.relu(F.batch_norm(*x)),
        *(IMAGES, constant(normal(16)), constant(between(0.5, 2, 16)), *parameters(16)),
        smallest=0,
    ),
]
