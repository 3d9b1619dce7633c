"""Says why no GPU can be used, and what to do about it.

A driver that should work and does not is an error. A machine that simply has no GPU, or hides
it on purpose, gets a warning.
"""

import os

from msgspec.structs import replace

from gpufix.catalog.gpus import RESTORE_JETPACK
from gpufix.findings import Finding
from gpufix.machine.host import Host, is_withheld

# nvmlReturn_t in nvml.h.
_NO_PERMISSION, _NOT_LOADED, _NO_LIBRARY, _GPU_LOST, _BLOCKED, _MISMATCH = 4, 9, 12, 15, 17, 18
_NO_GPUS = 28

_GIVE_GPUS = (
    "Start it with `docker run --gpus all` (this needs the NVIDIA Container Toolkit on the host), "
    "or `apptainer exec --nv`, or request nvidia.com/gpu in Kubernetes."
)
_ON_WINDOWS = (
    "See that Device Manager shows the GPU enabled and without a warning sign (a laptop may switch "
    "it off to save power), then install NVIDIA's driver again."
)
_UPDATE_WINDOWS = (
    "Install or update the NVIDIA driver in Windows, never inside WSL, then run `wsl --shutdown`."
)


def explain_nvml_error(code: int, message: str, host: Host) -> Finding:
    said = f"NVML error {code}: {message}"
    if host.jetson_chip and not host.container and code not in (_NO_PERMISSION, _BLOCKED):
        return _make_error("The NVIDIA driver of this Jetson does not work.", RESTORE_JETPACK, said)
    if code == _MISMATCH:
        return _make_error(
            "The NVIDIA driver has a version mismatch between its kernel module and its libraries.",
            RESTORE_JETPACK
            if host.jetson_chip
            else "Reboot: the driver was probably updated while the old module stayed loaded. If "
            "that does not help, reinstall the driver so that all its packages have one version.",
            said,
            *_describe_kernel_module(host),
        )
    if code in (_NO_PERMISSION, _BLOCKED):
        return _make_error(
            "This user has no permission to use the GPU.",
            _get_windows_fix(host)
            or "Join the group that owns /dev/nvidia* (often `video`) and log in again. On a "
            "cluster, request a GPU for the job.",
            said,
        )
    if code == _GPU_LOST:
        return _make_error(
            "A GPU has stopped answering the driver.",
            "Reboot. If it happens again, check its power and cooling, and `dmesg` for Xid errors.",
            said,
        )
    if code == _NO_GPUS:
        return report_no_devices(host)
    if code == _NOT_LOADED:
        return _report_not_loaded(said, host)
    if code == _NO_LIBRARY:
        return _report_no_library(said, host)
    return _make_error(
        "The NVIDIA driver does not answer.",
        "Restart the container: it may have lost access to its GPUs."
        if host.container
        else "See whether `nvidia-smi` fails too. If so, reboot, then reinstall the driver.",
        said,
    )


def report_no_devices(host: Host) -> Finding:
    """The driver works and lists no GPU."""
    if host.container:
        return _report_container_without_gpus("The NVIDIA driver answers, but")
    return _make_warning(
        "The NVIDIA driver is running but lists no GPU.",
        _get_windows_fix(host)
        or "On a cluster, request a GPU for the job. Otherwise see `sudo dmesg | grep NVRM`: this "
        "driver may not support the GPU.",
    )


def report_all_hidden(names: list[str]) -> Finding:
    return _make_warning(
        "CUDA_VISIBLE_DEVICES hides every GPU.",
        "Unset CUDA_VISIBLE_DEVICES, or set it to the numbers of GPUs, each once, such as 0.",
        *_describe_variable("CUDA_VISIBLE_DEVICES"),
        *(f"GPU {index}: {name}" for index, name in enumerate(names)),
    )


def report_unknown_capability(name: str) -> Finding:
    return _make_warning(
        f"The driver does not report the compute capability of {name}, and its name does not "
        "settle it.",
        "Update the driver, or give the capability with --gpu, such as --gpu 3.5.",
    )


def report_container_without_compute() -> Finding:
    return _make_error(
        "This container sees the GPU but cannot run CUDA: it lacks the driver's compute libraries.",
        "Start it with NVIDIA_DRIVER_CAPABILITIES=compute,utility.",
        *_describe_variable("NVIDIA_DRIVER_CAPABILITIES"),
        "libcuda.so.1 cannot be loaded",
    )


