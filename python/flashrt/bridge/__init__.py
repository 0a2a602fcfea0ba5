"""What PyTorch and JAX share of borrowing a graph, and giving it back with attention replaced.

    describe   writer.py, tensors.py, scalars.py   the graph as linalg, and the rest as opaque calls
    transform  passes.py, ir.py                    Flash's passes, in this process
    read back  reader.py, evaluator.py             what is left as it was, and what is new as array ops
    run        functions.py                        the score and mask functions that the passes found

docs/architecture.md explains the design. Nothing here imports a framework.
"""
