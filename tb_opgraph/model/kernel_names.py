"""What the name of a GPU kernel tells: its kind of work, and whether it uses tensor cores."""

import re
from collections import Counter
from collections.abc import Iterable
from functools import lru_cache
from typing import Literal

from tb_opgraph.model.collectives import is_collective_kernel

KernelKind = Literal["matmul", "convolution", "attention", "layout", "collective", "copy", "other"]
PRODUCT_KERNELS: frozenset[KernelKind] = frozenset({"matmul", "convolution", "attention"})

# The first that matches. A library's helpers and a compiler's element-wise kernels are named after
# the matmuls around them, as `splitKreduce_kernel<cublasGemm...>` and `triton_poi_fused_mm_add`.
_KINDS: tuple[tuple[KernelKind, str], ...] = (
    ("copy", r"^mem(cpy|set)|rocclr_(copy|fill)"),
    ("layout", r"nchwToNhwc|nhwcToNchw|^batched_transpose_|^transpose_[CN][CN]HW2|SwapDimension"),
    (
        "other",
        r"^triton_(poi|red|per)_|^(loop|input|wrapped)_|at::native::(?!.*(conv_depthwise|gemm))"
        r"|splitKreduce|ReduceSplitK|reduce_1Block|workspace|Offsets|im2col|col2im|_cache_"
        r"|winograd\w*(Data|Filter|Output|Delta|Tiles)|wgrad_\w+_helper|convert_?dq|dot_do_o"
        r"|OGradDotO|ConvertQGrad|populate_rng|finalize|PostGSU",
    ),
    ("attention", r"flash|fmha|sdpa|attention|attn"),
    ("convolution", r"conv(?!ert)|[dw]grad|fprop|[s48]cudnn|winograd|^igemm_|implicit_gemm"),
    ("matmul", r"(?<!fb)gemm|gemv|matmul|^nvjet|^Cijk_|^bmm_|^triton_(tem_|b?mm)"),
)
_TENSOR_CORES = (
    r"tensorop|wmma|gmma|tensor16x8|[shi](884|1688|16816)|tf32|^nvjet|xdl|mfma|_MI\d+x\d+|^igemm_"
    r"|xmma\w*_(b?f16|e[45]m)|flash|fmha|sdpa|^bmm_|sm(90|100)_"
)
_NO_TENSOR_CORES = r"[sd]gemm|scudnn|simt|ffma|grad_\w*engine|gemv|gemmk1|gemmSN|conv_depthwise"
# AMD's matrix cores compute in full float32 too.
_AMD_MATRIX_CORES = r"^Cijk_|^igemm_|xdl"

# The first that matches: volta_fp16_s884gemm, nvjet_tst_128x160, ampere_sgemm.
_PRECISIONS = {
    "float8": r"e4m3|e5m2|fp8",
    "bfloat16": r"bf16|bfloat16|_bbs_|^nvjet_(sm\d+_)?t",
    "float16": r"fp?16|half|hgemm|h(884|1688|16816)|_h[hs]s_|^nvjet_(sm\d+_)?h",
    "float64": r"dgemm|double|fp?64",
    "tf32": r"[tx]f32|s1688gemm|^nvjet_(sm\d+_)?ss",
    "float32": r"sgemm|scudnn|float|fp?32|_sb?_",
}

_INSTRUCTION = re.compile(r"^[\w.\-]+: |\.kd$")
_NOISE = re.compile(r"^void |^std::enable_if<.*>::type |(\w+|\(anonymous namespace\))::")
_MANGLED_PART = re.compile(r"L[a-z]n?(?P<number>\d+)E|[ST][0-9A-Z]*_|(?P<length>\d{1,4})")
_WORD = re.compile(r"[A-Za-z_]\w*")
# In the name of a template, these say nothing of what it computes.
_WRAPPER = re.compile(r"(device_)?kernel\d?|kentry|.*(elementwise|reduce|apply)_kernel.*", re.I)
_FILLER = re.compile(
    r"gpu_kernel.*|\w*(Unary|Binary)Functor|\w*ListMetadata|ReduceOp|\w+_t"
    r"|float|double|int|long|bool|true|false|_*[Hh]alf|BFloat16"
)


def _has(pattern: str, name: str) -> bool:
    return re.search(pattern, name, re.IGNORECASE) is not None


@lru_cache(maxsize=1 << 14)
def own_name(kernel: str) -> str:
    """Without the XLA instruction in front of it, as in "custom-call.3: nvjet_tst_128x160"."""
    return _INSTRUCTION.sub("", kernel)


