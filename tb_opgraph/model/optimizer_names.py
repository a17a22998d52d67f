"""Optimizers, as the names of ops and scopes tell them."""

import re

_TITLES = {
    title.lower(): title
    for title in (
        *("ScheduleFreeAdamW", "AdamWeightDecay", "AdamW", "Adamax", "Adam", "Nadam", "Lamb"),
        *("SGD", "RMSprop", "Adagrad", "Adadelta", "Adafactor", "Ftrl", "Lion", "Muon"),
    )
}
# Ignoring case. Keras puts underscores where it sees words begin: `adam_w`, and even `rm_sprop`.
OPTIMIZER_PATTERN = "|".join(map("_?".join, _TITLES))
_WORD = re.compile(rf"(?<![a-z])(?:{OPTIMIZER_PATTERN})(?![a-z])", re.IGNORECASE)


def optimizer_in(name: str) -> str | None:
    """Such as "AdamW" for `cond/adam_w_1/Sqrt`."""
    found = _WORD.search(name)
    return found and _TITLES.get(found[0].lower().replace("_", ""))
