"""What `iree-compile` is told of a target."""

from iree.compiler import ir

from layerfold.lowering.emit.builder import host_operations
from layerfold.targets import Target
from layerfold.targets.gpus import Gpu

_EVERY_TARGET = (
    "--iree-input-type=none",
    "--iree-input-demote-f64-to-f32=false",
    # To evaluate a constant, IREE would compile the target's kernels for this machine too.
    "--iree-opt-const-eval=false",
    "--iree-vm-bytecode-module-strip-source-map",
    "--mlir-print-op-on-diagnostic=false",
)
_COMPUTE = {
    "shaderFloat16": "fp16",
    "shaderInt64": "int64",
    "shaderInt16": "int16",
    "shaderInt8": "int8",
}
_STORAGE = {"storageBuffer16BitAccess": "b16", "storageBuffer8BitAccess": "b8"}
# What IREE takes a subgroup to be where no code depends on that: the size of its workgroups.
_USUAL_SUBGROUP = 32
_LEAST_FOR_THREADS = 32


def cpu_features(target: Target) -> str:
    # Many phones' systems turn SVE off, and no kernel uses it.
    absent = ["-sve", "-sve2", "-bf16", "-fp16fml"] * (target.architecture == "aarch64")
    return ",".join([*(f"+{name}" for name in target.features), *absent])


def cpu_flags(target: Target, threads: int) -> list[str]:
    return [
        *_EVERY_TARGET,
        "--iree-hal-target-device=local",
        "--iree-hal-local-target-device-backends=llvm-cpu",
        f"--iree-llvmcpu-target-triple={target.triple}",
        f"--iree-llvmcpu-target-cpu={target.cpu}",
        f"--iree-llvmcpu-target-cpu-features={cpu_features(target)}",
        f"--iree-llvmcpu-number-of-threads={threads}",
        # The default masks each vector, and x86 before AVX-512 then moves bytes one by one.
        "--iree-llvmcpu-vector-pproc-strategy=peel",
        "--iree-llvmcpu-debug-symbols=false",
    ]


def haste_flags(module: ir.Module) -> list[str]:
    """The parser has verified the module, and threads pay only where there is code to generate."""
    portable = sum(each.name.startswith("linalg.") for each in host_operations(module.operation))
    return ["--verify=false", *["--mlir-disable-threading"] * (portable < _LEAST_FOR_THREADS)]


def gpu_flags(gpu: Gpu) -> list[str]:
    return [
        *_EVERY_TARGET,
        f"--iree-hal-target-device=gpu={_device(gpu)}",
        # Otherwise a dispatch binds the whole slab of intermediates, which may be past the limit.
        "--iree-scheduling-optimize-bindings=false",
        "--iree-stream-resource-min-offset-alignment=256",
    ]


def _device(gpu: Gpu) -> str:
    """IREE's flags know only some GPUs, by name; its attribute can describe any."""

    def present(names: dict[str, str]) -> str:
        return "".join(f"|{word}" for feature, word in names.items() if feature in gpu.features)

    threads = gpu.limits.invocations
    processor = {
        "compute": f"fp32|int32{present(_COMPUTE)}",
        "storage": f"b64|b32{present(_STORAGE)}",
        "subgroup": "shuffle|arithmetic" if gpu.subgroup_size else "none",
        "dot": "dp4xi8toi32" if "shaderIntegerDotProduct" in gpu.features else "none",
        "subgroup_size_choices": [gpu.subgroup_size or _USUAL_SUBGROUP],
        "max_workgroup_sizes": [threads, threads, min(threads, 64)],
        "max_thread_count_per_workgroup": threads,
        "max_workgroup_memory_bytes": gpu.limits.shared_bytes,
        "max_workgroup_counts": [gpu.limits.workgroups] * 3,
    }
    fields = ", ".join(f"{name} = {setting}" for name, setting in processor.items())
    features = "spirv:v1.6,cap:Shader" + ",cap:Int64" * ("shaderInt64" in gpu.features)
    info = (
        f'#iree_gpu.target<arch = "{gpu.architecture}", features = "{features}", wgp = <{fields}>>'
    )
    code = f'"vulkan-spirv", "vulkan-spirv-fb", {{iree_codegen.target_info = {info}}}'
    return f'#hal.device.target<"vulkan", [#hal.executable.target<{code}>]>'
