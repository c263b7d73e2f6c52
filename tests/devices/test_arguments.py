"""A wrong argument raises at the call, shows the value, and submits nothing."""

import numpy as np
import pytest
from support.tasks import nothing

import blobflow as bf


async def coroutine(ctx):
    pass


def generator(ctx):
    yield


CALLS = [
    (lambda dev, x: dev.exec(3), TypeError, "not 3"),
    (lambda dev, x: dev.exec(coroutine), TypeError, "coroutine"),
    (lambda dev, x: dev.exec(generator), TypeError, "generator"),
    (lambda dev, x: dev.exec(nothing, x), TypeError, "reads.*one Blob"),
    (lambda dev, x: dev.exec(nothing, [x], [np.zeros(1)]), TypeError, "writes.*ndarray"),
    (lambda dev, x: dev.exec(nothing, overwrites=[x, None]), TypeError, "overwrites.*NoneType"),
    (lambda dev, x: dev.exec(nothing, name=5), TypeError, "name.*5"),
    (lambda dev, x: dev.exec(nothing, priority=1.5), TypeError, r"priority.*1\.5"),
    (lambda dev, x: dev.exec(nothing, priority=2**70), ValueError, f"priority.*{2**70}"),
    (lambda dev, x: dev.blob((2, -1)), ValueError, r"\(2, -1\)"),
    (lambda dev, x: dev.blob((2.5,)), TypeError, r"2\.5"),
    (lambda dev, x: dev.blob((2**40, 2**40)), ValueError, "too large"),
    (lambda dev, x: dev.blob(2, "float33"), TypeError, "float33"),
    (lambda dev, x: dev.blob(2, object), TypeError, "object"),
    (lambda dev, x: dev.blob(2, name=5), TypeError, "name.*5"),
    (lambda dev, x: dev.upload(["a"]), TypeError, "U1"),
    (lambda dev, x: dev.upload([1], name=5), TypeError, "name.*5"),
    (lambda dev, x: dev.seed(-1), ValueError, "seed.*-1"),
    (lambda dev, x: dev.seed(1.5), TypeError, r"seed.*1\.5"),
    (lambda dev, x: dev.sync("soon"), TypeError, "timeout.*str"),
    (lambda dev, x: x.copy_from([1, 2]), ValueError, r"\(2,\).*\[3\]"),
    (lambda dev, x: x.copy_from([0.5] * 3), TypeError, "float64.*int64"),
    (lambda dev, x: x.copy_from(dev.blob(4, "int64")), ValueError, r"\(4,\).*\[3\]"),
    (lambda dev, x: x.copy_from(dev.blob(3, "int32")), TypeError, "int32.*int64"),
    (lambda dev, x: x.to("tpu"), ValueError, "tpu"),
    (lambda dev, x: x.to(0), TypeError, "not 0"),
]


@pytest.mark.parametrize(("call", "error", "message"), CALLS, ids=[row[2] for row in CALLS])
def test_a_wrong_call_raises_and_submits_nothing(dev, call, error, message):
    x, submitted = dev.blob(3, "int64"), dev.stats()["submitted"]
    with pytest.raises(error, match=message):
        call(dev, x)
    assert dev.stats()["submitted"] == submitted
    assert x.numpy().tolist() == [0, 0, 0]


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"lanes": 0}, ValueError, "(workers|streams).*0"),
        ({"lanes": 2.5}, TypeError, r"2\.5"),
        ({"max_pending": 0}, ValueError, "max_pending.*0"),
        ({"max_pending_bytes": -1}, ValueError, "max_pending_bytes.*-1"),
        ({"seed": "one"}, TypeError, "seed.*one"),
    ],
)
def test_a_wrong_setting_is_refused(kind, make_device, options, error, message):
    with pytest.raises(error, match=message):
        make_device(kind, **options)


def test_declarations_may_be_any_iterable_of_blobs_or_tensors(dev):
    x, tensor = dev.blob(1), bf.zeros(2, device=dev)
    task = dev.exec(
        lambda ctx: ctx.read(x).size + ctx.write(tensor).size,
        {x},
        iter([tensor]),
        name=np.str_("step"),
        priority=np.int8(1),
    )
    assert task.result() == 3
