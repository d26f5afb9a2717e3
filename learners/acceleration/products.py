"""Gives a traced step's small matrix products to the kernels in `product.cpp`."""

import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import torch
from torch import Tensor
from torch.fx import GraphModule, Node

from learners.acceleration.machine import compiler, cpu_flags

SOURCE = Path(__file__).with_name("product.cpp")
DECLARATION = """AOTITorchError aoti_torch_cpu_small_product(
    AtenTensorHandle left, AtenTensorHandle right, int32_t bf16, AtenTensorHandle* result)"""
# The kernels stream the left operand from the cache for each panel of the right. Beyond these
# sizes, the blocking of torch's libraries is worth more than their set-up costs.
MAX_DEPTH, MAX_LEFT_ELEMENTS = 1024, 1 << 18
# On AMD's CPUs, which alone have this flag, MKL reaches half their fp32 rate even at these.
AMD_FLAG, AMD_LIMITS = "sse4a", (4096, 1 << 20)

aten = torch.ops.aten


@torch.library.custom_op(
    "offpolicy::small_product", mutates_args=(), tags=(torch.Tag.flexible_layout,)
)
def small_product(left: Tensor, right: Tensor, bf16: bool) -> Tensor:
    """What the kernels compute: sums in float32, of operands that may be rounded to bf16 first."""
    if bf16:
        left, right = left.bfloat16().float(), right.bfloat16().float()
    return left @ right


@small_product.register_fake
def _empty_product(left: Tensor, right: Tensor, bf16: bool) -> Tensor:
    return left.new_empty(*left.shape[:-1], right.shape[-1])


SMALL_PRODUCT = torch.ops.offpolicy.small_product.default


@contextmanager
def building_kernels(target: Path) -> Iterator[bool]:
    """Gives whether this CPU has kernels. If so, their object file is there when the block ends."""
    if "avx512f" not in cpu_flags():  # with AVX2, torch's own products are as fast
        yield False
        return
    with subprocess.Popen(build_command(target, "native")) as process:
        yield True
    if process.returncode:
        raise subprocess.CalledProcessError(process.returncode, compiler() or "")


def build_command(target: Path, architecture: str) -> list[str]:
    headers = Path(torch.__file__).with_name("include")
    options = [f"-march={architecture}", "-std=c++20", "-O2", "-ffp-contract=fast", "-fopenmp"]
    return [str(compiler()), *options, "-fPIC", f"-I{headers}", "-c", str(SOURCE), f"-o{target}"]


def use_small_products(module: GraphModule) -> None:
    """Change the graph in place. Its nodes must still have their example values."""
    graph = module.graph
    products = [node for node in graph.nodes if node.target in (aten.mm.default, aten.bmm.default)]
    rounded = [node for node in products if node.meta["val"].dtype == torch.bfloat16]
    exact = [node for node in products if node.meta["val"].dtype == torch.float32]
    limits = AMD_LIMITS if AMD_FLAG in cpu_flags() else ()
    chosen = [node for node in exact if _is_small(node, *limits)]
    # The kernels round as they read, so nothing else needs to be stored as bf16. AMX beats them.
    convolves = any(_is_rounded_convolution(node) for node in graph.nodes)
    if all(map(_is_small, rounded)) and not convolves and "amx_bf16" not in cpu_flags():
        chosen += rounded
        for node in graph.nodes:
            if node.kwargs.get("dtype") == torch.bfloat16:
                node.update_kwarg("dtype", torch.float32)
    for node in chosen:
        node.target, node.args = SMALL_PRODUCT, (*node.args, node in rounded)
    module.recompile()


def _is_small(product: Node, max_depth: int = MAX_DEPTH, max_left: int = MAX_LEFT_ELEMENTS) -> bool:
    rows, depth = product.all_input_nodes[0].meta["val"].shape[-2:]
    return depth <= max_depth and rows * depth <= max_left


def _is_rounded_convolution(node: Node) -> bool:
    return node.target == aten.convolution.default and node.meta["val"].dtype == torch.bfloat16
