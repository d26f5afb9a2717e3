"""Every use of torch's private or experimental interfaces, each with a public fallback.

A fused kernel is tried once on import, and used only if it gives what its plain form gives. Tracing
and compiling ahead of time raise if torch has changed, and the step then stays eager.
"""

import contextlib
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

BETAS = (0.9, 0.999)
EPSILON = 1e-8

Tensors = list[Tensor]


def plain_adam(
    parameters: Tensors,
    gradients: Tensors,
    means: Tensors,
    squares: Tensors,
    steps: Tensor,
    lr: Tensor,
    store: Callable[[Tensor], Tensor] = lambda factors: factors,
) -> None:
    factors = torch.stack([lr / (1 - BETAS[0] ** steps), (1 - BETAS[1] ** steps).rsqrt()])
    step_size, correction = store(factors)
    for parameter, gradient, mean, square in zip(
        parameters, gradients, means, squares, strict=True
    ):
        mean.copy_(BETAS[0] * mean + (1 - BETAS[0]) * gradient)
        square.copy_(BETAS[1] * square + (1 - BETAS[1]) * gradient * gradient)
        parameter.sub_(step_size * mean / (square.sqrt() * correction + EPSILON))


def _fused_adam(
    parameters: Tensors,
    gradients: Tensors,
    means: Tensors,
    squares: Tensors,
    steps: Tensor,
    lr: Tensor,
) -> None:
    torch._fused_adam_(
        parameters, gradients, means, squares, [], [steps] * len(gradients), lr=lr,
        beta1=BETAS[0], beta2=BETAS[1], weight_decay=0.0, eps=EPSILON, amsgrad=False,
        maximize=False,
    )  # fmt: skip


def plain_lerp(starts: Tensors, ends: Tensors, weights: Tensors) -> None:
    for start, end, weight in zip(starts, ends, weights, strict=True):
        start.add_(weight * (end - start))


def plain_copy(destinations: Tensors, sources: Tensors) -> None:
    for destination, source in zip(destinations, sources, strict=True):
        destination.copy_(source)


def _checked(
    fused: Callable[..., Any], plain: Callable[..., None], lists: int, scalars: int = 0
) -> Callable[..., Any]:
    """`fused` if it agrees with `plain`. Both take so many lists of tensors, and then scalars."""

    def result(kernel: Callable[..., Any]) -> Tensor:
        values = torch.arange(1, 1 + lists + scalars, dtype=torch.float32, device="cpu") / 2
        tensors = [value.clone() for value in values]
        kernel(*([tensor] for tensor in tensors[:lists]), *tensors[lists:])
        return torch.stack(tensors)

    with contextlib.suppress(AttributeError, RuntimeError, TypeError):
        if result(fused).allclose(result(plain), atol=1e-4):
            return fused
    return plain


adam_step = _checked(_fused_adam, plain_adam, lists=4, scalars=2)
lerp_all = _checked(lambda *lists: torch._foreach_lerp_(*lists), plain_lerp, lists=3)
copy_all = _checked(lambda *lists: torch._foreach_copy_(*lists), plain_copy, lists=2)


def cpu_has_bf16() -> bool:
    """Every CPU with AMX has these instructions too."""
    with contextlib.suppress(AttributeError):
        return torch.cpu._is_avx512_bf16_supported()
    with contextlib.suppress(OSError):
        return "avx512_bf16" in Path("/proc/cpuinfo").read_text()
    return False


def trace_graph(function: Callable[..., Tensors], inputs: Sequence[Tensor]) -> torch.fx.GraphModule:
    """Run the function, and record it with fused kernels spelt out, for the compiler to merge."""
    from torch._inductor.inductor_prims import force_stride_order  # both are slow to import
    from torch.fx.experimental.proxy_tensor import make_fx

    def stored(factors: Tensor) -> Tensor:
        """Left to itself, the compiler repeats their powers and roots wherever they are used."""
        return force_stride_order(factors, factors.stride())

    def adam(*lists: Tensors, lr: Tensor, **_constants: Any) -> None:
        parameters, gradients, means, squares, _maxima, steps = lists
        plain_adam(parameters, gradients, means, squares, steps[0], lr, stored)

    def layer_norm(x: Tensor, shape: list[int], weight: Any, bias: Any, eps: float) -> Any:
        if len(shape) > 1 or weight is not None or bias is not None:
            return NotImplemented
        variance, mean = torch.var_mean(x, -1, correction=0, keepdim=True)
        scale = stored((variance + eps).rsqrt())
        return (x - mean) * scale, mean, scale

    def softplus(x: Tensor, beta: float = 1.0, threshold: float = 20.0) -> Any:
        """Loops over a few actions are not vectorised, and the C library's `log1p` is slow."""
        return x.relu() + (1 + (-x.abs()).exp()).log() if beta == 1 else NotImplemented

    spelt_out: dict[Any, Any] = {torch.ops.aten.native_layer_norm.default: layer_norm}
    spelt_out[torch.ops.aten.softplus.default] = softplus
    if adam_step is not plain_adam:
        spelt_out[torch.ops.aten._fused_adam_.tensor_lr] = adam
    if lerp_all is not plain_lerp:
        spelt_out[torch.ops.aten._foreach_lerp_.List] = plain_lerp
    module = make_fx(function, decomposition_table=spelt_out)(*inputs)
    _store_moved_bytes(module, force_stride_order)
    return module


