"""Train a small character-level transformer on a text file, and print a sample of its writing.

python examples/char_transformer.py book.txt --device cuda:0 --precision bfloat16 --steps 2000
"""

from __future__ import annotations

import argparse
import sys
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

import blobflow as bf
from blobflow import layers, ops, train

REPORTS = 10


class Transformer(layers.Module):
    def __init__(self, symbols: int, context: int, width: int, heads: int, depth: int) -> None:
        self.characters = layers.Embedding(symbols, width)
        self.positions = layers.Embedding(context, width)
        self.blocks = layers.ModuleList(
            layers.TransformerEncoderLayer(
                width, heads, 4 * width, 0.0, "gelu", batch_first=True, norm_first=True
            )
            for _ in range(depth)
        )
        self.norm = layers.LayerNorm(width)
        self.head = layers.Linear(width, symbols)

    def forward(self, codes: bf.Tensor) -> Any:
        """From (batch, length) character codes to the logits of the character after each."""
        x = self.characters(codes) + self.positions.weight[: codes.shape[1]]
        for block in self.blocks:
            x = block(x, is_causal=True)
        return self.head(self.norm(x))


def fit(
    model: Transformer, codes: NDArray[Any], device: bf.Device, options: argparse.Namespace
) -> None:
    rng = np.random.default_rng(options.seed)
    optimizer = train.AdamW(model.parameters(), lr=options.lr)
    for step in range(1, options.steps + 1):
        starts = rng.integers(len(codes) - options.context, size=(options.batch_size, 1))
        windows = bf.tensor(codes[starts + np.arange(options.context + 1)], device)
        loss = ops.cross_entropy(model(windows[:, :-1]).flatten(0, 1), windows[:, 1:].flatten())
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        # Reading the loss is the only wait: the steps between two reports run ahead of Python.
        if step in (1, options.steps) or step % max(options.steps // REPORTS, 1) == 0:
            print(f"step {step}: loss {loss.item():.4f}", flush=True)


def sample(
    model: Transformer, start: list[int], device: bf.Device, options: argparse.Namespace
) -> list[int]:
    """The codes that follow `start`, which fills the context, so that every step has one shape."""
    rng, codes = np.random.default_rng(options.seed), list(start)
    with bf.no_grad():
        for _ in range(options.sample):
            logits = model(bf.tensor([codes[-len(start) :]], device))[0, -1].numpy().astype(float)
            # With Gumbel noise, the largest logit is a draw from the softmax.
            codes.append(int(np.argmax(logits + rng.gumbel(size=len(logits)))))
    return codes[len(start) :]


def read_text(path: Path, context: int) -> str:
    try:
        text = path.read_text("utf-8-sig")
    except OSError as error:
        sys.exit(f"error: cannot read {path}: {error.strerror}")
    except UnicodeDecodeError as error:
        sys.exit(f"error: {path} is not UTF-8 text: {error.reason} at byte {error.start}")
    if len(text) <= context:
        sys.exit(f"error: {path} has {len(text)} characters; --context {context} needs more")
    return text


def positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError(f"must be at least 1, not {text}")
    return int(text)


def parse(arguments: list[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__.splitlines()[0], formatter_class=argparse.ArgumentDefaultsHelpFormatter
    )
    add = parser.add_argument
    add("text", type=Path, help="a UTF-8 text file")
    add("--device", default="auto", help="auto, cpu, cuda:N or sim")
    add("--precision", default="float32", choices=("float32", "tf32", "bfloat16"), help="products")
    add("--steps", type=positive, default=300, help="updates of the weights")
    add("--batch-size", type=positive, default=16, help="windows of text in a step")
    add("--context", type=positive, default=64, help="characters in a window")
    add("--width", type=positive, default=64, help="features for each character")
    add("--heads", type=positive, default=4, help="attention heads; they divide the width")
    add("--layers", type=positive, default=2, help="transformer layers")
    add("--lr", type=float, default=3e-3, help="AdamW's learning rate")
    add("--sample", type=positive, default=200, help="characters to write at the end")
    add("--seed", type=int, default=0, help="for the weights, the windows and the sample")
    options = parser.parse_args(arguments)
    if options.width % options.heads:
        parser.error(f"--heads {options.heads} does not divide --width {options.width}")
    if not options.lr > 0:
        parser.error(f"--lr must be above 0, not {options.lr}")
    return options


def main(arguments: list[str] | None = None) -> None:
    options = parse(arguments)
    text = read_text(options.text, options.context)
    try:
        device = bf.device(options.device)
        bf.manual_seed(options.seed)
    except (bf.DeviceUnavailableError, ValueError) as error:
        sys.exit(f"error: {error}")
    alphabet, codes = np.unique(np.frombuffer(text.encode("utf-32-le"), "<u4"), return_inverse=True)
    model = Transformer(
        len(alphabet), options.context, options.width, options.heads, options.layers
    )
    with bf.precision(options.precision):
        fit(model.to(device), codes, device, options)
        written = sample(model.eval(), codes[: options.context].tolist(), device, options)
    print("sample:", "".join(map(chr, alphabet[written])), sep="\n")


if __name__ == "__main__":
    main()
