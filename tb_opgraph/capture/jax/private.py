"""All that the capture needs of JAX's private APIs."""

from collections.abc import Callable
from typing import Any

from jax._src import config, monitoring, profiler, xla_bridge

from tb_opgraph.capture.hooks import Undo, replace, undo_all
from tb_opgraph.capture.xplane import before_locking

_COMPILATION = "/jax/core/compile/backend_compile_duration"


def backends() -> list[Any]:
    """Only those in use: JAX would take a GPU's memory from another framework as it starts."""
    return list(xla_bridge.backends().values()) if xla_bridge.backends_are_initialized() else []


def is_user_profiling() -> bool:
    return profiler._profile_state.profile_session is not None


def start_session(options: Any) -> Any:
    """Its `stop()` gives the XSpace. The public profiler would also write it out as JSON."""
    return profiler._profiler.ProfilerSession(options)


def before_profiler_use(listener: Callable[[], None]) -> Undo:
    """Profile-guided scheduling starts a session of its own, and raises if another is running."""
    trace = profiler.PGLEProfiler.trace

    def trace_instead(runner: Any) -> Any:
        if runner is not None and runner.is_enabled() and not runner.is_fdo_consumed():
            listener()
        return trace(runner)

    # `start_trace` takes this lock, however it was imported.
    locking = before_locking(profiler._profile_state, "lock", listener)
    return undo_all([locking, replace(profiler.PGLEProfiler, "trace", staticmethod(trace_instead))])


def scheduling_runs() -> int:
    """Profile-guided scheduling profiles a program's first runs, and then compiles it again."""
    return config.pgle_profiling_runs.value + 2 if config.enable_pgle.value else 0


def on_compilation(listener: Callable[[str], None]) -> Callable[[], None]:
    """It gets the name of each function that is compiled. Returns what ends the listening."""

    def hear(event: str, seconds: float, **details: object) -> None:
        if event == _COMPILATION:
            listener(str(details.get("fun_name", "")).removeprefix("jit(").removesuffix(")"))

    monitoring.register_event_duration_secs_listener(hear)
    # JAX 0.7 and older have no public way to remove one.
    listeners = monitoring._event_duration_secs_listeners
    return lambda: listeners.remove(hear) if hear in listeners else None
