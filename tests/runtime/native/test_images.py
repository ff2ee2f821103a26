"""Linking objects into images, and loading those."""

import ctypes
import gc
import math
import subprocess
import sys
from pathlib import Path

import pytest

import graphkiln as gk
from graphkiln.backends.cpu.isa import machine_for
from graphkiln.dialects.loop.target import CpuTarget
from graphkiln.runtime.native import elf
from graphkiln.runtime.native.linking import Library
from graphkiln.runtime.processor import host_target
from support.c_programs import link

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux has images")

CALLER = """
@count = internal global i64 5
@cleared = internal global [9000 x i16] zeroinitializer
@byte = internal global i8 3
@table = internal constant [3 x ptr] [ptr @cos, ptr @twice, ptr @halve]
declare double @cos(double)
declare double @sin(double)
declare double @twice(double)
declare double @apply(ptr, double)
define internal double @halve(double %x) {
  %v = insertelement <2 x double> <double 1.0, double 0.0>, double %x, i64 1
  %w = fmul <2 x double> %v, <double 0.123, double 0.377>
  %y = call double @llvm.vector.reduce.fadd.v2f64(double -0.123, <2 x double> %w)
  ret double %y
}
define double @run(i64 %which, double %x) {
  %place = getelementptr ptr, ptr @table, i64 %which
  %f = load ptr, ptr %place
  %a = call double %f(double %x)
  %b = call double @apply(ptr @sin, double %a)
  %c = call double @cos(double %b)
  %old = atomicrmw add ptr @count, i64 1 monotonic
  %zero = load volatile i16, ptr getelementptr (i16, ptr @cleared, i64 8999)
  %three = load volatile i8, ptr @byte
  %zero.wide = zext i16 %zero to i64
  %three.wide = zext i8 %three to i64
  %part = add i64 %old, %zero.wide
  %all = mul i64 %part, %three.wide
  %n = sitofp i64 %all to double
  %y = fadd double %c, %n
  ret double %y
}
"""
CALLEE = """
define double @twice(double %x) {
  %y = fmul double %x, 2.0
  ret double %y
}
define double @apply(ptr %f, double %x) {
  %y = tail call double %f(double %x)
  ret double %y
}
"""
WANTED = [math.cos(math.sin(y)) + 3 * count for count, y in enumerate([math.cos(0.5), 1.0, 0.5 * 0.377], 5)]


def objects_for(target, *texts):
    return [machine_for(target).object_code(text) for text in texts]


def loaded():
    return Library(elf.link(objects_for(host_target(None), CALLER, CALLEE)), ["run"])


def test_objects_reach_each_other_their_variables_and_the_c_library():
    library = loaded()
    run = ctypes.CFUNCTYPE(ctypes.c_double, ctypes.c_int64, ctypes.c_double)(library.addresses["run"])
    assert [run(which, 0.5) for which in range(3)] == pytest.approx(WANTED)


def test_an_image_for_aarch64_runs(tmp_path):
    image = elf.link(objects_for(CpuTarget("neon"), CALLER, CALLEE))
    content = image.code.ljust(image.variables_at, b"\0") + image.variables
    (tmp_path / "image").write_bytes(content)
    fill_in = "".join(f"*(long *)(at + {offset}) += (long){name or 'at'};" for offset, name in image.addresses)
    source = f"""
#include <math.h>
#include <stdio.h>
#include <sys/mman.h>
int main(int count, char **names) {{
    char *at = mmap(0, {image.size}, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (!fread(at, {len(content)}, 1, fopen(names[count - 1], "rb"))) return 1;
    {fill_in}
    if (mprotect(at, {len(image.code)}, PROT_READ | PROT_EXEC)) return 2;
    __builtin___clear_cache(at, at + {len(image.code)});
    double (*run)(long, double) = (double (*)(long, double))(at + {dict(image.exports)["run"]});
    for (int which = 0; which < 3; which++) printf("%.17g ", run(which, 0.5));
}}"""
    command = link(tmp_path, source, [], "aarch64", ["-D_DEFAULT_SOURCE"])
    assert list(map(float, subprocess.check_output([*command, tmp_path / "image"]).split())) == pytest.approx(WANTED)


def protection_at(address):
    for line in Path("/proc/self/maps").read_text().splitlines():
        start, end = (int(edge, 16) for edge in line.split()[0].split("-"))
        if start <= address < end:
            return line.split()[1]
    return "none"


def test_code_cannot_be_written_and_goes_with_its_library():
    library = loaded()
    address = library.addresses["run"]
    assert protection_at(address) == "r-xp"
    del library
    gc.collect()
    assert "x" not in protection_at(address)


def test_a_missing_function_is_named():
    with pytest.raises(gk.errors.FailedPreconditionError, match=r"needs '(apply|twice)'"):
        Library(elf.link(objects_for(host_target(None), CALLER)), ["run"])


def test_an_object_can_be_linked_by_llvm_as_on_macos():
    library = Library(*objects_for(host_target(None), CALLEE), ["twice"])
    assert ctypes.CFUNCTYPE(ctypes.c_double, ctypes.c_double)(library.addresses["twice"])(4) == 8
