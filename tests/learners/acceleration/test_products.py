"""The kernels are called directly here, for each instruction set that this CPU has."""

import ctypes
import itertools
import subprocess
from pathlib import Path

import numpy as np
import pytest
import torch
from gymnasium.spaces import Box

from learners.acceleration import products
from learners.acceleration.graph import trace
from learners.acceleration.machine import cpu_flags
from tests.learners.common import make_batch, make_learner

SIZES = (1, 3, 16, 23, 33, 70)


@pytest.fixture(params=["avx512f", "avx512_bf16"])
def kernel(request, tmp_path):
    if request.param not in cpu_flags():
        pytest.skip(f"this CPU has no {request.param}")
    architecture = "skylake-avx512" if request.param == "avx512f" else "native"
    subprocess.run(products.build_command(tmp_path / "product.o", architecture), check=True)
    torch_library = Path(torch.__file__).with_name("lib") / "libtorch_cpu.so"
    link = ["-shared", "-fopenmp", "product.o", torch_library, "-o", "product.so"]
    subprocess.run([products.compiler(), *link], cwd=tmp_path, check=True)
    function = ctypes.CDLL(tmp_path / "product.so").aoti_torch_cpu_small_product
    handles, api = torch._C._aoti, ctypes.pythonapi
    api.PyCapsule_GetPointer.restype, api.PyCapsule_New.restype = ctypes.c_void_p, ctypes.py_object

    def multiply(left, right, bf16):
        capsules, result = (
            handles.unsafe_alloc_void_ptrs_from_tensors([left, right]),
            ctypes.c_void_p(),
        )
        pointers = [api.PyCapsule_GetPointer(ctypes.py_object(one), None) for one in capsules]
        assert function(*map(ctypes.c_void_p, pointers), bf16, ctypes.byref(result)) == 0
        capsules.append(api.PyCapsule_New(result, None, None))
        return handles.alloc_tensors_by_stealing_from_void_ptrs(capsules)[-1]

    return multiply, request.param == "avx512_bf16"


def operands(rows, columns):
    """By rows, by columns, shared by the members, and with no unit stride. NaN lies all around."""

    def inside(*shape):
        inner = torch.full([size + 2 for size in shape], torch.nan)[1:-1, 1:-1, 1:-1]
        return inner.copy_(torch.randn(shape))

    return [
        inside(2, rows, columns),
        inside(2, columns, rows).mT,
        inside(1, rows, columns).expand(2, -1, -1),
        inside(2, rows, 2 * columns)[..., ::2],
    ]


@pytest.mark.slow
def test_every_shape_and_layout_gives_torchs_product(kernel):
    (multiply, has_bf16), threads = kernel, torch.get_num_threads()
    torch.manual_seed(0)
    for rows, depth, columns in itertools.product(SIZES, repeat=3):
        for left, right in itertools.product(operands(rows, depth), operands(depth, columns)):
            dense = all(1 in x.stride()[1:] for x in (left, right))
            for bf16 in (False, True):
                expected = products.small_product(left, right, bf16 and has_bf16 and dense)
                assert multiply(left, right, bf16).allclose(expected, atol=2e-5)
            assert multiply(left[1], right[1], True).allclose(expected[1], atol=2e-5)

    left, right, results = torch.randn(2, 101, 90), torch.randn(2, 90, 80), []
    for count in (1, 3, threads):
        torch.set_num_threads(count)
        results.append(multiply(left, right, False))
    assert results[0].equal(results[1])
    assert results[0].allclose(left @ right, atol=2e-5)


def products_after_rewriting(rows, **settings):
    learner = make_learner("sac", **settings)
    batch = learner.with_noise(make_batch(learner, rows))
    graph, _ = trace(learner, batch, True, products.use_small_products)
    nodes = graph.graph.nodes
    ours = {node.args[2] for node in nodes if node.target == products.SMALL_PRODUCT}
    return ours, "mm.default" in graph.code, "bfloat" in graph.code


@pytest.mark.slow
def test_large_products_and_those_of_amx_stay_with_torch(monkeypatch):
    monkeypatch.setattr(products, "cpu_flags", set)
    assert products_after_rewriting(16, bf16=True) == ({False, True}, False, False)
    assert products_after_rewriting(2000, bf16=True) == ({False}, True, True)
    picture = Box(0, 255, (20, 20, 3), np.uint8)
    assert products_after_rewriting(16, bf16=True, observation=picture)[2]
    monkeypatch.setattr(products, "cpu_flags", lambda: {"amx_bf16"})
    assert products_after_rewriting(16, bf16=True) == ({False}, True, True)
    monkeypatch.setattr(products, "cpu_flags", lambda: {products.AMD_FLAG})
    assert products_after_rewriting(2000) == ({False}, False, False)
    assert products_after_rewriting(5000) == ({False}, True, False)
