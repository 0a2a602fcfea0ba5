"""One export from start to finish."""

import json
import statistics
import time
import warnings

import torch

from . import folder, lowering, pytorch
from .console import say, step
from .model import Model, Tensors
from .options import Options


def _load(options: Options) -> Model:
    # Each of these libraries takes seconds to import, so only the one that is needed is.
    if options.kind == "transformers":
        from . import huggingface

        return huggingface.load(options)
    if options.kind == "onnx":
        from . import onnx_file

        return onnx_file.OnnxModel(options)
    return pytorch.load(options)


def _graph(model: Model, options: Options) -> list[str]:
    with step("importing the graph"):
        if options.through_onnx and isinstance(model, pytorch.TorchModel):
            from . import onnx_file

            module = onnx_file.import_through_onnx(model)
        else:
            module = model.to_torch_dialect()
    with step("lowering it to linalg"):
        lowering.lower(module)
        return lowering.to_text(module, locations=not options.no_locations)


def _describe(tensor: torch.Tensor) -> str:
    return f"{str(tensor.dtype).removeprefix('torch.')}{list(tensor.shape)}"


def _benchmark(model: Model, inputs: Tensors, calls: int) -> dict[str, float]:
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
    with step("computing the expected outputs"):
        samples = {name: (inputs, model.run(inputs)) for name, inputs in model.samples.items()}
    inputs, outputs = next(iter(samples.values()))

    if options.output:
        graph = _graph(model, options)
        with step(f"writing {options.output}"):
            folder.write(options.output, graph, samples)
        for index, (name, tensor) in enumerate(zip(model.input_names, inputs, strict=True)):
            say(f"  in{index}.npy   {_describe(tensor)}  {name}")
        for index, tensor in enumerate(outputs):
            say(f"  out{index}.npy  {_describe(tensor)}")
    if options.benchmark:
        with step(f"timing {options.benchmark} calls"):
            print(json.dumps(_benchmark(model, inputs, options.benchmark)))
