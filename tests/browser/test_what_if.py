from playwright.sync_api import expect

import tb_opgraph


def test_a_part_a_type_and_a_layer_get_the_apis_prediction(open_tab, gpu_server, simulated_logs):
    snapshot = tb_opgraph.load(simulated_logs, run="one_gpu")
    op = max(snapshot.ops, key=lambda op: op.timing.self_us if op.layer else 0)

    def sentence(**change):
        return tb_opgraph.what_if(snapshot, **change).sentence()

    tab = open_tab(gpu_server, run="one_gpu", op=op.name, layer=op.layer)
    card = tab.frame.get_by_role("region", name="What if")
    tab.pick("Which one", "compute")
    expect(card).to_contain_text(sentence(parts={"compute": 0.5}))
    tab.pick("What to change", "types")
    tab.pick("Which one", op.type)
    tab.pick("By how much", "2")
    tab.expect_state("whatif.factor", "2")
    tab.page.reload()
    expect(card).to_contain_text(sentence(types={op.type: 2}))
    assert tab.accessibility_violations() == []
    tab.panel.get_by_role("button", name="Predict the step time").first.click()
    expect(tab.panel).to_contain_text(sentence(types={op.type: 0.5}))
    tab.show("Layers")
    tab.frame.get_by_role("button", name="What if it were twice as fast?").click()
    expect(tab.frame.locator(".layer-ops")).to_contain_text(sentence(layers={op.layer: 0.5}))


def test_the_critical_path_is_a_column_and_a_colour(open_tab, gpu_server):
    tab = open_tab(gpu_server, run="one_gpu", view="ops", q="mm")
    # On a busy GPU with one stream, every kernel is on it.
    assert tab.column("Critical path")[:5] == tab.column("Self time")[:5]
    tab.show("Graph")
    tab.pick("Colour by", "critical")
    expect(tab.frame.locator(".graph-legend")).to_contain_text("ms on the critical path")