def _store_moved_bytes(module: torch.fx.GraphModule, store: Callable[..., Tensor]) -> None:
    """Merged, a picture's reordering, shift and conversion are one slow loop over single bytes."""
    graph, aten = module.graph, torch.ops.aten
    for move in (aten.clone.default, aten.index_select.default):
        for node in graph.find_nodes(op="call_function", target=move):
            if (value := node.meta["val"]).dtype == torch.uint8 and value.is_cpu:
                with graph.inserting_after(node):
                    stored = graph.call_function(store, (node, value.stride()))
                for user in [one for one in node.users if one is not stored]:
                    user.replace_input_with(node, stored)
                stored.meta["val"] = value
    module.recompile()


def import_compiler() -> None:
    """For a process that does nothing else. Two slow parts that have no option are left out."""
    import torch._inductor.compile_fx  # noqa: F401

    with contextlib.suppress(AttributeError, ImportError):
        from torch._inductor.codegen.cpp_wrapper_cpu import CppWrapperCpu
        from torch._inductor.cpu_vec_isa import VecISA
        from torch._inductor.virtualized import V

        write_checks = CppWrapperCpu.generate_input_output_runtime_checks

        def write_none(wrapper: CppWrapperCpu) -> None:
            """They are off at run time, yet make up two thirds of the wrapper's code."""
            inputs, V.graph.graph_inputs = V.graph.graph_inputs, {}
            write_checks(wrapper)
            V.graph.graph_inputs = inputs

        CppWrapperCpu.generate_input_output_runtime_checks = write_none  # type: ignore[method-assign]
        # These trial builds look for extensions that -march=native turns on anyway.
        VecISA.check_build = lambda *_: False  # type: ignore[method-assign]


def compile_library(
    graph: torch.fx.GraphModule,
    inputs: Sequence[Tensor],
    threaded: bool,
    library: Path,
    operators: Mapping[Any, tuple[str, str]],
) -> None:
    """Each of our own operators has a C declaration, and an object file on `LIBRARY_PATH`."""
    from torch._inductor import aot_compile

    options = {
        # The thread count is left open, because the learner's share of the cores can change.
        "cpp.dynamic_threads": threaded,
        "cpp.threads": 2 if threaded else 1,
        "compile_threads": 1,
        "size_asserts": False,
        "aot_inductor.output_path": str(library),
        "aot_inductor.custom_ops_to_c_shims": {op: [text] for op, (text, _) in operators.items()},
        "aot_inductor.custom_op_libs": [f":{name}" for _, name in operators.values()],
        # Probing the compiler and precompiling headers take longer than the build itself.
        "cpp.vec_isa_ok": True,
        "cpp.enable_floating_point_contract_flag": "fast",
        "aot_inductor.precompile_headers": False,
        "aot_inductor.enable_line_tables": False,
    }
    with torch.no_grad():
        aot_compile(graph, tuple(inputs), options=options)


def load_library(library: Path) -> Callable[[Tensors], Tensors]:
    return torch._C._aoti.AOTIModelContainerRunnerCpu(str(library), 1).run


def end_capture_in_allocator(pool: Any) -> None:
    """After a failed capture, torch 2.10 and 2.11 would defer freeing uploads for good (#180395).

    It raises where the allocator knows already.
    """
    with contextlib.suppress(AttributeError, RuntimeError, TypeError):
        torch._C._cuda_endAllocateToPool(torch.cuda.current_device(), pool)
