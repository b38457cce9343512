"""Compiles, for real GPUs, the kernel launches that a run in Triton's interpreter recorded."""

import importlib
import json
import math
import sys

import torch
import triton
from triton.backends.compiler import GPUTarget
from triton.runtime.jit import create_function_from_signature

SHARED_BYTES = {75: math.inf, 80: 163 * 1024, 86: 99 * 1024, 89: 99 * 1024, 90: 227 * 1024}
"""A block of threads may have this much shared memory on each architecture.

sm_75 has 64 KiB, which three kernels exceed. graphmill takes no such card, so it need only compile.
"""


def describe(kernel, args, options):
    """A launch as JSON. A tensor is its type and its address's alignment, which is all that Triton reads."""
    values = [
        {"dtype": str(each.dtype).removeprefix("torch."), "offset": each.data_ptr() % 16}
        if torch.is_tensor(each)
        else each
        for each in args
    ]
    tuning = {key: value for key, value in options.items() if key.startswith("num_")}
    return json.dumps([kernel.fn.__module__, kernel.fn.__name__, values, tuning])


def _argument(value):
    if not isinstance(value, dict):
        return value
    return torch.empty(80, dtype=torch.uint8)[value["offset"] :][:8].view(
        getattr(torch, value["dtype"])
    )


def shared_bytes(architecture, module, name, values, tuning):
    """Compile a launch with the specialization that Triton's own launcher would give it."""
    kernel, target = (
        getattr(importlib.import_module(module), name),
        GPUTarget("cuda", architecture, 32),
    )
    backend = triton.compiler.make_backend(target)
    bind = create_function_from_signature(kernel.signature, kernel.params, backend)
    options, *form = kernel._pack_args(backend, tuning, *bind(*map(_argument, values), **tuning))
    built = triton.compile(triton.compiler.ASTSource(kernel, *form), target, vars(options))
    assert built.asm["cubin"]
    return built.metadata.shared


if __name__ == "__main__":
    launches = list(map(json.loads, sys.stdin))
    faults = [
        f"sm_{architecture} has less than the {size:,} bytes of shared memory that {each} needs."
        for architecture in map(int, sys.argv[1:])
        for each in launches
        if (size := shared_bytes(architecture, *each)) > SHARED_BYTES[architecture]
    ]
    sys.exit("\n".join(faults) or None)
