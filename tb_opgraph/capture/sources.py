"""Which line of a stack is the user's."""

import functools
import os
import re
import sysconfig
from collections.abc import Iterable, Iterator
from types import FrameType

from tb_opgraph.model.capture import Source

_PACKAGES = re.compile(r"/(site|dist)-packages/")
_FRAMEWORK = re.compile(
    r"/(tensorflow/(python|_api|core|dtensor)|(tf_)?keras/src|tb_opgraph/capture)/"
    r"|/__autograph_generated_file|^<(frozen |embedded)"
    # These only pass a call on: Keras casts through optree, and tf.summary lives in tensorboard.
    r"|-packages/(optree|tree|wrapt|numpy|tensorboard|tqdm|rich)/"
)
_STANDARD_LIBRARY = sysconfig.get_paths()["stdlib"] + os.sep


@functools.cache
def _is_users(file: str) -> bool:
    path = file.replace("\\", "/")
    is_standard = file.startswith(_STANDARD_LIBRARY) and not _PACKAGES.search(path)
    return not is_standard and not _FRAMEWORK.search(path)


def users_line(lines: Iterable[tuple[str, int, str]]) -> Source | None:
    """The first of these (file, line, function) that is neither TensorFlow's nor Python's."""
    return next((Source(*line) for line in lines if _is_users(line[0])), None)


def outwards(frame: FrameType | None) -> Iterator[FrameType]:
    while frame is not None:
        yield frame
        frame = frame.f_back
