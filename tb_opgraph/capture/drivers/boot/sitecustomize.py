"""Python imports this as it starts, because `tb-opgraph run` puts its folder on PYTHONPATH.

So the script is run by Python itself, and the ranks that it starts are watched too.
"""

import importlib
import os
import sys


def _start() -> None:
    folder = os.path.dirname(os.path.abspath(__file__))
    sys.path[:] = [each for each in sys.path if os.path.abspath(each) != folder]
    ours = sys.modules.pop(__name__)
    try:
        importlib.import_module(__name__)
    except ModuleNotFoundError as error:
        if error.name != __name__:
            raise
    finally:
        sys.modules.setdefault(__name__, ours)
    # The script may start a Python of another environment.
    if os.environ.get("TB_OPGRAPH_RUN_PREFIX") == sys.prefix:
        sys.path.append(os.path.abspath(os.path.join(folder, *[os.pardir] * 4)))
        try:
            importlib.import_module("tb_opgraph.capture.drivers.launched").start()
        finally:
            sys.path.pop()


_start()
