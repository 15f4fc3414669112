"""A program with no dependencies that describes the GPU (`describe`) or runs one empty kernel on it (`launch`)."""

import ctypes
import json
import sys

PTX = b".version 7.0\n.target sm_52\n.address_size 64\n.visible .entry faultlab_probe() { ret; }\n"
COMPUTE_MODE, CAPABILITY_MAJOR, CAPABILITY_MINOR = 20, 75, 76


def call(function: str, *arguments: object) -> None:
    if status := getattr(ctypes.CDLL("libcuda.so.1"), function)(*arguments):
        sys.exit(f"{function} failed with CUDA error {status}")


def driver_version() -> str:
    version = ctypes.create_string_buffer(80)
    try:
        nvml = ctypes.CDLL("libnvidia-ml.so.1")
    except OSError:
        return "unknown"
    nvml.nvmlInit_v2()
    nvml.nvmlSystemGetDriverVersion(version, len(version))
    return version.value.decode() or "unknown"


def describe() -> None:
    name, count, major, minor = ctypes.create_string_buffer(256), ctypes.c_int(), ctypes.c_int(), ctypes.c_int()
    call("cuDeviceGetCount", ctypes.byref(count))
    call("cuDeviceGetName", name, len(name), 0)
    call("cuDeviceGetAttribute", ctypes.byref(major), CAPABILITY_MAJOR, 0)
    call("cuDeviceGetAttribute", ctypes.byref(minor), CAPABILITY_MINOR, 0)
    mode, memory = ctypes.c_int(), ctypes.c_size_t()
    call("cuDeviceGetAttribute", ctypes.byref(mode), COMPUTE_MODE, 0)
    call("cuDeviceTotalMem_v2", ctypes.byref(memory), 0)
    facts = {"name": name.value.decode(), "capability": major.value * 10 + minor.value, "count": count.value}
    print(json.dumps(facts | {"driver": driver_version(), "memory": memory.value, "exclusive": mode.value != 0}))


def launch() -> None:
    context, module, kernel = ctypes.c_void_p(), ctypes.c_void_p(), ctypes.c_void_p()
    call("cuDevicePrimaryCtxRetain", ctypes.byref(context), 0)
    call("cuCtxSetCurrent", context)
    call("cuModuleLoadData", ctypes.byref(module), PTX)
    call("cuModuleGetFunction", ctypes.byref(kernel), module, b"faultlab_probe")
    call("cuLaunchKernel", kernel, 1, 1, 1, 1, 1, 1, 0, None, None, None)
    call("cuCtxSynchronize")
    print("launched")


if __name__ == "__main__":
    call("cuInit", 0)
    {"describe": describe, "launch": launch}[sys.argv[1]]()
