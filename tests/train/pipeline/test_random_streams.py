import pytest

import blobflow as bf
from blobflow import layers
from blobflow.train import Pipeline


@pytest.mark.parametrize("seed", [None, 7])
@pytest.mark.parametrize("convert", [lambda step: step, bf.capture], ids=["plain", "captured"])
def test_stages_with_one_seed_draw_different_masks(kind, make_device, seed, convert):
    devices = [make_device(kind, 1, seed=seed) for _ in range(3)]
    pipeline = Pipeline([layers.Dropout(0.5) for _ in devices], devices, 2)
    run, results = convert(bf.no_grad(lambda x: pipeline(x))), []
    for _ in range(2):
        for device in devices:
            device.seed(seed)
        results.append([run(bf.ones(2, 2000, device=devices[0])).numpy() for _ in range(4)])
    for first, again in zip(*results, strict=True):
        assert (first != 0).mean() == pytest.approx(1 / 8, abs=0.03)  # 1 / 2 with one mask
        assert first.tolist() == again.tolist()
