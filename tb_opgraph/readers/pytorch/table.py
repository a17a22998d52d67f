"""A rank's `Trace`, from its columns and its tree of calls."""

import re
from collections.abc import Iterator, Sequence

import numpy as np

from tb_opgraph.model.arrays import (
    Integers,
    Mask,
    Times,
    distinct_rows,
    is_among,
    numbered,
    rows_of,
    runs_of,
)
from tb_opgraph.model.collectives import CollectiveCall, is_collective_kernel
from tb_opgraph.model.labels import Labels
from tb_opgraph.model.runtime_calls import CallKind
from tb_opgraph.model.spans import nearest, self_times
from tb_opgraph.model.trace import Activity, ActivityKind, Label, Lane, NamedEvents, Step
from tb_opgraph.readers.pytorch.calls import (
    Allocations,
    Arguments,
    Call,
    CallSequence,
    PytorchTrace,
)
from tb_opgraph.readers.pytorch.columns import Category, Columns, Table
from tb_opgraph.readers.pytorch.kernel_details import KernelDetails
from tb_opgraph.readers.pytorch.roles import Role, type_of
from tb_opgraph.readers.pytorch.steps import Steps
from tb_opgraph.readers.pytorch.tree import CallTree, launching_trees, outermost_ops
from tb_opgraph.readers.waits import call_kind, link_waits, runtime_calls

_ACTIVITIES: dict[Role, ActivityKind] = {
    Role.LOADER: "input_wait",
    Role.FETCH: "input_wait",
    Role.COMPILE: "compiling",
    Role.CALLBACK: "callback",
    Role.ENGINE: "dispatch",
    Role.UPDATE: "dispatch",
    Role.ZERO_GRAD: "dispatch",
    Role.DISPATCH: "dispatch",
}
_COPY = re.compile(r"\b([HDP])(?:to|2)([HDP])\b|(Host|Device)To(Host|Device)")
_BACKEND = re.compile(r"\w+:\w")
_CPU_BACKEND = re.compile("(gloo|mpi|ucc):")
_CAPACITY = re.compile(rb'"totalGlobalMem"\s*:\s*(\d{1,18})\b')
_MAX_DEVICE = 1 << 16
_ROLES = list(Role)
_CPU = "/device:CPU:0"


