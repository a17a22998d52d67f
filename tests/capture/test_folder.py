"""Where a capture can write."""

import os

import pytest

import tb_opgraph
from tests.support.training import STEPS, WINDOW, capture_warnings


def run(tf, logdir, during=lambda: None):
    for number in tb_opgraph.record(range(6), logdir, **WINDOW):
        tf.square(number)
        during()


def test_the_home_folder(tf, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    run(tf, "~/logs")
    assert tb_opgraph.load(tmp_path / "logs").profiled_steps == STEPS


def test_a_relative_path_stays_where_it_was_given(tf, tmp_path, monkeypatch, capsys):
    (tmp_path / "elsewhere").mkdir()
    monkeypatch.chdir(tmp_path)
    run(tf, "logs", lambda: os.chdir(tmp_path / "elsewhere"))
    assert tb_opgraph.load(tmp_path / "logs").profiled_steps == STEPS
    assert f"--logdir {tmp_path / 'logs'} " in capsys.readouterr().out


def test_a_url(tf, tmp_path):
    url = f"memory://{tmp_path.name}/logs"
    run(tf, url)
    assert tb_opgraph.load(url).profiled_steps == STEPS


def test_a_url_that_only_tensorflow_can_write(tf, tmp_path):
    url = f"ram://{tmp_path.name}/logs"
    run(tf, url)
    assert [name.partition(".")[0] for name in sorted(tf.io.gfile.listdir(url))] == [
        "events",
        "history",
        "plugins",
    ]


@pytest.mark.parametrize("place", ["{}/file/logs", "nowhere://bucket/logs"])
def test_a_path_that_cannot_work_is_reported_before_the_first_step(tf, tmp_path, place):
    (tmp_path / "file").touch()
    logdir = place.format(tmp_path)
    items = iter(tb_opgraph.record(range(20), logdir))
    with capture_warnings() as warned:
        next(items)
    assert ["cannot be written" in text and logdir in text for text in warned] == [True]
    assert list(items) == list(range(1, 20))
