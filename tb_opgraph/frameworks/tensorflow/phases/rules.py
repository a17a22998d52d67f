"""Gives a phase to each unit outside the backward passes, from the most certain rule down."""

import re
from bisect import bisect_right
from collections.abc import Iterable

from tb_opgraph.frameworks.tensorflow.graph.inlining import Frame
from tb_opgraph.frameworks.tensorflow.op_types import PLUMBING, is_fused_update, is_report
from tb_opgraph.frameworks.tensorflow.phases.backward import BackwardPass
from tb_opgraph.frameworks.tensorflow.phases.backward_end import is_custom_gradient
from tb_opgraph.frameworks.tensorflow.phases.sequence import StepSequence
from tb_opgraph.model.layer_paths import enclosing_layers
from tb_opgraph.model.phase import Phase

_ADDITIONS = frozenset({"Add", "AddV2", "AddN", "Sub"})
_SET_UP = re.compile(r"/Initializer/|/initial_value$|(^|/)report_uninitialized")
_SAVER_SCOPE = re.compile(r"(.*/)?save(_\d+)?/", re.S)
_CHECKPOINTING = frozenset({"Save", "SaveV2", "SaveSlices", "Restore", "RestoreV2", "RestoreSlice"})
# No gradient passes these: before the backward pass, they start a metric.
_JUDGEMENTS = frozenset({"ArgMax", "ArgMin", "InTopK", "InTopKV2"})
# Enough for a long counter, `where(is_finite, count + 1, 0)` with its casts.
_MAX_COUNTER_OPS = 12


