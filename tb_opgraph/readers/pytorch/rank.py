"""The event table of one rank."""

import re
from collections.abc import Iterator, Sequence

import numpy as np

from tb_opgraph.model.arrays import Integers, Mask, Times, distinct_rows, numbered, rows_of, runs_of
from tb_opgraph.model.spans import nearest, self_times
from tb_opgraph.model.trace import Activity, ActivityKind, Label, Lane, Step
from tb_opgraph.readers.pytorch.calls import Allocations, Call, CallSequence, PytorchTrace
from tb_opgraph.readers.pytorch.columns import Category, Columns
from tb_opgraph.readers.pytorch.findings import (
    NO_KERNEL_TIMES,
    NO_STEPS,
    empty_steps,
    kernels_without_launch,
)
from tb_opgraph.readers.pytorch.roles import Role, type_of
from tb_opgraph.readers.pytorch.steps import WHOLE_PROFILE, Steps, find_steps
from tb_opgraph.readers.pytorch.tree import CallTree, build_tree, launching_trees, outermost_ops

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
_CAPACITY = re.compile(rb'"totalGlobalMem"\s*:\s*(\d{1,18})\b')
_NOTABLE_SHARE = 0.05
_ROLES = list(Role)


def read_rank(columns: Columns, host: str) -> PytorchTrace | None:
    """None if it holds no op. `host` goes in front of its devices."""
    tree, markers = build_tree(columns)
    if not tree.is_op.any():
        return None
    steps = find_steps(tree, markers, columns.names)
    profile = _Rank(columns, tree, steps, host).profile()
    if steps.names == [WHOLE_PROFILE]:
        profile.findings.append(NO_STEPS)
    ops_by_step = np.bincount(steps.at(tree.start[tree.is_op]), minlength=len(steps.names))
    if empty := [steps.names[step] for step in np.flatnonzero(ops_by_step == 0).tolist()]:
        profile.findings.append(empty_steps(empty))
    if not len(columns.kernels) and (len(columns.launches) or _CAPACITY.search(columns.header)):
        profile.findings.append(NO_KERNEL_TIMES)
    is_stray, times = tree.role[tree.kernel_op] == Role.STRAY, columns.kernels["duration"]
    if times[is_stray].sum() > _NOTABLE_SHARE * times.sum():
        profile.findings.append(kernels_without_launch(times[is_stray].sum() / times.sum()))
    return profile


