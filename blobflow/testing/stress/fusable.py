"""Draws a step of the ops that the compiler fuses: pointwise ops, views, joins, sums and layers."""

from __future__ import annotations

import random
from typing import Any

from ... import ops
from ...devices.cpu import CPU
from ...devices.device import Device
from ...tensors.tensor import Tensor
from .fused import TRAINING, FusedStep, Line, Variable, shared_variables

LINES = 14
LARGEST = 8192  # elements of a Tensor that later lines use
SHAPES = [(4, 6, 16), (3, 40), (2, 3, 4, 8), (37, 5), (2, 2, 72), (2, 8, 6, 6)]
DTYPES = ["bfloat16", "bfloat16", "float32", "float32", "float16", "float64"]
UNARY = ["tanh", "silu", "relu", "sin", "neg", "square", "sigmoid", "gelu"]
ARITHMETIC = ["{0} + {1}", "{0} - {1}", "{0} * {1}"]
BINARY = [*ARITHMETIC, "ops.maximum({0}, {1})", "ops.where({0} > {1}, {0}, {1} * 0.5)"]
# Through integers and truth values, and back.
EXACT = [
    "(ops.where({0}.abs() < 9, {0}, 0) * 9).long() * 3 - 1",
    "({0} > 0.1) & ({0} < 1e300)",
    "({0} > 0).to('uint8') * 200 + 100",
    "({0} > 0).sum(-1, keepdim=True)",
    "{0}.abs().detach() ** (row.detach()[0] * 0 + 0.5).double().float()",
    "ops.stack([{0}.flatten()[0], {0}.flatten()[-1] * 2])",
    "{0}.flip(-1)",
]
RELUS = ["ops.relu({0})", "ops.relu({0})", "ops.relu({0}, inplace=True)"]


def draw_step(chance: random.Random, number: int) -> FusedStep:
    with CPU(1) as device:
        return _Drawer(chance, device).step(number)