class PhaseRules:
    def __init__(
        self, step: StepSequence, passes: list[BackwardPass], differentiated: set[int]
    ) -> None:
        self._step, self._passes, self._differentiated = step, passes, differentiated
        self._first_backward = passes[0].first if passes else len(step.inputs)
        self._last_backward = passes[-1].last if passes else len(step.inputs)
        self.phases: list[Phase | None] = [None] * len(step.inputs)
        # The scope that the tape was asked in is the step's own, not a layer's.
        self._step_scopes = {s for p in passes for s in enclosing_layers(step.scope(p.first))}
        # A layer can be called "save" too.
        named = zip(step.flat.local_names, step.types, strict=True)
        saves = (_SAVER_SCOPE.match(name) for name, kind in named if kind in _CHECKPOINTING)
        self._savers = tuple({found[0] for found in saves if found})
        self._model_scopes: set[str] = set()
        self._model_frames: set[Frame] = set()
        self._weights: set[int] = set()

    def decide(self) -> list[Phase | None]:
        self._mark_backward()
        self._mark_input()
        self._mark_model()
        self._mark_optimizer()
        self._mark_bookkeeping()
        self._mark_rest()
        return self.phases

    def _open_units(self) -> list[int]:
        return [unit for unit in self._step.units if self.phases[unit] is None]

    def _mark_with_ancestors(self, units: Iterable[int], phase: Phase) -> list[int]:
        marked, stack, phases = [], list(units), self.phases
        while stack:
            unit = stack.pop()
            if phases[unit] is None:
                phases[unit] = phase
                marked.append(unit)
                stack += self._step.inputs[unit]
        return marked

    def _mark_backward(self) -> None:
        for backward in self._passes:
            count = backward.last + 1 - backward.first
            self.phases[backward.first : backward.last + 1] = ["backward"] * count

    def _mark_input(self) -> None:
        """The data pipeline, and the unscoped casts and scalings right behind it."""
        step, phases = self._step, self.phases
        if not step.data_sources:
            return
        self._mark_with_ancestors(step.data_sources, "input")
        trailing = False
        for unit in step.units:
            if unit in step.data_sources:
                trailing = True
            elif trailing and phases[unit] is None and step.types[unit] != "Const":
                trailing = self._is_preparation(unit)
                if trailing:
                    self._mark_with_ancestors([unit], "input")

    def _is_preparation(self, unit: int) -> bool:
        step = self._step
        fed = [s for s in step.inputs[unit] if step.types[s] != "Const"]
        unscoped = "/" not in step.flat.local_names[unit]
        plain = unit not in step.heavy and unit not in step.reads and unit not in step.writes
        return unscoped and plain and bool(fed) and all(self.phases[s] == "input" for s in fed)

    def _mark_model(self) -> None:
        """Forward for certain: what the backward pass uses or differentiates, and all before it."""
        step = self._step
        if self._passes:
            backward = (unit for unit in step.units if self.phases[unit] == "backward")
            roots = [*self._differentiated, *(s for unit in backward for s in step.inputs[unit])]
            roots += self._custom_forward_parts()
        else:
            roots = [unit for unit in step.heavy if not self._is_set_up(unit)]
        core = self._mark_with_ancestors(roots, "forward")
        self._weights = {variable for unit in core for variable in step.reads.get(unit, ())}
        self._model_frames = {step.flat.frame_of[u] for u in core if step.types[u] not in PLUMBING}
        frames = {frame.prefix[:-1] for frame in step.flat.frames}
        self._model_scopes = {step.scope(unit) for unit in core} - self._step_scopes - frames

    def _custom_forward_parts(self) -> list[int]:
        """A custom gradient need not use their values. Keras wraps the gradients in one too."""
        step = self._step
        early = (unit for unit in step.units if unit < self._last_backward)
        found = [unit for unit in early if is_custom_gradient(step, unit)]
        return list(set(found) - self._descendants_of_gradients()) if found else []

    def _in_model(self, unit: int) -> bool:
        return not self._model_scopes.isdisjoint(enclosing_layers(self._step.scope(unit)))

    def _in_forward_model(self, unit: int) -> bool:
        return unit < self._last_backward and self._in_model(unit)

    def _is_set_up(self, unit: int) -> bool:
        """TensorFlow 1 keeps initializers and savers in the step's graph."""
        step = self._step
        name = step.flat.local_names[unit]
        if is_report(step.types[unit]) or name.startswith(self._savers):
            return True
        for variable in step.writes.get(unit, ())[:1]:
            if name.endswith("/Assign") and name[:-7] == step.flat.local_names[variable]:
                return True
        return step.types[0] != "_Arg" and _SET_UP.search(name) is not None

    def _mark_optimizer(self) -> None:
        """The updates of weights, and all that only they need."""
        step = self._step
        if not self._passes:
            writers = [u for u in self._open_units() if u in step.writes]
            self._mark_updates([u for u in writers if is_fused_update(step.types[u])], writers)
            return
        writers = [u for u in self._open_units() if u in step.writes and not self._is_set_up(u)]
        from_gradient = self._descendants_of_gradients()
        updates = [unit for unit in writers if unit in from_gradient]
        # A step that only accumulates gradients updates no weight.
        of_weights = [unit for unit in updates if not self._weights.isdisjoint(step.writes[unit])]
        self._mark_updates(of_weights or updates, writers)

    def _descendants_of_gradients(self) -> set[int]:
        """Also through slots, which an optimizer writes and then reads back."""
        step, phases = self._step, self.phases
        found: set[int] = set()
        slots: set[int] = set()
        for unit in step.units:
            if phases[unit] == "backward":
                found.add(unit)
            elif phases[unit] is None and (
                not found.isdisjoint(step.inputs[unit])
                or not slots.isdisjoint(step.reads.get(unit, ()))
            ):
                found.add(unit)
                if unit in step.writes:
                    slots.update(v for v in step.writes[unit] if v not in self._weights)
        return found

    def _mark_updates(self, updates: list[int], writers: list[int]) -> None:
        """Then the writes to what those read or write: slots, weight decay, averages, counters."""
        step = self._step
        if not updates:
            return
        trained = {variable for unit in updates for variable in step.writes[unit]}
        scopes = {step.scope(unit) for unit in updates if "/" in step.flat.local_names[unit]}
        scopes -= self._step_scopes
        state: set[int] = set()
        while updates:
            marked = self._mark_with_ancestors(updates, "optimizer")
            state.update(v for u in marked for v in step.reads.get(u, ()) if v not in self._weights)
            writers = [unit for unit in writers if self.phases[unit] is None]
            updates = [
                unit
                for unit in writers
                if not state.isdisjoint(step.writes[unit])
                or (unit > self._first_backward and self._serves_update(unit, trained, scopes))
                or self._is_counter(unit)
            ]

    def _serves_update(self, unit: int, trained: set[int], scopes: set[str]) -> bool:
        step = self._step
        if self._in_forward_model(unit):
            return False
        if not trained.isdisjoint(step.writes[unit]):
            return True
        if not scopes.isdisjoint(enclosing_layers(step.scope(unit))):
            return True
        return self._is_weight_average(unit, trained)

    def _is_weight_average(self, unit: int, trained: set[int]) -> bool:
        """A write made of trained weights and its own old value, element by element."""
        step, stack = self._step, [unit]
        reads: set[int] = set()
        seen: set[int] = set()
        while stack:
            current = stack.pop()
            if current in seen:
                continue
            seen.add(current)
            reads.update(step.reads.get(current, ()))
            if current in step.heavy or step.types[current] in ("Sum", "Mean", "L2Loss", "Max"):
                return False
            if self.phases[current] is None:
                stack += step.inputs[current]
            elif self.phases[current] != "optimizer" and current not in step.reads:
                return False
        return not trained.isdisjoint(reads)

    def _is_counter(self, unit: int) -> bool:
        """A whole number that grows by a constant, or that the optimizer resets.

        A metric counts in floats.
        """
        step = self._step
        details, (variable, *_) = step.flat.ops[unit].details, step.writes[unit]
        if (details.attr("dtype") or details.attr("T")) not in ("int32", "int64"):
            return False
        if variable in self._weights or self._in_model(unit):
            return False
        stack, budget = list(step.inputs[unit]), _MAX_COUNTER_OPS
        while stack and (budget := budget - 1):
            current = stack.pop()
            if step.types[current] in ("Add", "AddV2", "Cast", "Identity"):
                stack += step.inputs[current]
            elif step.types[current] in ("Select", "SelectV2") and step.inputs[current]:
                condition, *choices = step.inputs[current]
                stack += choices if self.phases[condition] == "optimizer" else [condition]
            elif step.types[current] != "Const" and current not in step.reads:
                return False
        return not stack

    def _mark_bookkeeping(self) -> None:
        """Metrics, summaries and set-up, with the ops that serve nothing else."""
        step, phases = self._step, self.phases
        units = [unit for unit in self._open_units() if unit not in step.flow.handles]
        metrics: set[int] = set()
        for unit in units:
            if self._is_set_up(unit):
                phases[unit] = "other"
            elif self._is_metric_write(unit):
                phases[unit] = "other"
                metrics.update(step.writes[unit])
        for unit in units:
            follows = any(
                phases[s] == "other" and not self._is_set_up(s) for s in step.inputs[unit]
            )
            judges = bool(self._passes) and step.types[unit] in _JUDGEMENTS
            if follows or not metrics.isdisjoint(step.reads.get(unit, ())) or judges:
                phases[unit] = phases[unit] or (
                    "forward" if self._in_forward_model(unit) else "other"
                )
        for unit in reversed(units):
            users = step.users[unit]
            if phases[unit] is None and users and all(phases[user] == "other" for user in users):
                phases[unit] = "forward" if self._is_loss_or_model(unit) else "other"

    def _is_metric_write(self, unit: int) -> bool:
        """A metric adds to its variables; a moving average in a layer scales or subtracts."""
        step = self._step
        if unit not in step.writes or unit in step.heavy or self._in_model(unit):
            return False
        if not self._weights.isdisjoint(step.writes[unit]):
            return False
        if unit > self._last_backward or "AssignAdd" in step.types[unit]:
            return True
        return any(
            step.types[total] in _ADDITIONS and step.reads.get(term) == step.writes[unit]
            for total in step.inputs[unit]
            for term in step.inputs[total]
        )

    def _is_loss_or_model(self, unit: int) -> bool:
        """Feeding only a metric does not make the loss itself a metric."""
        step = self._step
        if unit > self._last_backward or step.types[unit] in PLUMBING:
            return False
        if self._in_model(unit):
            return True
        if self._passes:
            # Adding two losses leaves no gradient op behind.
            terms = step.inputs[unit]
            return step.types[unit] in _ADDITIONS and all(t in self._differentiated for t in terms)
        own_scope = "/" in step.flat.local_names[unit]
        return own_scope and re.search("loss|entropy|error", step.scope(unit), re.I) is not None

    def _mark_rest(self) -> None:
        """What no rule claimed takes the phase of the stretch in which it was created."""
        step, phases = self._step, self.phases
        late_model = [u for u in step.heavy if phases[u] is None]
        self._mark_with_ancestors(late_model, "forward")
        work = [unit for unit in step.units if step.types[unit] not in PLUMBING]
        decided = [unit for unit in work if phases[unit] is not None]
        for position in [p for p, unit in enumerate(work) if phases[unit] is None]:
            after = bisect_right(decided, work[position])
            previous = phases[work[position - 1]] if position else None
            following = phases[decided[after]] if after < len(decided) else None
            phases[work[position]] = self._by_position(work[position], previous, following)
        self._mark_plumbing()

    def _by_position(self, unit: int, previous: Phase | None, following: Phase | None) -> Phase:
        fed_by = {self.phases[source] for source in self._step.inputs[unit]}
        if previous == following == "optimizer":
            return "optimizer"
        if self._passes and self._step.flat.frame_of[unit] not in self._model_frames:
            return "other"  # the counter and the condition of a loop over steps
        if unit > self._last_backward and "forward" not in (previous, following):
            return "other"  # TensorFlow 1 sets a weight's slots up in the weight's own scope
        if unit < self._first_backward or self._in_model(unit):
            return "forward"
        if unit > self._last_backward or not fed_by.isdisjoint(("backward", "optimizer", "other")):
            return "other"
        return "forward" if "forward" in (previous, following) else "other"

    def _mark_plumbing(self) -> None:
        """A constant or a read belongs to its first user; a result, to what made it."""
        step, phases, flat = self._step, self.phases, self._step.flat
        units = self._open_units()
        for unit in reversed(units):
            phases[unit] = next((phases[user] for user in step.users[unit] if phases[user]), None)
        for unit in units:
            if phases[unit] is None and step.inputs[unit]:
                phases[unit] = phases[step.inputs[unit][0]]
            elif phases[unit] is None and self._in_forward_model(unit):
                phases[unit] = "forward"
        for unit in flat.frames[0].members if flat.frames else ():
            if step.types[unit] in ("_Arg", "Placeholder") and phases[unit] == "forward":
                phases[unit] = "forward" if unit in step.flow.handles else "input"
