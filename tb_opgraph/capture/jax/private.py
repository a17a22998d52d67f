"""All that the capture needs of JAX's private APIs."""

import functools
import sys
from collections.abc import Callable, Iterator
from types import SimpleNamespace
from typing import Any

from jax._src import api, config, core, monitoring, profiler, xla_bridge
from jax._src.interpreters import pxla
from jax._src.lib import jax_jit

from tb_opgraph.capture.hooks import Undo, replace, undo_all, wrap
from tb_opgraph.capture.notes.sources import is_users, outwards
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


def programs() -> Iterator[Any]:
    """The HLO modules that the process holds, the newest first."""
    for backend in backends():
        for executable in backend.live_executables():
            yield from executable.hlo_modules()


def takes_gradients(module: Any) -> bool:
    return b"transpose(jvp(" in module.as_serialized_hlo_module_proto()


def users_function_name(function: Any) -> str | None:
    """None for one of JAX's own, as each op of `jax.numpy` is.

    "" for one that has lost its name, by `pmap` or by being compiled ahead of time.
    """
    python = getattr(function, "_fun", None)
    while isinstance(python, functools.partial):
        python = python.func
    module = str(getattr(python, "__module__", ""))
    if python is None or module.endswith(".pmap"):
        return ""
    # `jit(grad(f))` has the name and the module of `f`.
    return None if module.partition(".")[0] == "jax" else getattr(python, "__name__", "")


def is_called_by_transform() -> bool:
    """As a compiled function's two halves are, inside a `grad` that is not compiled."""
    return any(each.f_code.co_name == "_pjit_call_impl" for each in outwards(sys._getframe()))


def after_calls(after_fast: Callable[..., None], after_slow: Callable[..., None]) -> Undo:
    """A call of a compiled function takes either the fast path in C++, or else the one in Python.

    The first hook is given the function, its arguments, its keywords and its results, and the
    second one what runs the program, the arguments and the results.
    """

    def execute(original: Any, executor: Any, *args: Any) -> Any:
        results = original(executor, *args)
        after_slow(executor, args, results)
        return results

    return undo_all([_add_post_hook(after_fast), wrap(pxla.ExecuteReplicated, "__call__", execute)])


def _add_post_hook(ours: Callable[..., None]) -> Undo:
    """There is one such hook, for `jax_debug_nans`. Ours goes behind whatever is put there."""
    listening = [ours]

    def with_ours(theirs: Any) -> Callable[..., None]:
        def both(*call: Any) -> None:
            for hook in filter(None, (theirs, *listening)):
                hook(*call)

        return both

    if (state := getattr(api, "_post_hook_state", None)) is None:  # JAX 0.7
        older = jax_jit.global_state()
        earlier, older.post_hook = older.post_hook, with_ours(older.post_hook)
        return lambda: setattr(older, "post_hook", earlier)
    # Many of JAX's own functions turn that check off for a moment, and so set the thread's hook.
    setters = SimpleNamespace(
        set_global=lambda theirs: state.set_global(with_ours(theirs)),
        set_local=lambda theirs: state.set_local(with_ours(theirs)),
    )
    earlier = state.get_global()
    resets = (
        functools.partial(state.set_global, earlier),
        functools.partial(state.set_local, state.get_local()),
    )
    setters.set_local(state.value)
    setters.set_global(earlier)
    return undo_all([*resets, listening.clear, replace(api, "_post_hook_state", setters)])


def before_eager_gradient(listener: Callable[[int], None]) -> Undo:
    """For `jax.grad` outside any `jit`. The listener is given a number for the calling line."""

    def instead(vjp: Any, *args: Any, **kwargs: Any) -> Any:
        if core.trace_state_clean():
            files = (
                each for each in outwards(sys._getframe()) if is_users(each.f_code.co_filename)
            )
            listener(hash(next(((each.f_code, each.f_lineno) for each in files), None)))
        return vjp(*args, **kwargs)

    return wrap(api, "_vjp" if hasattr(api, "_vjp") else "vjp", instead)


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
