"""One export from start to finish."""

import json
import statistics
import time
import warnings
from pathlib import Path

import numpy as np
import torch
from torch_mlir import ir

from . import assertions, folder, lowering, pytorch
from .console import say, step
from .model import Model, Program, Tensors
from .options import Options
from .weights import Weights, name_file

# The inputs and the expected outputs, by the sample's name.
Samples = dict[str, tuple[Tensors, Tensors]]


def _load(options: Options) -> Model:
    # Each of these libraries takes seconds to import, so only the one that is needed is.
    if options.kind == "transformers":
        from . import huggingface

        return huggingface.load(options)
    if options.kind == "onnx":
        from . import onnx_file

        return onnx_file.OnnxModel(options)
    if options.kind == "stablehlo":
        from . import stablehlo_file

        return stablehlo_file.StableHloModel(options)
    return pytorch.load(options)


def _samples(model: Model, program: Program) -> Samples:
    samples = {}
    for name, inputs in model.samples.items():
        if broken := assertions.first_broken(program.conditions, inputs):
            say(f"  the sample '{name}' is left out, since the graph requires {broken}")
        else:
            samples[name] = inputs, program.run(inputs)
    return samples


def _save_graph(place: Path, module: ir.Module, weights: Weights, options: Options) -> None:
    if is_apart := weights.set_apart(module):
        # The whole path serves a graph that is read from a pipe, or copied elsewhere.
        home = Path() if options.no_locations or not options.output else options.output.resolve()
        name_file(module, home / folder.WEIGHTS, weights.write(place / folder.WEIGHTS))
    with open(place / folder.GRAPH, "w", encoding="utf-8") as file:
        file.writelines(lowering.to_text(module, not options.no_locations, resources=not is_apart))


def _save_samples(place: Path, samples: Samples) -> None:
    """Puts the first sample beside the graph and the others in subfolders."""
    for position, (name, sample) in enumerate(samples.items()):
        within = place / name if position else place
        within.mkdir(exist_ok=True)
        for prefix, tensors in zip(("in", "out"), sample, strict=True):
            for index, tensor in enumerate(tensors):
                # NumPy has no bf16; flash-run converts.
                widened = tensor.float() if tensor.dtype == torch.bfloat16 else tensor
                np.save(within / f"{prefix}{index}.npy", widened.detach().contiguous().numpy())


def _describe(tensor: torch.Tensor) -> str:
    return f"{str(tensor.dtype).removeprefix('torch.')}{list(tensor.shape)}"


def _write(model: Model, output: Path, options: Options) -> None:
    with step("tracing the model"):
        program = model.trace(options)
    with step("computing the expected outputs"):
        samples = _samples(model, program)
    inputs, outputs = next(iter(samples.values()))
    with step("converting the graph to linalg"):
        weights = Weights()
        module = program.to_linalg(weights)
        lowering.mark_unsigned_results(module, outputs)
        assertions.insert(module, program.conditions)
    with step(f"writing {output}"), folder.replacing(output) as place:
        _save_graph(place, module, weights, options)
        _save_samples(place, samples)

    for index, (name, tensor) in enumerate(zip(model.input_names, inputs, strict=True)):
        say(f"  in{index}.npy   {_describe(tensor)}  {name}")
    for index, tensor in enumerate(outputs):
        say(f"  out{index}.npy  {_describe(tensor)}")


def _benchmark(model: Model, calls: int) -> dict[str, float]:
    inputs = next(iter(model.samples.values()))
    model.run(inputs)
    times = []
    for _ in range(calls):
        start = time.perf_counter()
        model.run(inputs)
        times.append(1000 * (time.perf_counter() - start))
    return {"median_ms": statistics.median(times), "min_ms": min(times), "calls": calls}


def export(options: Options) -> None:
    # The libraries warn of one another's deprecations, about which the user can do nothing.
    warnings.simplefilter("ignore", FutureWarning)
    torch.manual_seed(0)
    if options.threads:
        torch.set_num_threads(options.threads)

    with step(f"loading {options.source}"):
        model = _load(options)
    if options.output:
        _write(model, options.output, options)
    if options.benchmark:
        with step(f"timing {options.benchmark} calls"):
            print(json.dumps(_benchmark(model, options.benchmark)))
