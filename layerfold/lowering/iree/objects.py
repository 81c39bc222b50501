"""Compiling kernels alone, each to an object file that the host program then links.

IREE's passes over a host program would walk every kernel many times, and its pipeline for a
dispatch is made for linalg. A kernel has only loops and vectors, so a few passes take it to LLVM.
"""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass

from layerfold.lowering.iree.compiler import CodeCache, key_of
from layerfold.lowering.iree.failures import explained
from layerfold.lowering.iree.tools import Failure, Invocation, run, scratch_folder
from layerfold.support import cores

_TO_LLVM = (
    "func.func(canonicalize,cse,iree-codegen-math-transform,convert-scf-to-cf),"
    "iree-convert-to-llvm,reconcile-unrealized-casts,llvm.func(iree-codegen-add-fast-math-flags)"
)
# A process costs about as much as this much text does to compile.
_LEAST_BYTES_A_PROCESS, _MOST_PROCESSES = 50_000, 8

# IREE puts these in every object, and optimizing them takes as long as a kernel does. A kernel
# that calls one is not linked as an object, so it never runs these copies.
_LIBRARY = (
    "memcpy memmove memset fma __extendhfdf2 __extendhfsf2 __gnu_f2h_ieee __gnu_h2f_ieee "
    "__truncdfhf2 __truncsfhf2 iree_f2h_ieee iree_h2f_ieee"
)
_FLAGS = (
    "--mlir-disable-threading",
    "--mlir-print-op-on-diagnostic=false",
    "--verify-each=false",  # The parser verifies each kernel, so no pass need do it again.
    *(f"--force-attribute={f}:{x}" for f in _LIBRARY.split() for x in ("optnone", "noinline")),
)
# On Arm. That order needs the fewest registers, and a core or our scheduler improves on it.
_IN_SOURCE_ORDER = "--enable-misched=false", "--enable-post-misched=false"


@dataclass(frozen=True, kw_only=True)
class KernelSource:
    """The `text` of an executable. `symbol` names its function, by a digest of its code."""

    symbol: str
    text: bytes
    layers: Sequence[str]

    @property
    def file(self) -> str:
        return f"{self.symbol}.o"


@dataclass(frozen=True, kw_only=True)
class Scheduler:
    """Orders a kernel's assembly in LLVM's place. `holding` gives a source that only has that."""

    name: str
    schedule: Callable[[str], str]
    holding: Callable[[KernelSource, str], KernelSource]


def compile_objects(
    kernels: Collection[KernelSource], cache: CodeCache, scheduler: Scheduler | None = None
) -> dict[str, bytes]:
    """The object file of each kernel, by its symbol. Those that `cache` lacks share the cores."""
    recipe = repr((_TO_LLVM, _FLAGS, _IN_SOURCE_ORDER, scheduler and scheduler.name)).encode()
    keys = {each.symbol: key_of(each.text, recipe) for each in kernels}
    objects = {symbol: code for symbol, key in keys.items() if (code := cache.get(key))}
    missing = [each for each in kernels if each.symbol not in objects]
    if scheduler:
        texts = assembly(missing, scheduler)
        missing = [scheduler.holding(each, texts[each.symbol].decode()) for each in missing]
    for name, code in _compiled(missing, ".o").items():
        cache.put(keys[name], code)
        objects[name] = code
    return objects


def assembly(kernels: Collection[KernelSource], scheduler: Scheduler | None) -> dict[str, bytes]:
    if not scheduler:
        return _compiled(kernels, ".s")
    texts = _compiled(kernels, ".s")
    return {
        x: scheduler.schedule(_function(text.decode(), x)).encode() for x, text in texts.items()
    }


def _function(text: str, symbol: str) -> str:
    """It is the first in its file, after its constants."""
    return text[: text.index("\n", text.index(f"\t.size\t{symbol},")) + 1]


def _compiled(kernels: Collection[KernelSource], suffix: str) -> dict[str, bytes]:
    if not kernels:
        return {}
    dump = "{dump-intermediates-path=.}" * (suffix == ".s")
    passes = (
        f"hal.executable.variant(builtin.module({_TO_LLVM})),"
        f"iree-hal-serialize-all-executables{dump}"
    )
    pipeline = f"--pass-pipeline=builtin.module(hal.executable({passes}))"
    order = _IN_SOURCE_ORDER * any(b'"aarch64-' in each.text for each in kernels)
    invocation = Invocation(tool="iree-opt", flags=[*_FLAGS, *order, pipeline])
    batches = {b"\n".join(each.text for each in batch): batch for batch in _batches(kernels)}
    with scratch_folder({}) as folder:
        try:
            run(invocation, list(batches), folder)
        except Failure as failure:
            # They are compiled in order, so the first that has no object is the one that failed.
            unfinished = (x for x in batches[failure.source] if not (folder / x.file).exists())
            culprit = next(unfinished, batches[failure.source][-1])
            failure.source = culprit.text
            raise explained(failure, culprit.layers) from None
        return {
            each.symbol: min(folder.glob(f"*{each.symbol}*{suffix}")).read_bytes()
            for each in kernels
        }


def _batches(kernels: Collection[KernelSource]) -> list[list[KernelSource]]:
    """One for each core, of about the same size."""
    worth = sum(len(each.text) for each in kernels) // _LEAST_BYTES_A_PROCESS
    count = min(len(cores.allowed()), _MOST_PROCESSES, len(kernels), max(worth, 1))
    batches: list[list[KernelSource]] = [[] for _ in range(count)]
    sizes = [0] * count
    for each in sorted(kernels, key=lambda each: -len(each.text)):
        lightest = sizes.index(min(sizes))
        batches[lightest].append(each)
        sizes[lightest] += len(each.text)
    return batches
