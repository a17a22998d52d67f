import pytest
from playwright.sync_api import expect

BACKGROUNDS = {False: "rgb(255, 255, 255)", True: "rgb(48, 48, 48)"}


@pytest.mark.parametrize("dark", [False, True])
def test_views_are_accessible_and_fit_1280_pixels(open_tab, dark):
    tab = open_tab(run="two_devices", op="decoder/project", dark=dark, size=(1280, 800))
    expect(tab.frame.locator("body")).to_have_css("background-color", BACKGROUNDS[dark])
    for view in ("Overview", "Ops", "Layers", "Devices"):
        tab.show(view)
        assert tab.accessibility_violations() == []
        too_wide = tab.frame.locator("body, .view, .grid, .card, .op-panel").evaluate_all(
            "all => all.filter(each => each.scrollWidth > each.clientWidth).map(e => e.className)"
        )
        assert too_wide == []


def test_menus_groups_and_the_empty_state_are_accessible(open_tab):
    tab = open_tab(run="two_devices", view="ops", **{"ops.group": "type", "ops.open": "MatMul\n"})
    for menu in ("Columns", "Export"):
        tab.frame.get_by_role("button", name=menu).click()
        assert tab.accessibility_violations() == []
    tab.pick("Run", "scalars")
    expect(tab.frame.locator("pre").first).to_be_visible()
    assert tab.accessibility_violations() == []


def test_it_follows_a_change_of_theme(open_tab):
    tab = open_tab(run="graph_only")
    tab.page.get_by_role("button", name="Menu for changing light or dark theme").click()
    tab.page.get_by_role("menuitem", name="Dark").click()
    expect(tab.frame.locator("body")).to_have_css("background-color", BACKGROUNDS[True])
