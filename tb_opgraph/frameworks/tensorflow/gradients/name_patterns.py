"""The names that TensorFlow gives to what it creates for a gradient."""

import re

TAPE_SCOPE = "gradient_tape/"
GRAD_SUFFIX = re.compile(r"_grad(?:_\d+)?/")
# tf.gradients: "gradients/<forward op>_grad/...". The scope is numbered from its second use on.
SYMBOLIC_SCOPE = re.compile(r"(?:^|.*?/)gradients(?:_\d+)?/")
BACKWARD_FUNCTION = re.compile(r"__backward_")


def is_seed_name(name: str) -> bool:
    """A tape starts from `ones`, or from `ones_like` where the shape is not static."""
    return name.rpartition("/")[2].rstrip("0123456789").rstrip("_") in ("ones", "ones_like")
