"""Runs JAX's profiler over the timed steps."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax

from tb_opgraph.capture.hooks import undo_all
from tb_opgraph.capture.jax import private
from tb_opgraph.capture.protocol import Ending, ProfilerBusyError
from tb_opgraph.capture.xplane import hide_users_spans, span_title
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
        hiding = hide_users_spans(jax.profiler.TraceAnnotation, "jax")
        self._stop_listening = undo_all([hiding, private.before_profiler_use(make_way)])

    def span(self, name: str, /, **stats: int | str) -> Any:
        return jax.profiler.TraceAnnotation(span_title(name, stats))

    def stop(self, endings: Sequence[Ending]) -> Callable[[], TrimmedProfile]:
        self._stop_listening()
        return functools.partial(self._trimmed, self._session.stop(), endings)

    def _trimmed(self, data: bytes, endings: Sequence[Ending]) -> TrimmedProfile:
        timing = TrimmedProfile(data, endings, keep_sources=self._keep_sources)
        if timing.step_count < len(endings) - endings.count("cancelled"):
            # The programs of the steps before one that was broken off may have run during it.
            endings = [*endings[:-1], "cancelled"]
            return TrimmedProfile(data, endings, keep_sources=self._keep_sources)
        return timing
