"""How many cores a process may use."""

import pytest

from graphkiln.runtime.cores import quota


@pytest.mark.parametrize(
    ("membership", "files", "cores"),
    [
        ("0::/a/b\n", {"a/cpu.max": "150000 100000\n", "a/b/cpu.max": "max 100000\n"}, 1.5),
        ("0::/outside/the/container\n", {"cpu.max": "400000 100000\n"}, 4),
        (
            "5:memory:/x\n4:cpu,cpuacct:/x\n",
            {"cpu,cpuacct/cpu.cfs_quota_us": "50", "cpu,cpuacct/cpu.cfs_period_us": "25"},
            2,
        ),
        ("3:cpuacct,cpu:/\n", {"cpu,cpuacct/cpu.cfs_quota_us": "75", "cpu,cpuacct/cpu.cfs_period_us": "25"}, 3),
        ("3:cpuacct,cpu:/\n", {"cpu/cpu.cfs_quota_us": "75", "cpu/cpu.cfs_period_us": "25"}, 3),
        ("4:cpu:/\n", {"cpu/cpu.cfs_quota_us": "-1\n", "cpu/cpu.cfs_period_us": "100000\n"}, float("inf")),
        ("", {}, float("inf")),
    ],
)
def test_a_containers_quota_is_found(tmp_path, membership, files, cores):
    for name, content in {"cgroup": membership, **files}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(content)
    assert quota(tmp_path / "cgroup", tmp_path) == cores
