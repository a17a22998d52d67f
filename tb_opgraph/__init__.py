"""See every op of a training step. What is named here is the public Python API."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from tb_opgraph.analysis.what_if import what_if as what_if
    from tb_opgraph.api import compare as compare
    from tb_opgraph.api import load as load
    from tb_opgraph.capture.drivers.callback import Callback as Callback
    from tb_opgraph.capture.drivers.log_graph import log_graph as log_graph
    from tb_opgraph.capture.drivers.record import record as record
    from tb_opgraph.capture.drivers.watch import watch as watch
    from tb_opgraph.export.flat_tables import table as table
    from tb_opgraph.export.json_export import to_dict as to_dict
    from tb_opgraph.model.errors import LogError as LogError
    from tb_opgraph.model.snapshot import Snapshot as Snapshot

# Imported on first use: only capturing needs TensorFlow, and TensorBoard starts with every plugin.
_MODULES = {
    "Callback": "capture.drivers.callback",
    "watch": "capture.drivers.watch",
    "record": "capture.drivers.record",
    "log_graph": "capture.drivers.log_graph",
    "load": "api",
    "compare": "api",
    "what_if": "analysis.what_if",
    "table": "export.flat_tables",
    "to_dict": "export.json_export",
    "Snapshot": "model.snapshot",
    "LogError": "model.errors",
}
__all__ = list(_MODULES)


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
