"""What takes turns in a loop: its optimizers, and its loaders."""

from collections.abc import Hashable

from tb_opgraph.capture.signals import Work


class UpdateTurns:
    """Finds an optimizer that steps once in several steps, as a generator's beside its critic."""

    def __init__(self, own: Hashable) -> None:
        self._own, self._steps, self._has_gradients = own, 0, False
        # By optimizer: after how many steps it last had its turn.
        self._last_turns: dict[Hashable, int] = {}

    def steps_since_last_turn(self, work: Work, key: Hashable) -> int:
        """Is told of all work. 0 unless it is another update, with a backward pass of its own."""
        had_gradients = self._has_gradients
        if work > Work.FORWARD:
            self._has_gradients = work == Work.GRADIENTS
        self._steps += key == self._own
        if work < Work.UPDATE or key == self._own or not had_gradients:
            return 0
        last_turn, self._last_turns[key] = self._last_turns.get(key, self._steps), self._steps
        return self._steps - last_turn


class LoaderTurns:
    """A trainer that counts a validation's batches never asks for one more, to see its end."""

    def __init__(self) -> None:
        # The data of the last fetch, and its batches in a row if those began an epoch.
        self._data = self._batches = 0

    def leaves_an_epoch(self, loader: object, starts_epoch: bool) -> bool:
        """Is told of each fetch. True for the first one after several batches of other data."""
        data = id(getattr(loader, "dataset", loader))
        is_other, batches = data != self._data, self._batches
        self._data = data
        self._batches = 1 if starts_epoch else 0 if is_other or not batches else batches + 1
        return is_other and batches > 1
