"""A comparison's report, as a download."""

from werkzeug.wrappers import Response

from tb_opgraph.plugin.compare_routes import compared
from tb_opgraph.plugin.export_route import attachment
from tb_opgraph.plugin.query import Query
from tb_opgraph.report.of_comparison import comparison_report


def compare_report(query: Query) -> Response:
    comparison, a, b = compared(query)
    name = ["opgraph", comparison.a.label, "vs", comparison.b.label]
    return attachment([comparison_report(comparison, a, b)], name, "html")
