"""Writes the source of a random program: some Python state, a step over it, and a loop of calls.

In the pieces, `#` stands for a number that keeps their names apart, and `$` for a new value.
"""

import collections
import dataclasses
import random
import textwrap
import types
from typing import NamedTuple

import numpy as np

import blobflow as bf

PRELUDE = """\
import collections, contextvars, dataclasses, enum, functools, random, types
import numpy as np
import blobflow as bf
from blobflow import layers, train

class Plain:
    def __init__(self): self.value = 2
    @property
    def twice(self): return 2 * self.value
    @twice.setter
    def twice(self, value): self.value = value
    def __getitem__(self, key): return self.value
    def __call__(self): return self.value
class Slotted:
    __slots__ = ("value",)
class Proxy:
    def __init__(self): self.values = {"value": 2}
    def __getattr__(self, name): return self.values[name]
class Level(enum.Enum):
    A, B, C, D = 1, 2, 3, 4
@dataclasses.dataclass
class Record:
    value: object = 2
    out: object = None
"""


class Number(NamedTuple):
    """A place for a small integer."""

    setup: str
    read: str
    write: str
    declare: str = ""  # in a function that writes it
    argument: str = ""  # the variable, if the step gets it as one


class Piece(NamedTuple):
    """Lines of the step that turn `y` into another `y`, and what the loop may do to their state."""

    setup: str
    use: str
    changes: tuple[str, ...] = ()
    state: str = "None"
    declare: str = ""
    argument: str = ""
    is_pure: bool = True  # it leaves Python's state as it was


NUMBERS = [
    Number("n# = 2", "n#", "n# = $", "nonlocal n#"),
    Number("G# = 2", "G#", "G# = $", "global G#"),
    Number("def f#(n=2): return n", "f#()", "f#.__defaults__ = ($,)"),
    Number("def f#(*, n=2): return n", "f#()", "f#.__kwdefaults__['n'] = $"),
    Number("def f#(): return 2", "f#()", "f# = (lambda n: lambda: n)($)", "nonlocal f#"),
    Number("def f#(): return f#.n\nf#.n = 2", "f#()", "f#.n = $"),
    Number("f# = functools.partial(dict, n=2)", "f#()['n']", "f#.keywords['n'] = $"),
    Number("o# = Plain()", "o#.value", "o#.value = $"),
    Number("o# = Plain()", "o#.value", "o# = Record($)", "nonlocal o#"),
    Number("o# = Plain()", "o#.twice", "o#.twice = $"),
    Number("o# = Plain()", "o#[0]", "vars(o#)['value'] = $"),
    Number("o# = Plain()", "o#()", "o#.value = $"),
    Number("o# = Plain()", "vars(o#)['value']", "o#.value = $"),
    Number("o#, s# = Plain(), 'value'", "getattr(o#, s#)", "setattr(o#, s#, $)"),
    Number("o# = Plain()", "getattr(o#, 'absent', 2)", "o#.absent = $"),
    Number("o# = Slotted(); o#.value = 2", "o#.value", "o#.value = $"),
    Number("o# = Proxy()", "o#.value", "o#.values['value'] = $"),
    Number("class C#: n = 2", "C#.n", "C#.n = $"),
    Number("class C#: n = 2\no# = C#()", "o#.n", "C#.n = $"),
    Number("class C#: n = 2\no# = C#()", "o#.n", "o#.n = $"),
    Number("class B#: n = 2\nclass C#(B#): pass\no# = C#()", "o#.n", "C#.n = $"),
    Number("o# = types.SimpleNamespace(a=[Record()])", "o#.a[0].value", "o#.a[0] = Record($)"),
    Number("m# = types.ModuleType('settings'); m#.n = 2", "m#.n", "m#.n = $"),
    Number("o# = Record(Level.B)", "o#.value.value", "o#.value = Level($)"),
    Number("v# = contextvars.ContextVar('v', default=2)", "v#.get()", "v#.set($)"),
    Number("c# = [1, 2]", "c#[-1]", "c#[-1] = $"),
    Number("c# = [1, 2]", "c#[-1]", "c#.append($)"),
    Number("c# = [1, 2]", "sum(c#)", "c#[0] = $"),
    Number("c# = [1, 2]", "len(c#)", "c#[:] = [0] * ($)"),
    Number("c# = ([2],)", "c#[0][0]", "c#[0][0] = $"),
    Number("c# = {'n': 2}", "c#['n']", "c#['n'] = $"),
    Number("c# = {}", "c#.get('n', 2)", "c#.update(n=$)"),
    Number("c# = {'n': 2}", "max(c#.values())", "c#['n'] = $"),
    Number("c# = {'n': 2}", "Record(**{'value': c#['n']}).value", "c#['n'] = $"),
    Number("c# = collections.defaultdict(int)", "c#['n']", "c#['n'] = $"),
    Number("c# = collections.OrderedDict(n=2)", "c#['n']", "c#['n'] = $"),
    Number("c# = {2}", "sum(c#)", "c#.symmetric_difference_update({$})"),
    Number("c# = {2}", "int(3 in c#)", "c#.symmetric_difference_update({$})"),
    Number("c# = collections.deque([1, 2], 2)", "c#[0]", "c#.append($)"),
    Number("c# = bytearray([2])", "c#[0]", "c#[0] = $"),
    Number("a# = np.array([1, 2])", "int(a#[1])", "a#[1] = $"),
    Number("a# = np.array([1, 2]); v# = a#[1:]", "int(v#.sum())", "a#[1] = $"),
    Number("n# = 2", "n#", "n# = $", argument="n#"),
    Number("c# = [2]", "c#[0]", "c#[0] = $", argument="c#"),
    Number("c# = {'n': [2]}", "c#['n'][0]", "c#['n'][0] = $", argument="c#"),
    Number("o# = Record()", "o#.value", "o#.value = $", argument="o#"),
    Number("o# = Plain()", "o#.value", "o#.value = $", argument="o#"),
    Number("a# = np.array([2])", "int(a#[0])", "a#[0] = $", argument="a#"),
    Number("self.n# = 2", "self.n#", "self.n# = $"),
]
# What a step does with the number `@`.
USES = [
    "y = y * 0.5 + @",
    "y = y * 0.5 + sum([@ for _ in range(2)])",
    "y = y * 0.5 + next(@ for _ in range(2))",
    "y = (lambda z: z * 0.5 - @)(y)",
    "def helper#(z): return z / (1 + @)\ny = helper#(y)",
    "y = y + 1 if @ % 2 else y * 0.5",
    "for _ in range(@ % 3): y = y * 0.5 + 1",
    "y = y + bf.tensor([float(@)], dev)",
    "y = y + bf.full((4,), float(@), device=dev)",
    "y = y + y[@ % 4]",
]