class TraceTable:
    def __init__(self, columns: Columns, tree: CallTree, steps: Steps, step: Integers) -> None:
        self._columns, self._tree, self._steps, self._step = columns, tree, steps, step
        self._outermost = outermost_ops(tree)
        self._sequences, self._call = self._find_sequences()
        self._kernel_gpu = self._gpu_of(columns.kernels)
        # Times count from here, since the epoch's microseconds leave a float no finer digits.
        self._origin = min(steps.start[0], tree.start[tree.is_op].min())

    def trace(self, launch: Integers, leftovers: Table, spans: Table) -> PytorchTrace:
        """`launch` is the call of each kernel."""
        tree, kernels, steps = self._tree, self._columns.kernels, self._steps
        ops, gpu = np.flatnonzero(tree.is_op), self._fed_gpus()
        op_labels, op_calls, op_label = self._op_labels(ops, gpu[ops] >= 0)
        kernel_labels, kernel_calls, kernel_label = self._kernel_labels()
        op_lanes, op_lane = self._lanes(tree.thread[ops], gpu[ops], "Launches from thread")
        kernel_lanes, kernel_lane = self._lanes(kernels["thread"], self._kernel_gpu, "Stream")
        starts, walls = (steps.start - self._origin).tolist(), (steps.end - steps.start).tolist()
        # A thread that only marks its own work, as a loader's may, says nothing about the ops.
        spans = spans[is_among(spans["thread"], np.unique(tree.thread[ops]))]
        trace = PytorchTrace(
            labels=Labels.of(op_labels + kernel_labels),
            lanes=op_lanes + kernel_lanes,
            steps=list(map(Step, steps.names, starts, walls)),
            label=np.concatenate((op_label, kernel_label + len(op_labels)), dtype=np.int32),
            lane=np.concatenate((op_lane, kernel_lane + len(op_lanes)), dtype=np.int32),
            step=np.concatenate((self._step[ops], self._step[tree.kernel_op])).astype(np.int32),
            start_us=np.concatenate((tree.start[ops], kernels["start"])) - self._origin,
            duration_us=np.concatenate((tree.duration[ops], kernels["duration"])),
            self_us=np.concatenate((self._self_times()[ops], kernels["duration"])),
            places_host_ops=True,
            leftovers=self._named(leftovers, self._gpu_of(leftovers)),
            user_spans=self._named(spans, np.full(len(spans), -1)),
            last_step_is_open=steps.is_open,
            framework="pytorch",
            activities=list(self._activities()),
            sequences=self._sequences,
            call_of_label=np.concatenate((op_calls, kernel_calls)).astype(np.int32),
            memory_events=list(self._allocations()),
        )
        if len(kernels):
            self._link(trace, launch)
        return trace

    def _link(self, trace: PytorchTrace, launch: Integers) -> None:
        tree, names, calls = self._tree, self._columns.names, self._columns.calls
        row_of_op = np.append(np.where(tree.is_op, np.cumsum(tree.is_op) - 1, -1), -1)
        nothing = np.full(np.count_nonzero(tree.is_op), -1)
        trace.launcher = np.concatenate((nothing, row_of_op[tree.kernel_op])).astype(np.int32)
        asked = np.where(
            launch >= 0, np.append(calls["start"], 0)[launch], tree.start[tree.kernel_op]
        )
        trace.issued_us = np.concatenate((tree.start[tree.is_op], asked)) - self._origin
        if (launch < 0).all():
            return
        samples, name = distinct_rows(calls["name"])
        titles = [names[index] for index in calls["name"][samples].tolist()]
        kind = np.array(list(map(call_kind, titles)), np.int8)[name]
        kind[launch[launch >= 0]] = CallKind.LAUNCH
        # A thread that launches no kernel, such as NCCL's watchdog, holds no step up.
        is_copy = np.array(self._columns.categories)[self._columns.kernels["name"]] == Category.COPY
        launching = np.unique(calls["thread"][launch[(launch >= 0) & ~is_copy]])
        is_kept = is_among(calls["thread"], launching) | (kind == CallKind.LAUNCH)
        columns = (
            name,
            kind,
            calls["start"] - self._origin,
            calls["duration"],
            row_of_op[tree.call_op],
        )
        trace.calls = runtime_calls(titles, *(column[is_kept] for column in columns))
        place = np.append(np.cumsum(is_kept) - 1, -1)
        trace.launch = np.concatenate((nothing, place[launch])).astype(np.int32)
        link_waits(trace)

    def _gpu_of(self, kernels: Table) -> Integers:
        process = np.array([_number(pid) for pid, _ in self._columns.threads], np.int64)
        gpu = np.where(kernels["device"] >= 0, kernels["device"], process[kernels["thread"]])
        return np.minimum(gpu, _MAX_DEVICE)

    def _gpu_name(self, number: int) -> str:
        return f"/device:{self._columns.accelerator}:{number}"

    def _named(self, events: Table, gpu: Integers) -> NamedEvents:
        samples, name = distinct_rows(events["name"])
        lanes, lane = self._lanes(events["thread"], gpu, "Stream")
        names = [self._columns.names[index] for index in events["name"][samples].tolist()]
        start = events["start"] - self._origin
        return NamedEvents(
            names, lanes, name, lane.astype(np.int32), start, events["duration"].copy()
        )

    def _find_sequences(self) -> tuple[list[CallSequence], Integers]:
        """Also each event's call, or -1. Most steps go the same way, and are explained once."""
        tree, step = self._tree, self._step
        rows = np.flatnonzero(tree.role < Role.COMPILE)
        rows = rows[np.lexsort((tree.start[rows], step[rows]))]
        place = np.full(len(tree.role) + 1, -1)
        place[rows] = np.arange(len(rows))
        links = place[tree.parent[rows]], place[tree.forward[rows]]
        call = np.full(len(tree.role) + 1, -1)
        found: dict[bytes, tuple[int, list[Call]]] = {}
        counts: dict[bytes, int] = {}
        known = 0
        for _, part in runs_of(step[rows]):
            own = rows[part]
            # A link to another step is none.
            inside = (each[part] - part.start for each in links)
            parent, forward = (np.where((to >= 0) & (to < len(own)), to, -1) for to in inside)
            given = tree.arguments[own], tree.is_numbered[own].view(np.int8)
            table = np.stack((tree.name[own], tree.role[own], parent, forward, *given))
            key = table.tobytes()
            if key not in found:
                found[key] = known, self._calls(table)
                known += len(own)
            counts[key] = counts.get(key, 0) + 1
            call[own] = found[key][0] + np.arange(len(own))
        return [CallSequence(calls, counts[key]) for key, (_, calls) in found.items()], call

    def _calls(self, table: Integers) -> list[Call]:
        name, role, parent, forward, arguments, is_numbered = table.tolist()
        known = [*self._columns.arguments, None]
        names, roles = map(self._columns.names.__getitem__, name), map(_ROLES.__getitem__, role)
        given = map(known.__getitem__, arguments), map(bool, is_numbered)
        return rows_of(Call, names, roles, parent, forward, *given)

    def _fed_gpus(self) -> Integers:
        """For each host event, the GPU for which it only launches work; else -1."""
        tree = self._tree
        if not len(self._kernel_gpu):
            return np.full(len(tree.role), -1)
        gpu = np.full(len(self._outermost), np.bincount(self._kernel_gpu).argmax())
        gpu[self._outermost[tree.kernel_op]] = self._kernel_gpu
        names, calls = self._columns.names, self._columns.calls
        launches = np.array([call_kind(name) == CallKind.LAUNCH for name in names])[calls["name"]]
        is_launching = launching_trees(tree, names, tree.call_op[launches])
        return np.where(is_launching, gpu[self._outermost[:-1]], -1)

    def _self_times(self) -> Times:
        """Compiling is no op's time, even where a backward node waits for it."""
        tree = self._tree
        holder = nearest(tree.parent, tree.is_op)[tree.parent]
        return self_times(
            np.where(tree.is_op | (tree.role == Role.COMPILE), holder, -1), tree.duration
        )

    def _in_loader(self) -> Mask:
        role = self._tree.role
        return nearest(self._tree.parent, (role == Role.LOADER) | (role == Role.FETCH))[:-1] >= 0

    def _op_labels(self, ops: Integers, is_launch: Mask) -> tuple[list[Label], Integers, Integers]:
        """The labels, the call of each, and the label of each event."""
        samples, label = distinct_rows(self._call[ops], is_launch.view(np.int8))
        rows = ops[samples]
        columns = self._tree.name[rows], is_launch[samples], self._in_loader()[rows]
        keys, key = numbered(zip(*(each.tolist() for each in columns), strict=True))
        types = (type_of(self._columns.names[name]) for name, _, _ in keys)
        distinct = [
            Label(op_type, op_type, "launch" if launches else "op", in_dataset=in_loader)
            for op_type, (_, launches, in_loader) in zip(types, keys, strict=True)
        ]
        labels = list(map(distinct.__getitem__, key.tolist()))
        # A backend for CPUs runs each collective on a thread of its own.
        exchanges = np.array([bool(_CPU_BACKEND.match(each.name)) for each in distinct], np.bool_)
        for index in np.flatnonzero(exchanges[key]).tolist():
            own = labels[index]
            call = KernelDetails().collective_call(own.name, "", self._arguments(rows[index]))
            labels[index] = own._replace(collective=call)
        return labels, self._call[rows], label

    def _arguments(self, row: int) -> Arguments | None:
        index = int(self._tree.arguments[row])
        return self._columns.arguments[index] if index >= 0 else None

    def _kernel_labels(self) -> tuple[list[Label], Integers, Integers]:
        kernels, names, op = self._columns.kernels, self._columns.names, self._tree.kernel_op
        size = np.unique(kernels["copied"], return_inverse=True)[1]
        samples, label = distinct_rows(
            self._call[op], kernels["name"], size, self._kernel_gpu, kernels["details"]
        )
        columns = op, kernels["name"], kernels["copied"], self._kernel_gpu, kernels["details"]
        attributes = [details.attributes() for details in self._columns.details]
        labels = []
        for row, name, copied, gpu, details in zip(
            *(c[samples].tolist() for c in columns), strict=True
        ):
            op_type = type_of(names[self._tree.name[row]])
            if self._columns.categories[name] == Category.COPY:
                route, size_bytes = self._route(names[name], gpu), copied if copied >= 0 else None
                labels.append(
                    Label(op_type, op_type, "copy", names[name], route=route, size_bytes=size_bytes)
                )
            else:
                call = self._collective(row, names[name], self._columns.details[details])
                labels.append(
                    Label(
                        op_type,
                        op_type,
                        "kernel",
                        names[name],
                        collective=call,
                        attributes=attributes[details],
                    )
                )
        return labels, self._call[op[samples]], label

    def _collective(self, row: int, kernel: str, details: KernelDetails) -> CollectiveCall | None:
        if not is_collective_kernel(kernel):
            return None
        op = self._columns.names[self._tree.name[row]]
        # Another op's tensors, as of a fused all-reduce and norm, are not all exchanged.
        arguments = self._arguments(row) if _BACKEND.match(op) else None
        return details.collective_call(op if _BACKEND.match(op) else "", kernel, arguments)

    def _route(self, name: str, gpu: int) -> tuple[str | None, str | None] | None:
        """None for a copy within one device."""
        match = _COPY.search(name)
        ends = "".join(end[0] for end in match.groups() if end) if match else ""
        device = self._gpu_name(gpu)
        return {"HD": (_CPU, device), "DH": (device, _CPU), "PP": (device, None)}.get(ends)

    def _lanes(self, thread: Integers, gpu: Integers, title: str) -> tuple[list[Lane], Integers]:
        samples, lane = distinct_rows(gpu, thread)
        lanes = []
        for number, index in zip(thread[samples].tolist(), gpu[samples].tolist(), strict=True):
            name = self._columns.threads[number][1].removeprefix("stream ")
            is_gpu = index >= 0
            device = self._gpu_name(index) if is_gpu else _CPU
            lanes.append(Lane(device, f"{title if is_gpu else 'Thread'} {name}"))
        return lanes, lane

    def _timed_steps(self) -> list[Step]:
        """A GPU runs behind the host. The last step makes up for what it has fallen back since
        the first, so that the mean is the pace that training can keep up.
        """
        steps, kernels = self._steps, self._columns.kernels
        done, end = steps.end.copy(), steps.end.copy()
        np.maximum.at(
            done, self._step[self._tree.kernel_op], kernels["start"] + kernels["duration"]
        )
        lag = done - end
        end[-1] += max(lag[-1] - lag[0], 0.0) if len(lag) > 1 else lag[0]
        return list(map(Step, steps.names, steps.start.tolist(), (end - steps.start).tolist()))

    def _activities(self) -> Iterator[Activity]:
        tree = self._tree

        def activity(kind: ActivityKind, name: str, rows: Integers | Mask) -> Activity:
            return Activity(kind, name, tree.start[rows] - self._origin, tree.duration[rows])

        for role, kind in _ACTIVITIES.items():
            rows = np.flatnonzero(tree.role == role)
            samples, group = distinct_rows(tree.name[rows])
            titles, title = numbered(
                _title(role, self._columns.names[name]) for name in tree.name[rows[samples]]
            )
            for number, name in enumerate(titles):
                yield activity(kind, name, rows[title[group] == number])
        is_outermost = self._outermost[:-1] == np.arange(len(tree.role))
        yield activity("eager", "", is_outermost & tree.is_op & (tree.role != Role.LOADER))

    def _allocations(self) -> Iterator[Allocations]:
        order = np.argsort(self._columns.memory["start"], kind="stable")
        memory = self._columns.memory[order]
        call = self._call[self._outermost[self._tree.memory_op[order]]].astype(np.int32)
        capacities: Sequence[bytes] = _CAPACITY.findall(self._columns.header)
        gpu = np.where(memory["memory_type"] > 0, np.maximum(memory["memory_device"], 0), -1)
        for number in np.unique(gpu).tolist():
            rows = memory[gpu == number]
            first = rows[0]
            # On a CPU the total counts only what was allocated while a profiler ran.
            is_known = number >= 0 and first["total_allocated"] >= max(first["allocated"], 0)
            yield Allocations(
                self._gpu_name(number) if number >= 0 else _CPU,
                rows["start"] - self._origin,
                rows["allocated"],
                rows["address"],
                call[gpu == number],
                int(first["total_allocated"]) - int(first["allocated"]) if is_known else None,
                int(capacities[number]) if 0 <= number < len(capacities) else None,
            )


def _number(process: str) -> int:
    return int(process) if process.isdecimal() and len(process) < 10 else 0


def _title(role: Role, name: str) -> str:
    """ "enumerate(DataLoader)#_SingleProcessDataLoaderIter.__next__" says if it has workers."""
    if role not in (Role.LOADER, Role.CALLBACK):
        return ""
    return name.partition("#")[2].removesuffix(".__next__")
