from pathlib import Path

import pytest

from collectors.support import machine

VERSION_2 = {"cpu.max": "300000 100000", "memory.max": "900", "memory.current": "500"}
VERSION_2 |= {"memory.stat": "anon 300\ninactive_file 150\nactive_file 50\n"}
VERSION_1 = {"cpu/cpu.cfs_quota_us": "350000", "cpu/cpu.cfs_period_us": "100000"}
VERSION_1 |= {"memory/memory.limit_in_bytes": "900", "memory/memory.usage_in_bytes": "300"}
UNLIMITED = {"cpu.max": "max 100000", "memory.max": "max", "cpu/cpu.cfs_quota_us": "-1"}
UNLIMITED |= {"cpu/cpu.cfs_period_us": "100000"}


@pytest.mark.parametrize(("files", "cores"), [(VERSION_2, 3), (VERSION_1, 3), (UNLIMITED, 8)])
def test_container_limits_are_heeded(files, cores, monkeypatch):
    for name, text in files.items():
        Path(name).parent.mkdir(exist_ok=True)
        Path(name).write_text(text)
    monkeypatch.setattr(machine, "CGROUP_ROOT", Path())
    monkeypatch.setattr(machine, "allowed_cpus", lambda: list(range(8)))
    assert machine.usable_cores() == cores
    assert (machine.available_memory() == 600) is (files is not UNLIMITED)