_MODEL = "m# = layers.Sequential(layers.Linear(4, 4), layers.Dropout(0.5)).to(dev)\n"
_LEAF = "w# = bf.ones(4, device=dev, requires_grad=True)\n"
_MODEL_CHANGES = (
    "m#.train(not m#.training)",
    "m#[0].weight.requires_grad_(not m#[0].weight.requires_grad)",
    "m#[1].p = $ / 8",
    "m#[0].weight.data.mul_(0.5)",
    "kept.append(m#[0].bias.grad)",
)
_TRAIN = "p#.zero_grad()\nz = m#(y).float()\n(z * z).mean().backward()\np#.step()\ny = z.detach()"
PIECES = [
    Piece("t# = new(1)", "y = y + t#", ("t# = new($)", "t#.add_($)"), "t#"),
    Piece("t# = new(1)", "t#.mul_(0.5).add_(y)\ny = y + t#", ("t# = new($)", "t#.zero_()"), "t#"),
    Piece("c# = [new(1), new(2)]", "y = y * c#[0] - c#[1]", ("c#.reverse()", "c#[0] = new($)")),
    Piece(
        "t#, b# = new(1), rows * 2",
        "t#.add_(y)",
        ("t# = new($)", "t# = b#[$]"),
        "t#, b#",
        argument="t#",
    ),
    Piece("t# = rows[1]", "y = y + t#", ("t# = rows[$]", "t# = rows[:4, $ - 1]"), argument="t#"),
    Piece("a# = np.ones(4, 'float32')", "y = y + bf.tensor(a#, dev)", ("a#[1] = $",), "a#"),
    Piece("", "y = y + bf.rand(4, device=dev)", ("dev.seed($)",)),
    Piece(
        _MODEL,
        "with bf.no_grad(): y = m#(y)",
        (*_MODEL_CHANGES, "m#[0] = layers.Linear(4, 4).to(dev)"),
    ),
    Piece(
        _MODEL + "p# = train.SGD(m#.parameters(), 0.01, momentum=0.5)",
        _TRAIN,
        (*_MODEL_CHANGES, "p#.lr = $ / 100", "p# = train.Adam(m#.parameters(), 0.01)"),
        "m#[0].weight",
    ),
    Piece(
        _MODEL + "p# = train.Adam(m#.parameters(), 0.01)",
        "with bf.precision('bfloat16'):\n" + textwrap.indent(_TRAIN, "    "),
        _MODEL_CHANGES,
        "m#[0].weight",
    ),
    Piece(
        _LEAF,
        "w#.grad = None\n(w# * y).sum().backward()\ny = y + w#.grad",
        ("kept.append(w#.grad)", "w#.grad = None", _LEAF),
    ),
    Piece(
        _LEAF,
        "(w# * y).sum().backward()",
        ("kept.append(w#.grad); w#.grad = None", "w#.grad = new($)"),
        "None if w#.grad is None else w#.grad.clone()",
    ),
    Piece(
        "n# = 2\ndef scale#(a, b, n):\n"
        "    def task(ctx): ctx.write(b)[:] = ctx.read(a) * n\n"
        "    dev.exec(task, [a], [b])",
        "z = bf.zeros_like(y)\nscale#(y, z, n# / 4)\ny = z",
        ("n# = $",),
    ),
    Piece("", "kept.append(y)", is_pure=False),
    Piece("o# = Plain()", "o#.value = y * 2", (), "o#.value", is_pure=False),
    Piece("h# = new(0)", "y = h# = h# * 0.5 + y", ("h# = new($)",), "h#", "nonlocal h#", "", False),
    Piece("c# = [new(1), new(2)]", "c#[0].add_(y)\nc#.reverse()", (), "c#", is_pure=False),
    Piece("c# = {}", "c#['y'] = y * 2", ("c# = {}",), "c#", argument="c#", is_pure=False),
    Piece("c# = []", "c#.append(y * 2)", ("c# = []",), "c#", argument="c#", is_pure=False),
    Piece("o# = Record()", "o#.out = y * 2", ("o# = Record()",), "o#", "", "o#", False),
    Piece("r# = random.Random(0)", "y = y + r#.random()", ("r#.seed($)",), is_pure=False),
    Piece("r# = np.random.default_rng(0)", "y = y + r#.random()", is_pure=False),
    Piece("i# = iter(range(99))", "y = y + next(i#)", ("next(i#)",), is_pure=False),
]
INPUTS = ["new(call)", "new(call)", "rows[call % 5]", "rows[1:, call % 4]", "same.add_(1)"]
RESULTS = ["y", "y, x", "{'y': [y + 1], 'n': 3}", "Record(y[1:], y)", "types.SimpleNamespace(y=y)"]
CALLS = 14


