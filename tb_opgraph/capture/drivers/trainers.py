"""Somebody else's trainer looks into its loader and its callbacks. Ours would mislead it."""

from types import FrameType

_TRAINERS = frozenset(
    {
        "accelerate", "catalyst", "composer", "deepspeed", "fastai", "ignite", "lightning",
        "lightning_fabric", "lightning_utilities", "mmengine", "pytorch_lightning", "ray",
        "skorch", "transformers", "trl",
    }
)  # fmt: skip
USE_WATCH = (
    'Call tb_opgraph.watch("logs/run") before training instead, or start the script with '
    "`tb-opgraph run`"
)


def trainer_of(frame: FrameType | None) -> str | None:
    """The package that runs in this frame, if it is a trainer."""
    package = str(frame.f_globals.get("__name__")).partition(".")[0] if frame else None
    return package if package in _TRAINERS else None


def refuse_wrapped_loader(loader: object, caller: FrameType | None) -> None:
    """It reshuffles a loader in each epoch, and shares it out among ranks, only if it sees it."""
    trainer = trainer_of(caller)
    if trainer and any(hasattr(loader, name) for name in ("sampler", "dataset", "set_epoch")):
        raise TypeError(
            f"{trainer} must be given the loader itself: behind tb_opgraph.record it would not "
            f"shuffle it or split it among ranks as it should. {USE_WATCH}"
        )
