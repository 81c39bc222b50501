from layerfold.errors import TargetError
from layerfold.runtime.plan import target_to_json
from layerfold.targets import GPUS, TARGETS, AnyTarget, Gpu, host, vulkan
from layerfold.tools import options
from layerfold.tools.terminal import report, table


def targets(json: options.Json = False) -> None:
    """List the targets, and say which of them this machine can run.

    Example: layerfold targets --json
    """
    try:
        devices, absence = vulkan.devices(), None
    except TargetError as error:
        devices, absence = (), str(error)
    here = [Gpu.of(device, f"vulkan:{device.index}") for device in devices]
    named = {gpu.name: device.name for gpu, device in zip(here, devices, strict=True)}
    listed: list[AnyTarget] = [host(), *here, *TARGETS.values(), *GPUS.values()]
    faults = [_fault(target) for target in listed]
    rows = [("target", "runs here", "architecture", "features")]
    for target, fault in zip(listed, faults, strict=True):
        features = ", ".join([*_subgroups(target), *target.features])
        kind = named.get(target.name, target.architecture)
        rows.append((target.name, "no" if fault else "yes", kind, features))
    remarks = [f"vulkan: {absence}" if absence else f"vulkan is {devices[0]}."]
    remarks.append("An Arm CPU with -android after its name has Android's triple.")
    facts = [
        target_to_json(target)
        | {"device_name": named.get(target.name), "runs": not fault, "fault": fault}
        for target, fault in zip(listed, faults, strict=True)
    ]
    report("\n".join([table(rows), "", *remarks]), {"targets": facts, "no_vulkan": absence}, json)


def _fault(target: AnyTarget) -> str | None:
    try:
        target.require_runnable()
    except TargetError as error:
        return str(error)
    return None


def _subgroups(target: AnyTarget) -> list[str]:
    size = target.subgroup_size if isinstance(target, Gpu) else 0
    return [f"subgroups of {size}"] if size else []