def draw_piece(chance, may_be_impure):
    if chance.random() < 0.4:
        return chance.choice([piece for piece in PIECES if piece.is_pure or may_be_impure])
    number = chance.choice(NUMBERS)
    use = chance.choice(USES).replace("@", number.read)
    if may_be_impure and chance.random() < 0.5:
        # The second settles down, so that replays follow calls with side effects.
        write = number.write.replace("$", chance.choice([f"{number.read} % 4 + 1", "3"]))
        use = "\n".join(chance.sample([use, write], 2))
    return Piece(number.setup, use, (number.write,), number.read, number.declare, number.argument)


def source_of(seed):
    """It defines `program(dev, wrap, note)`, which returns its step."""
    chance = random.Random(seed)
    may_be_impure = chance.random() < 0.4
    pieces = [draw_piece(chance, may_be_impure) for _ in range(chance.randint(1, 4))]

    def every(field):
        texts = (getattr(piece, field).replace("#", str(at)) for at, piece in enumerate(pieces))
        return [text for text in texts if text]

    is_method = chance.random() < 0.3
    parameters = ", ".join(["x", *every("argument")])
    body = [*every("declare"), "y = x * 1", *every("use"), f"return {chance.choice(RESULTS)}"]
    step = ["@wrap", f"def step({'self, ' * is_method}{parameters}):", _block(body)]

    loop = []
    for at, piece in enumerate(pieces):
        for change in piece.changes:
            calls = chance.choice([(), *(chance.sample(range(CALLS), n) for n in (1, 1, 2))])
            when = "call >= 0" if chance.random() < 0.04 else f"call in {sorted(calls)}"
            change = change.replace("#", str(at)).replace("$", "(call % 4 + 1)")
            loop += [f"if {when}:", _block([change])]
    loop += [
        f"x = {chance.choice(INPUTS)}",
        f"note({'self.' * is_method}step({parameters}), {', '.join(every('state'))}, kept)",
    ]
    program = [
        *(line for line in every("declare") if line.startswith("global")),
        "def new(n): return bf.tensor([n, 1, -2, n / 4], dev, 'float32')",
        "rows, same, kept = bf.stack([new(n) for n in range(5)]), new(0), []",
        *(["class Owner:", _block(step)] if is_method else ["class Owner: pass", *step]),
        "self = Owner()",
        *every("setup"),
        f"for call in range({CALLS}):",
        _block(loop),
        "note(rows, same)",
        f"return {'Owner.' * is_method}step",
    ]
    return f"{PRELUDE}\ndef program(dev, wrap, note):\n{_block(program)}\n"


def _block(lines):
    return textwrap.indent("\n".join(lines), "    ")


def run(source, dev, wrap):
    """The step, and what there was after each call. Tensors are read only after the last."""
    namespace, notes = {"__name__": __name__}, []
    exec(compile(source, "<random step>", "exec"), namespace)
    bf.manual_seed(0)
    dev.seed(0)
    step = namespace["program"](dev, wrap, lambda *seen: notes.append(_copied(seen, lambda x: x)))
    return step, _copied(notes, lambda x: (x.shape, str(x.dtype), repr(x.tolist())))


def _copied(tree, tensor):
    if isinstance(tree, bf.Tensor):
        return tensor(tree)
    if dataclasses.is_dataclass(tree) or isinstance(tree, types.SimpleNamespace):
        return [type(tree).__name__, _copied(vars(tree), tensor)]
    if isinstance(tree, dict):
        return {key: _copied(item, tensor) for key, item in tree.items()}
    if isinstance(tree, (list, tuple, collections.deque)):
        return [_copied(item, tensor) for item in tree]
    return tree.tolist() if isinstance(tree, np.ndarray) else tree