def report_no_mig_instance(said: str) -> Finding:
    return _make_error(
        "The GPU is in MIG mode and has no instance that this process may use.",
        "On a cluster, request an instance for the job. Otherwise create one (`sudo nvidia-smi mig "
        "-cgi PROFILE -C`), or switch MIG off (`sudo nvidia-smi -mig 0`).",
        said,
    )


def report_foreign_library(path: str, driver: str, said: str) -> Finding:
    return _make_error(
        f"Programs load the CUDA library of another driver than {driver}, and it does not start.",
        "Take its folder off LD_LIBRARY_PATH or out of /etc/ld.so.conf.d, or remove the package "
        f"that holds it (often cuda-compat). If driver {driver} was just replaced, reboot.",
        f"libcuda.so.1 is {path}",
        said,
    )


def report_platform_without_cuda(system: str) -> Finding:
    return _make_warning(
        f"gpufix knows no CUDA builds for this machine ({system}).",
        "Name the machine that will run the project, with --platform too.",
    )


def _report_not_loaded(said: str, host: Host) -> Finding:
    if host.has_card is False:
        fix = "This machine has no NVIDIA GPU on its PCI bus. Attach one, or use another machine."
    elif host.container:
        fix = f"Check that `nvidia-smi` works on the container's host. {_GIVE_GPUS}"
    else:
        fix = (
            "Reboot, or run `sudo modprobe nvidia`. If that fails, rebuild the module for this "
            "kernel (`sudo dkms autoinstall`) and check that Secure Boot accepts it."
        )
    return _make_error(
        "The NVIDIA driver is installed but not loaded.", _get_windows_fix(host) or fix, said
    )


def _report_no_library(said: str, host: Host) -> Finding:
    missing = "No NVIDIA driver was found"
    if host.container and is_withheld("utility"):
        return _make_warning(
            "This container lacks the driver's management library, so its GPUs cannot be listed.",
            "Start it with `--gpus all` and NVIDIA_DRIVER_CAPABILITIES=compute,utility.",
            *_describe_variable("NVIDIA_DRIVER_CAPABILITIES"),
        )
    if host.container:
        return _report_container_without_gpus(f"{missing}:", said)
    if host.wsl:
        return _make_warning(f"{missing} in WSL.", _UPDATE_WINDOWS, said)
    if host.kernel_driver:
        return _make_error(
            "The NVIDIA kernel module is loaded, but the driver's library libnvidia-ml is missing.",
            f"Install the libraries of driver {host.kernel_driver}, or put their folder on the "
            "loader's path.",
            said,
            *_describe_kernel_module(host),
        )
    how = "" if host.windows else " (on Ubuntu: `sudo ubuntu-drivers install`)"
    install = f"install NVIDIA's driver{how} and reboot."
    if host.has_card:
        return _make_error(
            f"{missing}, though there is an NVIDIA GPU.", f"To use it, {install}", said
        )
    return _make_warning(f"{missing}.", f"If this machine has an NVIDIA GPU, {install}", said)


def _get_windows_fix(host: Host) -> str | None:
    return _UPDATE_WINDOWS if host.wsl else _ON_WINDOWS if host.windows else None


def _report_container_without_gpus(opening: str, *evidence: str) -> Finding:
    return _make_warning(
        f"{opening} this container was given no GPU.",
        _GIVE_GPUS,
        *evidence,
        *_describe_variable("NVIDIA_VISIBLE_DEVICES"),
    )


def _describe_kernel_module(host: Host) -> list[str]:
    return [f"kernel module {host.kernel_driver} is loaded"] if host.kernel_driver else []


def _describe_variable(name: str) -> list[str]:
    return [f'{name}="{os.environ[name]}"'] if name in os.environ else []


def _make_error(summary: str, fix: str, *evidence: str) -> Finding:
    return Finding(
        cause="driver-broken", severity="error", summary=summary, evidence=evidence, fix=fix
    )


def _make_warning(summary: str, fix: str, *evidence: str) -> Finding:
    return replace(_make_error(summary, fix, *evidence), severity="warning")
