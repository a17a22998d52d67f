"""The routes of the views that show tables: each reads its query and asks `tables`."""

from tb_opgraph.model.phase import PHASES
from tb_opgraph.plugin.query import BadParameterError, Query
from tb_opgraph.tables import op_page
from tb_opgraph.tables.devices import device_tables
from tb_opgraph.tables.kernel_page import kernel_details, kernel_table, roofline_chart
from tb_opgraph.tables.layers import layer_contents, layer_table
from tb_opgraph.tables.op_details import op_details
from tb_opgraph.tables.op_filter import GROUPINGS, SORTABLE, OpFilter
from tb_opgraph.tables.op_measures import OP_MEASURES
from tb_opgraph.tables.overview import overview as overview_of
from tb_opgraph.tables.rank_view import rank_view

PAGE_ROWS = 100
MAX_PAGE_ROWS = 1000
# Parameters, and the measure that must equal each.
_EXACT_FILTERS = {
    "type": "type",
    "device": "device",
    "requested_device": "requested_device",
    "own_layer": "layer",
}


def read_filter(query: Query) -> OpFilter:
    given = {key: query.optional(name) for name, key in _EXACT_FILTERS.items()}
    return OpFilter(
        query.search(),
        equal={key: value for key, value in given.items() if value is not None},
        layer=query.optional("layer"),
        finding=query.integer("finding"),
        phase=query.choice("phase", PHASES),
        hide_plumbing=query.choice("plumbing", ("show", "hide")) == "hide",
        sort=query.choice("sort", SORTABLE),
        descending=query.choice("order", ("asc", "desc")) == "desc",
        group=query.choice("group", GROUPINGS),
    )


def overview(query: Query) -> object:
    whole = query.whole_snapshot()
    picked = query.integer("step") is not None and whole.profiled_steps > 1
    return overview_of(query.snapshot(), whole, query.search(), picked=picked)


def ops(query: Query) -> object:
    snapshot, keys = query.snapshot(), query.texts("columns")
    if unknown := [key for key in keys if key not in OP_MEASURES]:
        raise BadParameterError(f"There is no column {unknown[0]!r}.")
    offset, limit = query.integer("offset") or 0, query.integer("limit", MAX_PAGE_ROWS)
    page = slice(offset, offset + (PAGE_ROWS if limit is None else limit))
    op = snapshot.ops_by_name.get(query.optional("locate") or "")
    return op_page.op_page(snapshot, read_filter(query), keys, page, set(query.texts("open")), op)


def op_choices(query: Query) -> object:
    return op_page.op_choices(query.whole_snapshot())


def op(query: Query) -> object:
    snapshot = query.snapshot()
    return op_details(snapshot, query.op(snapshot), query.whole_snapshot())


def layers(query: Query) -> object:
    return layer_table(query.snapshot(), query.search(), query.texts("columns"))


def layer(query: Query) -> object:
    return layer_contents(query.snapshot(), query.text("layer"), query.flag("own"))


def ranks(query: Query) -> object:
    return rank_view(query.whole_snapshot())


def devices(query: Query) -> object:
    return device_tables(query.snapshot(), query.search())


def kernels(query: Query) -> object:
    return kernel_table(query.snapshot(), query.search())


def kernel(query: Query) -> object:
    return kernel_details(query.snapshot(), query.text("kernel"), query.whole_snapshot())


def roofline(query: Query) -> object:
    return roofline_chart(query.snapshot(), query.search())
