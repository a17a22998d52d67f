"""What TensorBoard loads at start-up. The rest is imported once its server is up."""

import threading
from collections.abc import Iterable
from concurrent.futures import Future
from concurrent.futures import TimeoutError as StillRunning
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from tensorboard.plugins import base_plugin

from tb_opgraph.model import limits
from tb_opgraph.model.errors import LogError

if TYPE_CHECKING:
    from tb_opgraph.logdir import Logdir
    from tb_opgraph.plugin.app import App

# TensorBoard shows no tab at all until every plugin has answered `is_active`.
ACTIVE_WAIT_SECONDS = 0.25
# By then TensorBoard has bound its port, which reading ahead must not delay.
READ_AHEAD_DELAY_SECONDS = 0.2


class OpGraphPlugin(base_plugin.TBPlugin):  # type: ignore[misc]
    plugin_name = "opgraph"

    def __init__(self, context: Any) -> None:
        self._path: str = context.logdir or ""
        self._spec: str = getattr(context.flags, "logdir_spec", "") or ""
        self._lock = threading.RLock()
        self._logdir: Logdir | None = None
        self._app: App | None = None
        self._probe: Future[bool] | None = None

    def frontend_metadata(self) -> Any:
        return base_plugin.FrontendMetadata(es_module_path="/index.js", tab_name="Op Graph")

    def get_plugin_apps(self) -> dict[str, Any]:
        if self._path or self._spec:
            reader = threading.Timer(READ_AHEAD_DELAY_SECONDS, self._read_ahead)
            reader.daemon = True
            reader.start()
        return {"/*": self._serve}

    def is_active(self) -> bool:
        """A logdir too slow to list in time counts as active: the tab will say what it holds."""
        if not (self._path or self._spec):
            return False
        with self._lock:
            probe = self._probe
            if probe is None or (probe.done() and not probe.result()):
                probe = self._probe = Future()
                threading.Thread(target=self._look_for_logs, args=(probe,), daemon=True).start()
        with suppress(StillRunning):
            return probe.result(ACTIVE_WAIT_SECONDS)
        return True

    def _look_for_logs(self, probe: "Future[bool]") -> None:
        # A logdir that cannot be read gets the tab too, which gives the reason.
        active = True
        try:
            with suppress(LogError):
                active = self._open_logdir().has_log_files()
        finally:
            probe.set_result(active)

    def _open_logdir(self) -> "Logdir":
        from tb_opgraph.logdir import Logdir

        with self._lock:
            if self._logdir is None:
                self._logdir = Logdir.from_spec(self._spec) if self._spec else Logdir.at(self._path)
            return self._logdir

    def _open_app(self) -> "App":
        from tb_opgraph.plugin.app import App

        with self._lock:
            if self._app is None:
                self._app = App(self._open_logdir())
            return self._app

    def _read_ahead(self) -> None:
        """As TensorBoard does for its own tabs. A failure recurs in the tab, which explains it."""
        with suppress(Exception):
            if limits.READ_AHEAD.value:
                self._open_app().read_ahead()

    def _serve(self, environ: dict[str, Any], start_response: Any) -> Iterable[bytes]:
        return self._open_app()(environ, start_response)
