"""Links object files of ours with a C program that reads tensors from a file and writes the results to another."""

import io
import math
import platform
import shutil
import subprocess

import numpy as np
import pytest

MAIN = r"""
#include <stdio.h>
#include <stdlib.h>
#include "model.h"

/* A call is each input's rank, extents, size in bytes and bytes. An answer is the status and then each output's rank,
   extents and bytes, or the message. The arguments are the sizes of the outputs' elements. */
int main(int count, char **sizes) {
    model_context *context = model_create(2);
    graphkiln_tensor in[MODEL_INPUT_COUNT + 1], out[MODEL_OUTPUT_COUNT];
    if (!context || count != MODEL_OUTPUT_COUNT + 1) return 1;
    while (getchar() == '>') {
        for (int i = 0; i < MODEL_INPUT_COUNT; i++) {
            int64_t bytes;
            if (!fread(&in[i].rank, 8, 1, stdin) || fread(in[i].shape, 8, in[i].rank, stdin) != (size_t)in[i].rank
                || !fread(&bytes, 8, 1, stdin)) return 2;
            void *data = malloc(bytes);
            if (fread(data, 1, bytes, stdin) != (size_t)bytes) return 2;
            in[i].data = data;
        }
        int64_t status = model_run(context, in, out);
        fwrite(&status, 8, 1, stdout);
        if (status) printf("%s\n", model_error(context));
        for (int i = 0; !status && i < MODEL_OUTPUT_COUNT; i++) {
            int64_t bytes = atoi(sizes[i + 1]);
            for (int axis = 0; axis < out[i].rank; axis++) bytes *= out[i].shape[axis];
            fwrite(&out[i].rank, 8, 1 + out[i].rank, stdout);
            fwrite(out[i].data, 1, bytes, stdout);
        }
        for (int i = 0; i < MODEL_INPUT_COUNT; i++) free((void *)in[i].data);
    }
    model_destroy(context);
    return 0;
}
"""


def toolchain(arch):
    """The compiler's command, and what runs its programs."""
    is_foreign = (arch or "").startswith("aarch64") and platform.machine() != "aarch64"
    compiler, runner = (["aarch64-linux-gnu-gcc", "-static"], ["qemu-aarch64"]) if is_foreign else (["cc"], [])
    if not all(map(shutil.which, [compiler[0], *runner])):
        pytest.skip(f"needs {' and '.join([compiler[0], *runner])}")
    return compiler, runner


def link(folder, source, objects, arch=None, flags=()):
    """The command that runs the program."""
    compiler, runner = toolchain(arch)
    (folder / "main.c").write_text(source)
    options = ["-std=c99", "-Wall", "-Wextra", "-Werror", *flags, "main.c", *objects, "-lm", "-pthread", "-o", "main"]
    linked = subprocess.run([*compiler, *options], cwd=folder, capture_output=True, text=True)
    assert (linked.returncode, linked.stderr) == (0, "")
    return [*runner, folder / "main"]


def run_in_c(folder, calls, dtypes, arch=None, flags=()):
    """For each call, the results of the folder's model.o, or its status and message."""
    request = b"".join(
        b">" + b"".join(np.array([x.ndim, *x.shape, x.nbytes], np.int64).tobytes() + x.tobytes() for x in call)
        for call in calls
    )
    command = [*link(folder, MAIN, ["model.o"], arch, flags), *(str(np.dtype(dtype).itemsize) for dtype in dtypes)]
    reply = io.BytesIO(subprocess.run(command, input=request, stdout=subprocess.PIPE, check=True, timeout=120).stdout)

    def read(dtype, *shape):
        return np.frombuffer(reply.read(math.prod(shape) * np.dtype(dtype).itemsize), dtype).reshape(shape)

    return [
        (status, reply.readline().decode().strip())
        if (status := int(read(np.int64)))
        else [read(dtype, *read(np.int64, int(read(np.int64))).tolist()) for dtype in dtypes]
        for _ in calls
    ]
