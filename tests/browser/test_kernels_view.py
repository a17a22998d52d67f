import pytest
from playwright.sync_api import expect

from tests.support.gpu_logs import GPU_LOGS
from tests.support.tensorboard_server import tensorboard


@pytest.fixture(scope="module")
def gpu_server():
    with tensorboard("--logdir", GPU_LOGS) as url:
        yield url


def test_from_the_mfu_to_a_mark_to_its_op_to_its_kernel(open_tab, gpu_server):
    tab = open_tab(gpu_server, run="float32")
    tab.frame.get_by_role("button", name="MFU").click()
    chart = tab.frame.get_by_role("region", name="Roofline of NVIDIA H100 80GB HBM3")
    expect(chart).to_contain_text("float32 66.9 TFLOP/s")
    chart.locator(".point").first.press("Enter")
    expect(tab.panel).to_contain_text("Of roofline")
    link = tab.panel.locator(".kernels button").first
    name = link.inner_text()
    link.click()
    tab.expect_state("kernel", name)
    expect(tab.frame.get_by_role("region", name="Launched by")).to_contain_text(name)
    tab.search("fmha")
    expect(tab.rows).to_have_count(2)


def test_a_log_of_a_cpu_has_no_such_tab(open_tab):
    tab = open_tab(run="model", view="kernels")
    expect(tab.frame.get_by_role("tab", name="Overview")).to_have_attribute("aria-selected", "true")
    expect(tab.frame.get_by_role("tab", name="Kernels")).to_have_count(0)
