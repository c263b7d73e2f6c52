"""Seeded random programs over int64 Blobs, and the plain loop that they must equal."""

import random
from dataclasses import dataclass

import numpy as np

from .tasks import nothing, window

# Two sizes in one size class and one in another, so that blocks change hands in both ways.
LENGTHS = (3, 5, 100)


@dataclass(frozen=True)
class Mix:
    """Arithmetic on numbered slots, in which any two conflicting steps fail to commute."""

    reads: list[int]
    writes: list[int]
    overwrites: list[int]
    constant: int

    @classmethod
    def draw(cls, chance, slots):
        reads, writes, overwrites = (
            chance.choices(slots, k=chance.choice(counts))
            for counts in ((0, 1, 2, 3), (0, 1, 1, 2), (0, 0, 0, 1))
        )
        return cls(reads, writes, overwrites, chance.randrange(1, 1000))

    def apply(self, read, write):
        total = self.constant
        for slot in self.reads:
            total = total * 31 + read(slot)
        for slot in self.writes:
            write(slot)[...] = read(slot) * 3 + total
        for slot in self.overwrites:
            write(slot)[...] = total

    def submit(self, device, blobs, priority=0):
        windows = {slot: window(blobs[slot]) for slot in self.reads + self.writes + self.overwrites}

        def mix(ctx):
            self.apply(lambda slot: ctx.read(windows[slot]), lambda slot: ctx.write(windows[slot]))

        return device.exec(
            mix,
            [blobs[slot] for slot in self.reads],
            [blobs[slot] for slot in self.writes],
            overwrites=[blobs[slot] for slot in self.overwrites],
            priority=priority,
        )


def check_random_program(devices, seed, steps, slots=18):
    """Take each random step both on Blobs and on plain arrays, and compare them on the way."""
    chance = random.Random(seed)
    arrays = [np.zeros(LENGTHS[slot % len(LENGTHS)], np.int64) for slot in range(slots)]
    blobs = [chance.choice(devices).blob(array.shape, "int64") for array in arrays]

    def compare(slot):
        np.testing.assert_array_equal(blobs[slot].numpy(), arrays[slot], f"slot {slot}")

    for step in range(steps):
        slot, device = chance.randrange(slots), chance.choice(devices)
        alike = range(slot % len(LENGTHS), slots, len(LENGTHS))
        action = chance.choices(
            ("mix", "copy", "move", "renew", "upload", "order", "compare"), (70, 8, 6, 6, 4, 4, 2)
        )[0]
        if action == "mix":
            home = blobs[slot].device
            mix = Mix.draw(chance, [other for other in alike if blobs[other].device is home])
            mix.submit(home, blobs, priority=chance.randrange(3))
            mix.apply(arrays.__getitem__, arrays.__getitem__)
        elif action == "copy":
            source = chance.choice(alike)
            blobs[slot].copy_from(blobs[source])
            arrays[slot][...] = arrays[source]
        elif action == "move":
            blobs[slot] = blobs[slot].to(device)
        elif action == "renew":
            blobs[slot] = device.blob(arrays[slot].shape, "int64")
            arrays[slot][...] = 0
        elif action == "upload":
            arrays[slot][...] = step + np.arange(arrays[slot].size)
            blobs[slot] = device.upload(arrays[slot])
        elif action == "order":
            device.exec(nothing, [chance.choice(blobs)], [blobs[slot]])
        else:
            compare(slot)
    for slot in range(slots):
        compare(slot)