class _Rank:
    def __init__(self, columns: Columns, tree: CallTree, steps: Steps, host: str) -> None:
        self._columns, self._tree, self._steps, self._host = columns, tree, steps, host
        self._cpu = f"{host}/device:CPU:0"
        self._outermost = outermost_ops(tree)
        # An op is in the step of the outermost op around it, and a kernel in that of its op.
        around = np.where(tree.is_op, self._outermost[:-1], np.arange(len(tree.start)))
        self._step = steps.at(tree.start[around])
        self._sequences, self._call = self._find_sequences()
        kernels = columns.kernels
        process = np.array([_number(pid) for pid, _ in columns.threads], np.int64)
        gpu = np.where(kernels["device"] >= 0, kernels["device"], process[kernels["thread"]])
        numbers, self._kernel_gpu = numbered(gpu.tolist())
        self._gpus = [self._gpu_name(number) for number in numbers]

    def profile(self) -> PytorchTrace:
        tree, kernels = self._tree, self._columns.kernels
        is_timed = tree.is_op & (tree.role != Role.STRAY)
        ops, gpu = np.flatnonzero(is_timed), self._fed_gpus()
        op_labels, op_calls, op_label = self._op_labels(ops, gpu[ops] >= 0)
        kernel_labels, kernel_calls, kernel_label = self._kernel_labels()
        op_lanes, op_lane = self._lanes(tree.thread[ops], gpu[ops], "Launches from thread")
        kernel_lanes, kernel_lane = self._lanes(kernels["thread"], self._kernel_gpu, "Stream")
        row_of_op = np.where(is_timed, np.cumsum(is_timed) - 1, -1)
        launcher = np.concatenate((np.full(len(ops), -1), row_of_op[tree.kernel_op]))
        return PytorchTrace(
            labels=op_labels + kernel_labels,
            lanes=op_lanes + kernel_lanes,
            steps=self._timed_steps(),
            label=np.concatenate((op_label, kernel_label + len(op_labels)), dtype=np.int32),
            lane=np.concatenate((op_lane, kernel_lane + len(op_lanes)), dtype=np.int32),
            step=np.concatenate((self._step[ops], self._step[tree.kernel_op])).astype(np.int32),
            start_us=np.concatenate((tree.start[ops], kernels["start"])),
            duration_us=np.concatenate((tree.duration[ops], kernels["duration"])),
            self_us=np.concatenate((self._self_times()[ops], kernels["duration"])),
            places_host_ops=True,
            launcher=launcher.astype(np.int32) if len(kernels) else None,
            framework="pytorch",
            activities=list(self._activities()),
            sequences=self._sequences,
            call_of_label=np.concatenate((op_calls, kernel_calls)).astype(np.int32),
            memory_events=list(self._allocations()),
        )

    def _gpu_name(self, number: int) -> str:
        return f"{self._host}/device:GPU:{max(number, 0)}"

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
            table = np.stack((tree.name[own], tree.role[own], parent, forward, tree.arguments[own]))
            key = table.tobytes()
            if key not in found:
                found[key] = known, self._calls(table)
                known += len(own)
            counts[key] = counts.get(key, 0) + 1
            call[own] = found[key][0] + np.arange(len(own))
        return [
            CallSequence(calls, counts[key], self._host) for key, (_, calls) in found.items()
        ], call

    def _calls(self, table: Integers) -> list[Call]:
        name, role, parent, forward, arguments = table.tolist()
        known = [*self._columns.arguments, None]
        names, roles = map(self._columns.names.__getitem__, name), map(_ROLES.__getitem__, role)
        return rows_of(Call, names, roles, parent, forward, map(known.__getitem__, arguments))

    def _fed_gpus(self) -> Integers:
        """For each host event, the GPU for which it only launches work; else -1."""
        tree = self._tree
        if not len(self._kernel_gpu):
            return np.full(len(tree.role), -1)
        gpu = np.full(len(self._outermost), np.bincount(self._kernel_gpu).argmax())
        gpu[self._outermost[tree.kernel_op]] = self._kernel_gpu
        return np.where(launching_trees(tree, self._columns.names), gpu[self._outermost[:-1]], -1)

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
        return list(map(distinct.__getitem__, key.tolist())), self._call[rows], label

    def _kernel_labels(self) -> tuple[list[Label], Integers, Integers]:
        kernels, names, op = self._columns.kernels, self._columns.names, self._tree.kernel_op
        size = np.unique(kernels["copied"], return_inverse=True)[1]
        samples, label = distinct_rows(self._call[op], kernels["name"], size, self._kernel_gpu)
        columns = self._tree.name[op], kernels["name"], kernels["copied"], self._kernel_gpu
        labels = []
        for op_name, name, copied, gpu in zip(*(c[samples].tolist() for c in columns), strict=True):
            op_type = type_of(names[op_name])
            if self._columns.categories[name] == Category.COPY:
                route, size_bytes = self._route(names[name], gpu), copied if copied >= 0 else None
                labels.append(
                    Label(op_type, op_type, "copy", names[name], route=route, size_bytes=size_bytes)
                )
            else:
                labels.append(Label(op_type, op_type, "kernel", names[name]))
        return labels, self._call[op[samples]], label

    def _route(self, name: str, gpu: int) -> tuple[str | None, str | None] | None:
        """None for a copy within one device."""
        match = _COPY.search(name)
        ends = "".join(end[0] for end in match.groups() if end) if match else ""
        device = self._gpus[gpu]
        return {"HD": (self._cpu, device), "DH": (device, self._cpu), "PP": (device, None)}.get(
            ends
        )

    def _lanes(self, thread: Integers, gpu: Integers, title: str) -> tuple[list[Lane], Integers]:
        samples, lane = distinct_rows(gpu, thread)
        lanes = []
        for number, index in zip(thread[samples].tolist(), gpu[samples].tolist(), strict=True):
            name = self._columns.threads[number][1].removeprefix("stream ")
            is_gpu = index >= 0
            device = self._gpus[index] if is_gpu else self._cpu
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
            return Activity(kind, name, tree.start[rows], tree.duration[rows], self._host)

        for role, kind in _ACTIVITIES.items():
            rows = np.flatnonzero(tree.role == role)
            samples, group = distinct_rows(tree.name[rows])
            titles, title = numbered(
                _title(role, self._columns.names[name]) for name in tree.name[rows[samples]]
            )
            for number, name in enumerate(titles):
                yield activity(kind, name, rows[title[group] == number])
        is_outermost = self._outermost[:-1] == np.arange(len(tree.role))
        yield activity("eager", "", is_outermost & (tree.role <= Role.NODE))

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
                self._gpu_name(number) if number >= 0 else self._cpu,
                rows["start"],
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
