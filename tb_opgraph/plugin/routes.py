"""The JSON routes that feed the page. A route reads its query and returns plain data."""

from collections.abc import Callable

from tb_opgraph.plugin.query import Query

JSON_ROUTES: dict[str, Callable[[Query], object]] = {}