@lru_cache(maxsize=1 << 14)
def kernel_kind(kernel: str) -> KernelKind:
    name = _without_parameters(own_name(kernel))
    if is_collective_kernel(name):
        return "collective"
    return next((kind for kind, pattern in _KINDS if _has(pattern, name)), "other")


@lru_cache(maxsize=1 << 14)
def uses_tensor_cores(kernel: str) -> bool | None:
    """None for a matmul or a convolution whose name does not tell, as Triton's do not."""
    name = _without_parameters(own_name(kernel))
    if kernel_kind(kernel) not in PRODUCT_KERNELS or _has(_NO_TENSOR_CORES, name):
        return False
    return _has(_TENSOR_CORES, name) or None


def is_full_float32(kernel: str) -> bool:
    """Given float32, it does not round that to TF32."""
    name = own_name(kernel)
    on_amd = _has(_AMD_MATRIX_CORES, name) and not _has("xf32|_MX_", name)
    return on_amd or uses_tensor_cores(kernel) is False


def names_float32(kernel: str) -> bool:
    """For a log without dtypes."""
    name = _without_parameters(own_name(kernel))
    is_narrow = _has("f16|fp16|half|bfloat", name)
    return not is_narrow and _has(r"sgemm|scudnn|f32f32_|tf32|s1688gemm|_engine<float|_S_?B_", name)


def kernel_precision(kernel: str) -> str | None:
    """That of the factors of a matmul or a convolution, where its name tells."""
    name = _without_parameters(own_name(kernel))
    return next((dtype for dtype, pattern in _PRECISIONS.items() if _has(pattern, name)), None)


def _without_parameters(name: str) -> str:
    depth = 0
    for place in range(len(name) - 1, 0, -1) if name.endswith(")") else ():
        depth += {")": 1, "(": -1}.get(name[place], 0)
        if not depth:
            # "Memcpy HtoD (Pinned -> Device)" has no parameters.
            return name if name[place - 1] == " " else name[:place]
    return name


def _words(kernel: str) -> tuple[str, list[str]]:
    """The function, and the words and numbers of its template's arguments."""
    name = own_name(kernel)
    if not name.startswith("_Z"):
        function, _, arguments = _NOISE.sub("", _without_parameters(name)).partition("<")
        return function.strip() or name, re.findall(r"\w+", arguments)
    # A mangled name gives each word's length before it: "_ZN7cutlass13device_kernelIN5flash...".
    words, place, arguments_at = [], 0, None
    while found := _MANGLED_PART.search(name, place):
        place = found.end() + int(found["length"] or 0)
        words.append(found["number"] or name[found.end() : place])
        if arguments_at is None and not name[place : place + 1].isdigit():
            arguments_at = len(words)
    return (words[arguments_at - 1], words[arguments_at:]) if arguments_at else (name, [])


def short_kernel_names(kernels: Iterable[str]) -> dict[str, str]:
    """Each different from the others: its function, with as few of its template's words as that
    takes. A wrapper such as `elementwise_kernel` always has the functor that it runs.
    """
    families: dict[str, dict[str, list[str]]] = {}
    for kernel in dict.fromkeys(kernels):
        function, words = _words(kernel)
        telling = (w for w in words if _WORD.fullmatch(w) and not _FILLER.fullmatch(w))
        functor = next(telling, "") if _WRAPPER.fullmatch(function) else ""
        if functor.startswith("cutlass"):
            function, functor = functor, ""
        families.setdefault(f"{function}<{functor}", {})[kernel] = words
    short = {}
    for start, family in families.items():
        for kernel, words in _telling_apart(family).items():
            inside = ", ".join(filter(None, [start.partition("<")[2], *words]))
            short[kernel] = start.partition("<")[0] + (f"<{inside}>" if inside else "")
    seen: Counter[str] = Counter()
    for kernel, name in short.items():
        seen[name] += 1
        short[kernel] = name if seen[name] == 1 else f"{name} ({seen[name]})"
    return short


def _telling_apart(family: dict[str, list[str]]) -> dict[str, list[str]]:
    """For each, its words at the places where it parts from the others."""
    chosen: dict[str, list[str]] = {kernel: [] for kernel in family}
    pending = [(list(family), 0)]
    for kernels, place in pending:
        if len(kernels) > 1 and any(place < len(family[each]) for each in kernels):
            branches: dict[str, list[str]] = {}
            for kernel in kernels:
                branches.setdefault("".join(family[kernel][place : place + 1]), []).append(kernel)
            for word, branch in branches.items():
                for kernel in branch if len(branches) > 1 else ():
                    chosen[kernel].append(word)
                pending.append((branch, place + 1))
    return chosen
