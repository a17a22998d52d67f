"""Gives a phase to each unit outside the backward passes, from the most certain rule down."""

import re
from bisect import bisect_right
from collections.abc import Callable
from itertools import compress, pairwise

import numpy as np

from tb_opgraph.frameworks.tensorflow.graph.dataflow import downstream
from tb_opgraph.frameworks.tensorflow.graph.flat_graph import Frame
from tb_opgraph.frameworks.tensorflow.op_types import PLUMBING, is_fused_update, is_report
from tb_opgraph.frameworks.tensorflow.phases.backward import BackwardPass
from tb_opgraph.frameworks.tensorflow.phases.sequence import StepSequence
from tb_opgraph.model.arrays import Mask
from tb_opgraph.model.columns import Categories, mask_of, rows_where, spread
from tb_opgraph.model.layer_paths import enclosing_layers
from tb_opgraph.model.phase import PHASES, Phase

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
        self, step: StepSequence, passes: list[BackwardPass], differentiated: Mask
    ) -> None:
        self._step, self._passes, self._differentiated = step, passes, differentiated
        self._size = size = len(step.flat)
        self._first_backward = passes[0].first if passes else size
        self._last_backward = passes[-1].last if passes else size
        self.phases: Categories[Phase | None] = Categories([None, *PHASES], np.zeros(size, int))
        # The scope that the tape was asked in is the step's own, not a layer's.
        self._step_scopes = {s for p in passes for s in enclosing_layers(step.scope(p.first))}
        # A layer can be called "save" too.
        savers = (step.flat.local_names[i] for i in rows_where(step.types.among(*_CHECKPOINTING)))
        self._savers = tuple({found[0] for found in map(_SAVER_SCOPE.match, savers) if found})
        self._is_plumbing = step.types.among(*PLUMBING)
        self._model_scopes: set[str] = set()
        self._model_frames: set[Frame] = set()
        # By variable.
        self._is_weight = np.zeros(size, np.bool_)

    def decide(self) -> Categories[Phase | None]:
        for backward in self._passes:
            self.phases[backward.first : backward.last + 1] = "backward"
        self._mark_input()
        self._mark_model()
        self._mark_optimizer()
        self._mark_bookkeeping()
        self._mark_rest()
        return self.phases

    def _open_units(self) -> Mask:
        return self._step.is_unit & self.phases.among(None)

    def _mark_with_ancestors(self, units: Mask, phase: Phase) -> Mask:
        is_open, inputs = self.phases.among(None), self._step.inputs
        if (marked := units & is_open).any():
            edges = inputs.only(is_open[inputs.rows] & is_open[inputs.items])
            marked = spread(marked, edges.rows[::-1], edges.items[::-1])
            self.phases[marked] = phase
        return marked

    def _mark_input(self) -> None:
        """The data pipeline, and the unscoped casts and scalings right behind it."""
        step, phases = self._step, self.phases
        self._mark_with_ancestors(step.is_data_source, "input")
        sources = rows_where(step.is_data_source & step.is_unit)
        for source, following in pairwise([*sources, self._size]):
            for unit in step.units(source + 1, following):
                if phases[unit] is None and step.types[unit] != "Const":
                    if not self._is_preparation(unit):
                        break
                    constants = [each for each in step.inputs[unit] if phases[each] is None]
                    phases[[unit, *constants]] = "input"

    def _is_preparation(self, unit: int) -> bool:
        step = self._step
        fed = [s for s in step.inputs[unit] if step.types[s] != "Const"]
        unscoped = "/" not in step.flat.local_names[unit]
        plain = not (step.is_heavy[unit] or step.reads[unit] or step.writes[unit])
        return unscoped and plain and bool(fed) and all(self.phases[s] == "input" for s in fed)

    def _mark_model(self) -> None:
        """Forward for certain: what the backward pass uses or differentiates, and all before it."""
        step, flat = self._step, self._step.flat
        if self._passes:
            roots = self._differentiated | step.inputs.items_of(self.phases.among("backward"))
            roots[self._custom_forward_parts()] = True
        else:
            roots = self._those(step.is_heavy, lambda unit: not self._is_set_up(unit))
        core = self._mark_with_ancestors(roots, "forward")
        self._is_weight = step.reads.items_of(core)
        self._model_frames = set(flat.frame_of.at(core & ~self._is_plumbing).distinct())
        frames = {frame.prefix[:-1] for frame in flat.frames}
        self._model_scopes = set(map(step.scope, rows_where(core))) - self._step_scopes - frames

    def _those(self, units: Mask, test: Callable[[int], bool]) -> Mask:
        return mask_of(filter(test, rows_where(units)), self._size)

    def _custom_forward_parts(self) -> list[int]:
        """A custom gradient need not use their values. Keras wraps the gradients in one too."""
        found = [unit for unit in self._step.custom_gradients if unit < self._last_backward]
        return list(compress(found, ~self._descendants_of_gradients()[found])) if found else []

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
        for variable in step.writes[unit][:1] if name.endswith("/Assign") else ():
            if name[:-7] == step.flat.local_names[variable]:
                return True
        return step.flat.ops[0].type != "_Arg" and _SET_UP.search(name) is not None

    def _mark_optimizer(self) -> None:
        """The updates of weights, and all that only they need."""
        step = self._step
        writers = self._open_units() & (step.writes.counts > 0)
        if not self._passes:
            self._mark_updates(writers & step.types.where(is_fused_update), writers)
            return
        writers &= ~self._those(writers, self._is_set_up)
        updates = writers & self._descendants_of_gradients()
        # A step that only accumulates gradients updates no weight.
        of_weights = updates & step.writes.has_any(self._is_weight)
        self._mark_updates(of_weights if of_weights.any() else updates, writers)

    def _descendants_of_gradients(self) -> Mask:
        step = self._step
        backward = step.is_unit & self.phases.among("backward")
        slots = step.writes.only(~self._is_weight[step.writes.items])
        return downstream(backward, self._open_units(), step.inputs, step.reads, slots)

    def _mark_updates(self, updates: Mask, writers: Mask) -> None:
        """Then the writes to what those read or write: slots, weight decay, averages, counters."""
        step = self._step
        trained = step.writes.items_of(updates)
        scoped = (unit for unit in rows_where(updates) if "/" in step.flat.local_names[unit])
        scopes = set(map(step.scope, scoped)) - self._step_scopes

        def belongs(unit: int) -> bool:
            is_late = unit > self._first_backward
            return (is_late and self._serves_update(unit, trained, scopes)) or self._is_counter(
                unit
            )

        state = np.zeros(self._size, np.bool_)
        while updates.any():
            marked = self._mark_with_ancestors(updates, "optimizer")
            state |= step.reads.items_of(marked) & ~self._is_weight
            writers = writers & ~marked
            updates = writers & step.writes.has_any(state)
            updates |= self._those(writers & ~updates, belongs)

    def _serves_update(self, unit: int, trained: Mask, scopes: set[str]) -> bool:
        step = self._step
        if self._in_forward_model(unit):
            return False
        if trained[step.writes[unit]].any():
            return True
        if not scopes.isdisjoint(enclosing_layers(step.scope(unit))):
            return True
        return self._is_weight_average(unit, trained)

    def _is_weight_average(self, unit: int, trained: Mask) -> bool:
        """A write made of trained weights and its own old value, element by element."""
        step, stack = self._step, [unit]
        reads: set[int] = set()
        seen: set[int] = set()
        while stack:
            current = stack.pop()
            if current in seen:
                continue
            seen.add(current)
            reads.update(step.reads[current])
            if step.is_heavy[current] or step.types[current] in ("Sum", "Mean", "L2Loss", "Max"):
                return False
            if self.phases[current] is None:
                stack += step.inputs[current]
            elif self.phases[current] != "optimizer" and not step.reads[current]:
                return False
        return bool(trained[list(reads)].any())

    def _is_counter(self, unit: int) -> bool:
        """A whole number that grows by a constant, or that the optimizer resets.

        A metric counts in floats.
        """
        step = self._step
        details, (variable, *_) = step.flat.ops[unit].details, step.writes[unit]
        if (details.attr("dtype") or details.attr("T")) not in ("int32", "int64"):
            return False
        if self._is_weight[variable] or self._in_model(unit):
            return False
        stack, budget = list(step.inputs[unit]), _MAX_COUNTER_OPS
        while stack and (budget := budget - 1):
            current = stack.pop()
            if step.types[current] in ("Add", "AddV2", "Cast", "Identity"):
                stack += step.inputs[current]
            elif step.types[current] in ("Select", "SelectV2") and step.inputs[current]:
                condition, *choices = step.inputs[current]
                stack += choices if self.phases[condition] == "optimizer" else [condition]
            elif step.types[current] != "Const" and not step.reads[current]:
                return False
        return not stack

    def _mark_bookkeeping(self) -> None:
        """Metrics, summaries and set-up, with the ops that serve nothing else."""
        step, phases = self._step, self.phases
        units = rows_where(self._open_units() & ~step.flow.is_handle)
        metrics: set[int] = set()
        for unit in units:
            if self._is_set_up(unit):
                phases[unit] = "other"
            elif self._is_metric_write(unit):
                phases[unit] = "other"
                metrics.update(step.writes[unit])
        judges = step.types.among(*_JUDGEMENTS) & bool(self._passes)
        starts = phases.among("other") | judges | step.reads.has_any(mask_of(metrics, self._size))
        is_open, edges = mask_of(units, self._size), step.inputs
        later = edges.only(is_open[edges.rows])
        for unit in rows_where(is_open & spread(starts, later.items, later.rows)):
            follows = any(
                phases[s] == "other" and not self._is_set_up(s) for s in step.inputs[unit]
            )
            if follows or not metrics.isdisjoint(step.reads[unit]) or judges[unit]:
                phases[unit] = phases[unit] or (
                    "forward" if self._in_forward_model(unit) else "other"
                )
        earlier = edges.only(is_open[edges.items])
        feeds = spread(phases.among("other"), earlier.rows[::-1], earlier.items[::-1])
        for unit in reversed(rows_where(is_open & feeds)):
            users = step.users[unit]
            if phases[unit] is None and users and all(phases[user] == "other" for user in users):
                phases[unit] = "forward" if self._is_loss_or_model(unit) else "other"

    def _is_metric_write(self, unit: int) -> bool:
        """A metric adds to its variables; a moving average in a layer scales or subtracts."""
        step = self._step
        if not step.writes[unit] or step.is_heavy[unit] or self._in_model(unit):
            return False
        if self._is_weight[step.writes[unit]].any():
            return False
        if unit > self._last_backward or "AssignAdd" in step.types[unit]:
            return True
        return any(
            step.types[total] in _ADDITIONS and step.reads[term] == step.writes[unit]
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
            return step.types[unit] in _ADDITIONS and all(self._differentiated[terms])
        own_scope = "/" in step.flat.local_names[unit]
        return own_scope and re.search("loss|entropy|error", step.scope(unit), re.I) is not None

    def _mark_rest(self) -> None:
        """What no rule claimed takes the phase of the stretch in which it was created."""
        step, phases = self._step, self.phases
        self._mark_with_ancestors(step.is_heavy, "forward")
        work = np.flatnonzero(step.is_unit & ~self._is_plumbing)
        is_open = phases.among(None)[work]
        decided = work[~is_open].tolist()
        for position in rows_where(is_open):
            after = bisect_right(decided, unit := int(work[position]))
            previous = phases[work[position - 1]] if position else None
            following = phases[decided[after]] if after < len(decided) else None
            phases[unit] = self._by_position(unit, previous, following)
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
        # A variable gets its phase later, from its reads and writes.
        is_variable = step.flow.is_handle & (step.inputs.counts == 0)
        units = rows_where(self._open_units() & ~is_variable)
        for unit in reversed(units):
            phases[unit] = next((phases[user] for user in step.users[unit] if phases[user]), None)
        for unit in units:
            if phases[unit] is None and step.inputs[unit]:
                phases[unit] = phases[step.inputs[unit][0]]
            elif phases[unit] is None and self._in_forward_model(unit):
                phases[unit] = "forward"
        is_argument = step.types.among("_Arg", "Placeholder") & (flat.callers < 0)
        phases[is_argument & phases.among("forward") & ~step.flow.is_handle] = "input"