class _Drawer:
    """Runs each line as it draws it, to learn its result's shape. A Tensor goes by its name."""

    def __init__(self, chance: random.Random, device: Device) -> None:
        self.chance, self.pick, self.device = chance, chance.choice, device
        self.shape = self.pick(SHAPES)
        self.body: list[Line] = []
        self.values = {own.name: own.make(device, False) for own in shared_variables(self.shape)}
        self.usable = ["row", "weight", "x"]

    def step(self, number: int) -> FusedStep:
        makers = [self.unary, self.unary, self.with_number, *[self.binary] * 4, self.cast]
        makers += [self.transpose, self.slice, self.reshape, self.repeat, self.rotate, self.join]
        makers += [self.sum, self.sum, self.normalize, self.change, self.exact, self.dropout]
        if self.chance.random() < 0.5:
            makers += [self.block] * 4
        while len(self.body) < LINES:
            self.pick(makers)(self.pick([self.usable[-1], self.usable[-1], self.pick(self.usable)]))
        names = [line.name for line in self.body]
        returned = (names[-1], *self.chance.sample(names[:-1], self.chance.randrange(3)))
        training = self.pick([*TRAINING, "no backward", "backward"])
        return FusedStep(number, self.shape, self.body, returned, training)

    def add(self, expression: str, *operands: str, variables: tuple[Variable, ...] = ()) -> str:
        line = Line(f"v{len(self.body)}", expression, operands, variables)
        self.body.append(line)
        self.values |= {own.name: own.make(self.device, False) for own in variables}
        names: dict[str, Any] = {"ops": ops, **self.values}
        result: Tensor = eval(expression.format(*operands), names)
        self.values[line.name] = result
        if result.numel() <= LARGEST:
            self.usable.append(line.name)
        return line.name

    def dim_of(self, x: str) -> int:
        return self.chance.randrange(self.values[x].ndim)

    def alike(self, x: str) -> str:
        shape = self.values[x].shape
        return self.pick([x, *(name for name in self.usable if self.values[name].shape == shape)])

    def unary(self, x: str) -> str:
        return self.add(f"ops.{self.pick(UNARY)}({{0}})", x)

    def with_number(self, x: str) -> str:
        return self.add(
            self.pick(ARITHMETIC).format("{0}", self.pick([0.0, -0.0, 0.1, 3, -1.5])), x
        )

    def binary(self, x: str) -> str:
        def fits(other: str) -> bool:
            pairs = zip(self.values[x].shape[::-1], self.values[other].shape[::-1], strict=False)
            return all(1 in pair or pair[0] == pair[1] for pair in pairs)

        other = self.pick([name for name in ("state", *self.usable) if fits(name)])
        if other == "state":  # backward may need the old values
            other = self.add("state.clone()")
        return self.add(self.pick(BINARY), x, other)

    def cast(self, x: str) -> str:
        return self.add(f"{{0}}.to({self.pick(DTYPES)!r})", x)

    def exact(self, x: str) -> str:
        return self.add(f"({self.pick(EXACT)}).float()", x)

    def dropout(self, x: str) -> str:
        return self.add("ops.dropout({0}, 0.25)", x)

    def transpose(self, x: str) -> str:
        return self.add(f"{{0}}.transpose({self.dim_of(x)}, {self.dim_of(x)})", x)

    def slice(self, x: str) -> str:
        dim = self.dim_of(x)
        half = self.values[x].shape[dim] // 2
        return self.add(f"{{0}}[{':, ' * dim}{self.pick([f'{half}:', f':{half or 1}', '::2'])}]", x)

    def reshape(self, x: str) -> str:
        columns = self.pick([n for n in range(1, 81) if self.values[x].numel() % n == 0])
        return self.add(f"{{0}}.reshape(-1, {columns})", x)

    def repeat(self, x: str) -> str:
        return self.add("{0}[None].expand(2, *{0}.shape).flatten(0, 1)", x)

    def rotate(self, x: str) -> str:
        dim = self.dim_of(x)
        return self.add(f"ops.cat([-half for half in {{0}}.chunk(2, {dim})[::-1]], {dim})", x)

    def join(self, x: str) -> str:
        return self.add(f"ops.cat([{{0}}, {{1}}], {self.dim_of(x)})", x, self.alike(x))

    def sum(self, x: str) -> str:
        dim = self.pick([-1, -1, 0, None, self.dim_of(x)])
        return self.add(f"ops.{self.pick(['sum', 'mean'])}({{0}}, {dim}, keepdim=True)", x)

    def normalize(self, x: str) -> str:
        if self.chance.random() < 0.6:
            whole = ["layer_norm({0}, {0}.shape[-1])", "softmax({0}, -1)", "log_softmax({0}, -1)"]
            return self.add(f"ops.{self.pick(whole)}", x)
        centred = self.add("{0} - {0}.mean(-1, keepdim=True)", x)
        return self.add("{0} * ops.rsqrt({0}.square().mean(-1, keepdim=True) + 1e-3)", centred)

    def change(self, x: str) -> str:
        """Earlier results must keep the old values of `state`."""
        before = self.add("state.tanh()")
        target, source = self.pick([(":", ":"), (":", ":"), ("1:", ":-1")])
        self.add(f"state[{target}].mul_(0.5).add_(state[{source}].sin()).clone()")
        if self.values[x].shape == self.shape:
            self.add("state.add_({0}.detach().tanh()).clone()", x)
        self.usable.append(before)
        return before

    def block(self, x: str) -> str:
        """A layer and what follows it in a network, which one library call may do together."""
        if self.values[x].ndim < 2 or self.values[x].numel() == self.values[x].shape[1]:
            x = "x"  # batch norm needs channels, and two values in each
        if self.values[x].ndim == 4:
            layers = self.pick([[self.conv2d], [self.batch_norm], [self.conv2d, self.batch_norm]])
        else:
            layers = self.pick([[self.linear], [self.linear], [self.batch_norm]])

        def branch(y: str = x) -> str:
            for layer in layers:
                y = layer(y)
            return y

        y = branch()
        if self.chance.random() < 0.2:  # a second reader, ahead of any change in place
            self.add("{0} * 3", y)
        if self.chance.random() < 0.5:
            other = branch() if self.chance.random() < 0.3 else self.alike(y)
            y = self.add(self.pick(["{0} + {1}", "{1} + {0}", "{0}.add_({1})"]), y, other)
        if self.chance.random() < 0.8:
            y = self.add(self.pick(RELUS), y)
        if self.chance.random() < 0.3:
            other = self.pick([self.alike(y), self.add(self.pick(RELUS), branch())])
            y = self.add("ops.cat([{0}, {1}], 1)", y, other)
        return y

    def linear(self, x: str) -> str:
        width = self.values[x].shape[-1]
        return self.layer("ops.linear({0}, %s)", x, (min(width, 48), width))

    def conv2d(self, x: str) -> str:
        channels, size = self.values[x].shape[1], self.pick([1, 3])
        call = f"ops.conv2d({{0}}, %s, padding={size // 2})"
        return self.layer(call, x, (min(channels, 16), channels, size, size))

    def layer(self, call: str, x: str, shape: tuple[int, ...]) -> str:
        at, dtype = len(self.body), self.values[x].dtype.name
        both = Variable(f"w{at}", shape, dtype), Variable(f"b{at}", shape[:1], dtype)
        variables = both[: self.pick([1, 2, 2])]
        return self.add(call % ", ".join(own.name for own in variables), x, variables=variables)

    def batch_norm(self, x: str) -> str:
        at, channels = len(self.body), self.values[x].shape[1:2]
        dtype = "float64" if self.values[x].dtype.name == "float64" else "float32"
        variables = tuple(
            Variable(f"{name}{at}", channels, dtype, is_weight=name in ("w", "b"))
            for name in ("mean", "variance", "w", "b")
        )
        names, training = ", ".join(own.name for own in variables), self.chance.random() < 0.75
        return self.add(f"ops.batch_norm({{0}}, {names}, {training})", x, variables=variables)
