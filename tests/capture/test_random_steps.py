"""Random steps over random kinds of Python state give the same captured as plain."""

from collections import Counter

import pytest
from support.random_steps import CALLS, run, source_of

import blobflow as bf

SEEDS_IN_A_GROUP = 25


@pytest.mark.filterwarnings("ignore:the captured step")
@pytest.mark.parametrize("group", range(4))
def test_a_captured_step_does_what_a_plain_one_does(dev, group):
    served = Counter()
    for seed in range(group * SEEDS_IN_A_GROUP, (group + 1) * SEEDS_IN_A_GROUP):
        source = source_of(seed)
        _, expected = run(source, dev, lambda fn: fn)
        step, found = run(source, dev, bf.capture)
        for call, (captured, plain) in enumerate(zip(found, expected, strict=True)):
            assert captured == plain, f"after call {call} of seed {seed}:\n{source}"
        served.update({how: step.stats()[how] for how in ("replays", "reruns")})

    # To run the Python every time would be right too, and prove nothing.
    calls = SEEDS_IN_A_GROUP * CALLS
    assert served["replays"] > calls / 3 and served["reruns"] > calls / 20
