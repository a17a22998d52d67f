"""Turns a request into a response: a file of the page, JSON, or a reason why not."""

import logging
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from werkzeug.wrappers import Request, Response

from tb_opgraph.analysis.some_steps import after_warm_up
from tb_opgraph.export.encoding import to_json
from tb_opgraph.logdir import Logdir, files
from tb_opgraph.model.errors import LogError, NotFoundError
from tb_opgraph.plugin.loader import Loader, StillLoading
from tb_opgraph.plugin.query import BadParameterError, Query
from tb_opgraph.plugin.routes import FILE_ROUTES, JSON_ROUTES
from tb_opgraph.tables.overview import overview
from tb_opgraph.tables.patterns import BadSearchError
from tb_opgraph.tables.search import Search

STATIC = Path(__file__).parents[1] / "static"
STATIC_TYPES = {
    "index.js": "text/javascript",
    "index.css": "text/css",
    "layout_worker.js": "text/javascript",
}
PATIENCE_SECONDS = 0.3

logger = logging.getLogger("tensorboard")


class App:
    def __init__(self, logdir: Logdir) -> None:
        self._loader = Loader(logdir, PATIENCE_SECONDS)
        self._export_loader = Loader(logdir, None)

    def read_ahead(self) -> None:
        """The default snapshot, and the sums of the view that the tab opens with."""
        if snapshot := self._loader.logdir.read_ahead():
            overview(after_warm_up(snapshot), snapshot, Search())

    def __call__(self, environ: dict[str, Any], start_response: Any) -> Iterable[bytes]:
        response = self._respond(Request(environ))
        response.headers["X-Content-Type-Options"] = "nosniff"
        response.headers["Cache-Control"] = "no-cache"
        return response(environ, start_response)

    def _respond(self, request: Request) -> Response:
        try:
            return self._route(request)
        except StillLoading as loading:
            return _json({"stage": loading.stage, "fraction": loading.fraction}, 202)
        except (BadParameterError, BadSearchError) as error:
            return _error(error, 400)
        except NotFoundError as error:
            return _error(error, 404)
        except LogError as error:
            return _error(error, 422)
        except Exception as error:
            logger.exception("Op Graph failed on %s", request.full_path)
            return _error(f"A fault in tb-opgraph, not in your logs: {error!r}", 500)

    def _route(self, request: Request) -> Response:
        name = request.path.rpartition("/")[2]
        if name in STATIC_TYPES:
            response = Response((STATIC / name).read_bytes(), mimetype=STATIC_TYPES[name])
            response.add_etag()
            return response.make_conditional(request)
        if name in FILE_ROUTES:
            return FILE_ROUTES[name](Query(request.args, self._export_loader))
        if name not in JSON_ROUTES:
            raise NotFoundError(f"There is no route {name!r}.")
        return _json(JSON_ROUTES[name](Query(request.args, self._loader)))


def _json(data: object, status: int = 200) -> Response:
    return Response(to_json(data), status, mimetype="application/json")


def _error(message: object, status: int) -> Response:
    return _json({"error": files.printable(str(message))}, status)
