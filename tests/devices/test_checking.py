"""`check=True` catches wrong declarations that the context cannot prevent."""

import numpy as np
import pytest
from support.tasks import add, counter, fill, value

import blobflow as bf


@pytest.fixture
def checked(kind, make_device):
    return make_device(kind, check=True)


def test_a_change_to_a_blob_declared_as_read_is_caught(checked):
    x = counter(checked, "input")

    def sneak(ctx):
        array = ctx.read(x)
        if not ctx.on_cuda:
            array.setflags(write=True)
        array.fill(1)

    with pytest.raises(bf.TaskError, match=r"'sneak'.*changed Blob 'input'") as caught:
        checked.exec(sneak, [x]).wait()
    assert isinstance(caught.value.__cause__, bf.AccessError)


@pytest.mark.parametrize("dtype", ["int64", "float32"])
def test_an_incomplete_overwrite_is_caught(checked, dtype):
    x = checked.upload(np.ones(10, dtype), name="output")
    checked.exec(lambda ctx: ctx.write(x)[:7].fill(2), overwrites=[x])
    with pytest.raises(bf.TaskError, match=r"3 of the 10 elements of Blob 'output'"):
        x.numpy()


def test_honest_tasks_pass(checked):
    x, empty = counter(checked), checked.blob((0, 3), "int64")
    fill(x, 1)
    add(x, 1)
    fill(empty, 1).wait()
    assert checked.exec(lambda ctx: "result", [x, empty]).result() == "result"
    assert value(x) == 2


def test_every_byte_value_may_be_uploaded(checked):
    array = np.arange(256, dtype=np.uint8)
    np.testing.assert_array_equal(checked.upload(array).to(checked).numpy(), array)
