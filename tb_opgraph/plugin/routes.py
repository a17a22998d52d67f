"""The routes. One that feeds the page reads its query and returns plain data."""

from collections.abc import Callable

from werkzeug.wrappers import Response

from tb_opgraph.plugin import (
    compare_routes,
    export_route,
    graph_routes,
    memory_routes,
    report_route,
    run_routes,
    table_routes,
    timeline_routes,
    what_if_routes,
)
from tb_opgraph.plugin.query import Query

# A download cannot poll, so these wait for their snapshots.
FILE_ROUTES: dict[str, Callable[[Query], Response]] = {
    "export": export_route.export,
    "compare_report": report_route.compare_report,
}

JSON_ROUTES: dict[str, Callable[[Query], object]] = {
    "refresh": run_routes.refresh,
    "runs": run_routes.runs,
    "default_run": run_routes.default_run,
    "snapshots": run_routes.snapshots,
    "outline": run_routes.opened,
    "overview": table_routes.overview,
    "ops": table_routes.ops,
    "op_choices": table_routes.op_choices,
    "op": table_routes.op,
    "layers": table_routes.layers,
    "layer": table_routes.layer,
    "devices": table_routes.devices,
    "kernels": table_routes.kernels,
    "kernel": table_routes.kernel,
    "roofline": table_routes.roofline,
    "ranks": table_routes.ranks,
    "what_if": what_if_routes.what_if,
    "what_if_choices": what_if_routes.what_if_choices,
    "memory": memory_routes.memory,
    "graph": graph_routes.graph,
    "graph_locate": graph_routes.graph_locate,
    "graph_search": graph_routes.graph_search,
    "graph_trace": graph_routes.graph_trace,
    "graph_memory": graph_routes.graph_memory,
    "graph_critical": graph_routes.graph_critical,
    "graph_dot": graph_routes.graph_dot,
    "timeline": timeline_routes.timeline,
    "timeline_search": timeline_routes.timeline_search,
    **compare_routes.ROUTES,
}
