"""Tensor, its layout and autograd, and the parts that op definitions are built from."""
