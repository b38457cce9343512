"""Compiles, for real GPUs, the kernel launches that a run in Triton's interpreter recorded."""

import importlib
import json
import sys

import triton
from triton.backends.compiler import GPUTarget
from triton.runtime.jit import mangle_type

SHARED_BYTES = {80: 99 * 1024, 90: 227 * 1024}
"""The least among the cards that run code for sm_80, and an H100's."""


def describe(kernel, args, options):
    """A launch as JSON."""
    function, signature, constants = kernel.fn, {}, {}
    for name, value in zip(kernel.arg_names, args, strict=True):
        if value is None or function.__annotations__[name] is triton.language.constexpr:
            signature[name], constants[name] = "constexpr", value
        else:
            signature[name] = mangle_type(value)
    tuning = {key: value for key, value in options.items() if key.startswith("num_")}
    return json.dumps([function.__module__, function.__name__, signature, constants, tuning])


def compile_launch(module, name, signature, constants, tuning):
    source = triton.compiler.ASTSource(
        getattr(importlib.import_module(module), name), signature, constants
    )
    for architecture, most in SHARED_BYTES.items():
        built = triton.compile(source, GPUTarget("cuda", architecture, 32), tuning)
        assert built.asm["cubin"] and built.metadata.shared <= most, (name, built.metadata.shared)


if __name__ == "__main__":
    for line in sys.stdin:
        compile_launch(*json.loads(line))
