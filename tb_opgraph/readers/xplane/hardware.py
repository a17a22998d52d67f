"""What the stats of an accelerator's plane say of it."""

from collections.abc import Iterable, Mapping
from typing import Any

from tb_opgraph.model.hardware import Hardware
from tb_opgraph.readers.xplane.schema import text


def hardware_of(stats: Iterable[Any], names: Mapping[int, str]) -> Hardware:
    texts, numbers = {}, {}
    for stat in stats:
        name = names.get(stat.metadata_id)
        texts[name] = text(stat.str_value) or (stat.ref_value and names.get(stat.ref_value)) or ""
        if 0 < (number := stat.double_value or stat.uint64_value or stat.int64_value) < 1e15:
            numbers[name] = number

    def scaled(name: str, scale: float) -> float | None:
        return numbers[name] * scale if name in numbers else None

    major, minor = (int(numbers.get(f"compute_cap_{part}", 0)) for part in ("major", "minor"))
    return Hardware(
        texts.get("gpu_device_name") or texts.get("device_type_string") or None,
        # The stat came with the support for other makers.
        (texts.get("device_vendor") or "NVIDIA").upper() if major else None,
        (major, minor) if major else None,
        int(numbers.get("core_count", 0)) or None,
        scaled("clock_rate", 1e3),
        scaled("peak_teraflops_per_second", 1e12),
        scaled("memory_bandwidth", 1) or scaled("peak_hbm_bw_gigabytes_per_second", 1e9),
    )
