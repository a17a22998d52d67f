"""Runs JAX's profiler over the timed steps."""

from collections.abc import Callable, Sequence
from typing import Any

import jax

from tb_opgraph.capture.jax import private
from tb_opgraph.capture.protocol import Ending, ProfilerBusyError
from tb_opgraph.capture.xplane import span_title
from tb_opgraph.capture.xplane.trimming import TrimmedProfile


class JaxProfiler:
    def __init__(self, make_way: Callable[[], None], *, keep_sources: bool) -> None:
        if private.is_user_profiling():
            raise ProfilerBusyError
        options = jax.profiler.ProfileOptions()
        # It would record every call of a Python function, and slow the loop down.
        options.python_tracer_level = 0
        self._keep_sources = keep_sources
        self._session = private.start_session(options)
        self._stop_listening = private.before_profiler_use(make_way)

    def span(self, name: str, /, **stats: int | str) -> Any:
        return jax.profiler.TraceAnnotation(span_title(name, stats))

    def stop(self, endings: Sequence[Ending]) -> TrimmedProfile:
        self._stop_listening()
        data = self._session.stop()
        timing = TrimmedProfile(data, endings, keep_sources=self._keep_sources)
        if timing.step_count < len(endings) - endings.count("cancelled"):
            # The programs of the steps before one that was broken off may have run during it.
            return TrimmedProfile(
                data, [*endings[:-1], "cancelled"], keep_sources=self._keep_sources
            )
        return timing
