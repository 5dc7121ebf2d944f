"""A container's limits, read from made-up control groups."""

import os
import sys
import tomllib
from pathlib import Path

import pytest
from packaging.requirements import Requirement

from latentdb.errors import Error
from latentdb.kernels import Device, devices, machine

MB = 10**6
V1 = "4:memory:/pod/job\n3:cpu,cpuacct:/pod/job\n0::/\n"


@pytest.fixture
def groups(tmp_path, monkeypatch):
    monkeypatch.setattr(machine, "MEMBERSHIP", tmp_path / "cgroup")
    monkeypatch.setattr(machine, "GROUPS", tmp_path)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(64), raising=False)

    def write(files):
        for name, text in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(f"{text}\n")

    return write


@pytest.mark.parametrize(
    ("membership", "folder"), [("0::/", "."), ("0::/pod/job", "pod"), ("0::/pod/job", "pod/job")]
)
def test_version_2(groups, membership, folder):
    for group in (".", "pod", "pod/job"):
        groups({f"{group}/cpu.max": "max 100000", f"{group}/memory.max": "max"})
        groups({f"{group}/memory.current": 80 * MB})
    usage = f"anon {50 * MB}\nactive_file {10 * MB}\ninactive_file {20 * MB}"
    groups({"cgroup": membership, f"{folder}/cpu.max": "250000 100000"})
    groups({f"{folder}/memory.max": 100 * MB, f"{folder}/memory.stat": usage})
    assert (machine.cores(), Device().free_memory()) == (3, 50 * MB)


@pytest.mark.parametrize("folder", [".", "pod", "pod/job"])
def test_version_1(groups, folder):
    cpu, memory = f"cpu,cpuacct/{folder}/cpu", f"memory/{folder}/memory"
    groups({"cgroup": V1, f"{cpu}.cfs_quota_us": 50_000, f"{cpu}.cfs_period_us": 100_000})
    groups({f"{memory}.limit_in_bytes": 100 * MB, f"{memory}.usage_in_bytes": 80 * MB})
    groups({f"{memory}.stat": f"inactive_file 0\ntotal_inactive_file {20 * MB}"})
    assert (machine.cores(), Device().free_memory()) == (1, 40 * MB)


@pytest.mark.parametrize("membership", [{}, {"cgroup": V1}])
def test_without_limits_the_whole_machine_is_used(groups, membership):
    groups({"cpu,cpuacct/cpu.cfs_quota_us": -1, "cpu,cpuacct/cpu.cfs_period_us": 100_000})
    groups({"memory/memory.limit_in_bytes": 2**63 - 4096, "memory/memory.usage_in_bytes": MB})
    groups(membership)
    assert machine.cores() == 64
    assert 100 * MB < machine.free_memory() < 2**50


@pytest.mark.parametrize("system", ["win32", "darwin"])
def test_the_gpu_extra_installs_where_triton_does_not(system, monkeypatch):
    project = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())["project"]
    extra = map(Requirement, project["optional-dependencies"]["gpu"])
    marker = next(package.marker for package in extra if package.name == "triton")
    assert [marker.evaluate({"sys_platform": name}) for name in (system, "linux")] == [False, True]
    monkeypatch.setattr(sys, "platform", system)
    monkeypatch.setattr(devices, "find_spec", lambda _: None)
    with pytest.raises(Error, match="made for Linux"):
        Device.named("cuda")
