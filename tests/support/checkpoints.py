"""A small run with every kind of state that a checkpoint holds."""

import blobflow as bf
from blobflow import layers, ops, train

OPTIMIZERS = {
    "adamw": lambda groups: train.AdamW(groups, lr=0.01, betas=(0.8, 0.9)),
    "dampened": lambda groups: train.SGD(groups, lr=0.05, momentum=0.9, dampening=0.5),
    "nesterov": lambda groups: train.SGD(groups, lr=0.05, momentum=0.9, nesterov=True),
}


def bits(tensors):
    return {key: (x.dtype, x.shape, x.numpy().tobytes()) for key, x in tensors.items()}


class Run:
    def __init__(self, device, optimizer="adamw", captured=False, seed=0, engine="counter"):
        for seeded in (device, bf.device("cpu")):
            seeded.seed(seed)
        bf.manual_seed(seed)
        self.device = device
        self.model = layers.Sequential(
            layers.Conv2d(2, 4, 3, padding=1),
            layers.BatchNorm2d(4),
            layers.ReLU(),
            layers.Flatten(),
            layers.Dropout(0.3, engine=engine),
            layers.Linear(64, 3),
        ).to(device)
        params = list(self.model.parameters())
        groups = [{"params": params[:2], "weight_decay": 0.1}, {"params": params[2:]}]
        self.optimizer = OPTIMIZERS[optimizer](groups)
        self.step = bf.capture(self._step) if captured else self._step

    def _step(self, x, y):
        self.optimizer.zero_grad()
        loss = ops.cross_entropy(self.model(x), y)
        loss.backward()
        self.optimizer.step()
        return loss.detach()

    def advance(self, steps):
        """The data is drawn on the default device and the model's, and the rate decays."""
        for _ in range(steps):
            self.step(
                bf.randn(6, 2, 4, 4).to(self.device), ops.randint(3, (6,), device=self.device)
            )
            self.optimizer.param_groups[1]["lr"] *= 0.9
        return self

    def save(self, path, **options):
        return train.save(path, self.model, self.optimizer, **options)

    def load(self, path):
        return train.load(path, self.model, self.optimizer)

    def state(self):
        states = [bits(self.optimizer.state.get(x, {})) for x in self.model.parameters()]
        settings = [group | {"params": None} for group in self.optimizer.param_groups]
        return bits(self.model.state_dict()), states, settings
