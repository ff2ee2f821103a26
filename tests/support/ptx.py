"""Runs kernels on the PTX simulator with NumPy arrays for their pointers."""

import numpy as np

from graphkiln.runtime.ptx_sim import Simulator

_REGISTERS = ".reg .pred %p<9>; .reg .b16 %h<9>; .reg .b32 %r<33>; .reg .b64 %rd<17>;"


def kernel_text(body, pointers=1, declarations="", target=90):
    """A kernel `k` that starts with its pointers in %rd0, %rd1, ..., and `threadIdx.x` in %r0 and %rd8."""
    parameters = ", ".join(f".param .u64 arg{n}" for n in range(pointers))
    loads = " ".join(f"ld.param.u64 %rd{n}, [arg{n}];" for n in range(pointers))
    head = f".version 8.0\n.target sm_{target}\n.address_size 64\n{declarations}\n.visible .entry k({parameters})"
    return f"{head} {{\n{_REGISTERS}\n{loads} mov.u32 %r0, %tid.x; cvt.u64.u32 %rd8, %r0;\n{body}\nret;\n}}\n"


def launch(driver, module, name, arguments, grid=1, block=32, shared_bytes=0):
    """What each array among `arguments` holds afterwards."""

    def extents(given):
        return (*np.atleast_1d(given).tolist(), 1, 1)[:3]

    stream = driver.create_stream()
    arrays = [np.array(argument, order="C") for argument in arguments if isinstance(argument, np.ndarray)]
    addresses = [driver.allocate(array.nbytes) for array in arrays]
    for array, address in zip(arrays, addresses):
        driver.upload(stream, address, array)
    pointers = iter(addresses)
    values = [next(pointers) if isinstance(argument, np.ndarray) else argument for argument in arguments]
    driver.launch(stream, driver.kernel(module, name, shared_bytes), extents(grid), extents(block), values)
    for array, address in zip(arrays, addresses):
        driver.download(stream, array, address)
        driver.free(address)
    return arrays


def run(body, *arrays, declarations="", driver=None, **options):
    driver = driver or Simulator()
    return launch(driver, driver.load_module(kernel_text(body, len(arrays), declarations)), "k", arrays, **options)
