"""Compiled kernels are those of today's source, and run on any processor."""

import os
import platform
import subprocess
import sys

import pytest

KERNEL = """
from graphmill.runtime.kernels.jit import no_alloc_kernel
from package.helper import helper

@no_alloc_kernel
def kernel(x):
    return helper(x)
"""
HELPER = """
from graphmill.runtime.kernels.jit import inline
from package.sizes import STEP

@inline
def helper(x):
    return x + STEP
"""
CALL = "from package.kernel import kernel; print(kernel(10), sum(kernel.stats.cache_hits.values()))"
HALVES = """
import numpy as np
from graphmill.runtime.kernels.jit import address_of, convert, no_alloc_kernel
from graphmill.runtime.kernels.moves import move, store_span
from graphmill.runtime.kernels.simd import SPAN, load_span

@no_alloc_kernel
def three_ways(source, a, b, c):
    for i in range(len(source)):
        a[i] = convert(source[i], a)
    move(source, address_of(source, 0), b, address_of(b, 0), len(source))
    for i in range(0, len(source), SPAN):
        store_span(c, address_of(c, i), load_span(source, address_of(source, i)))

bits = np.arange(1 << 16, dtype=np.uint16)
exact = bits.view(np.float16).astype(np.float32)
three_ways(bits, *(found := np.empty((3, len(bits)), np.float32)))
assert all(np.array_equal(each, exact, equal_nan=True) for each in found)
ties = (exact + np.roll(exact, 1)) / 2
edges = np.resize(np.float32([65519.996, 65520, 65536, 1e30, 1e-30, -1e-45]), SPAN)
numbers = np.concatenate([exact, ties, np.nextafter(ties, 0), np.nextafter(ties, 2 * ties), edges])
three_ways(numbers, *(found := np.empty((3, len(numbers)), np.uint16)))
expected, is_number = numbers.astype(np.float16), ~np.isnan(numbers)
assert (found == expected.view(np.uint16))[:, is_number].all()
assert np.isnan(found.view(np.float16)[:, ~is_number]).all()
"""


def python(folder, *arguments, **variables):
    environment = os.environ | {"NUMBA_CACHE_DIR": str(folder / "cache")} | variables
    line = [sys.executable, *arguments]
    done = subprocess.run(line, cwd=folder, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout.split()


def test_a_kernel_is_compiled_again_only_if_what_it_uses_has_changed(tmp_path):
    (package := tmp_path / "package").mkdir()
    (package / "kernel.py").write_text(KERNEL)
    for helper, sizes, expected in (
        (HELPER, "STEP = 1", ["11", "0"]),
        (f"# A comment.{HELPER}", "STEP, OTHER = 1, 2", ["11", "1"]),
        (HELPER, "STEP = 300", ["310", "0"]),
        (HELPER.replace("x + STEP", "(x * STEP)"), "STEP = 300", ["3000", "0"]),
    ):
        (package / "helper.py").write_text(helper), (package / "sizes.py").write_text(sizes)
        assert python(tmp_path, "-c", CALL) == expected


def test_a_cache_that_names_a_class_which_was_renamed_is_compiled_again(tmp_path):
    (package := tmp_path / "package").mkdir()
    (package / "kernel.py").write_text(KERNEL.replace("helper(x)", "helper(x.value)"))
    (package / "helper.py").write_text(HELPER)
    for name, hits in (("Old", "0"), ("Newer", "0"), ("Newer", "1")):
        kind = f"import collections\n{name} = collections.namedtuple('{name}', 'value')"
        (package / "sizes.py").write_text(f"{kind}\nSTEP = 1")
        call = f"from package.sizes import {name}; " + CALL.replace("(10)", f"({name}(10))")
        assert python(tmp_path, "-c", call) == ["11", hits]


@pytest.mark.skipif(platform.machine() != "x86_64", reason="F16C is an extension of x86")
def test_float16_equals_numpys_on_a_processor_without_f16c(tmp_path):
    (tmp_path / "halves.py").write_text(f"{HALVES}print('equal')")
    assert python(tmp_path, "halves.py", NUMBA_CPU_NAME="generic") == ["equal"]
