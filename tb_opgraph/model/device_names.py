"""The spellings of a device, from "/cpu:0" to "/job:worker/replica:0/task:1/device:CPU:0"."""

import re
from functools import lru_cache

_TASK_FIELDS = ("job", "replica", "task")
_DEVICE = re.compile(r"(?:device:)?([A-Za-z_]\w*)(?::(\d+|\*))?")


@lru_cache(maxsize=1024)
def _fields(name: str) -> dict[str, str]:
    """Whichever of host, job, replica, task, type and index the name states."""
    parts = name.split("/")
    fields = {"host": parts.pop(0)} if len(parts) > 1 and ":" not in parts[0] else {}
    for part in parts:
        key, _, value = part.partition(":")
        if key in _TASK_FIELDS:
            fields[key] = value
        elif match := _DEVICE.fullmatch(part):
            fields.update(type=match[1].upper(), index=match[2])
    return {key: value for key, value in fields.items() if value and value != "*"}


@lru_cache(maxsize=1024)
def canonical_device(name: str) -> str:
    """Today's spelling: "/job:a/gpu:0" becomes "/job:a/device:GPU:0". It adds no field."""
    fields = _fields(name)
    path = "".join(f"/{key}:{fields[key]}" for key in _TASK_FIELDS if key in fields)
    if "type" in fields:
        path += f"/device:{fields['type']}:{fields.get('index', '*')}"
    return fields.get("host", "") + path if path else name


@lru_cache(maxsize=1024)
def short_device(name: str) -> str:
    """Such as "GPU:0". The host or the task stays in front unless it is the local one."""
    fields = _fields(name)
    if "type" not in fields:
        return name
    parts = [fields["host"]] if "host" in fields else []
    if fields.get("job", "localhost") != "localhost":
        parts.append(f"{fields['job']}:{fields.get('task', '*')}")
    return "/".join([*parts, f"{fields['type']}:{fields.get('index', '*')}"])


def kind_and_index(name: str) -> tuple[str | None, int | None]:
    fields = _fields(name)
    return fields.get("type"), int(fields["index"][:9]) if "index" in fields else None


def may_be_same_device(first: str, second: str) -> bool:
    """Whether the two names agree in every field that both state."""
    a, b = _fields(first), _fields(second)
    return all(a[key] == b[key] for key in a.keys() & b.keys())


@lru_cache(maxsize=1024)
def is_accelerator(name: str) -> bool:
    return _fields(name).get("type", "CPU") not in ("CPU", "XLA_CPU", "COMPOSITE", "TPU_SYSTEM")
