"""Exports a model to a graph of upstream MLIR, with sample inputs and the expected outputs.

`main`, `options`, `console`, `folder` and `environment` need only the standard library, because they
run before the environment that holds PyTorch exists.
"""
