"""Small tasks on int64 Blobs, which run on every kind of device."""

import sys

from blobflow.devices.storage import new_region


def nothing(ctx):
    pass


def explode(ctx):
    raise ZeroDivisionError("boom")


def counter(device, name=None):
    return device.blob((), "int64", name=name)


def value(blob):
    return blob.numpy().item()


def fill(blob, number, **options):
    return blob.device.exec(lambda ctx: ctx.write(blob).fill(number), overwrites=[blob], **options)


def add(blob, number, **options):
    def add_number(ctx):
        ctx.xp.add(ctx.read(blob), number, out=ctx.write(blob))

    return blob.device.exec(add_number, writes=[blob], **options)


def assign(target, source, **options):
    def assign_source(ctx):
        ctx.write(target)[...] = ctx.read(source)

    return target.device.exec(assign_source, [source], overwrites=[target], **options)


def window(blob):
    """What an op's function holds instead of its Blob, so that the Blob can be dropped early."""
    return new_region(blob.storage, blob.storage.geometry)


def next_line():
    """The caller's next line, as blobflow's messages name it."""
    frame = sys._getframe(1)
    return f"{frame.f_code.co_filename}:{frame.f_lineno + 1}"
