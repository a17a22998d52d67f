"""The modules and variables of a step, by the names that the user's model gives them."""

from collections.abc import Iterable, Iterator, Mapping, Sequence, Set
from itertools import chain
from typing import Any

import torch

from tb_opgraph.capture.notes.instances import instances_of
from tb_opgraph.capture.notes.keras_layers import LayerTree, is_keras, served_weights, sublayers
from tb_opgraph.capture.pytorch import private
from tb_opgraph.capture.pytorch.recorded import Execution, PytorchModel, PytorchVariable, TensorUse
from tb_opgraph.capture.pytorch.tensors import HostTensors, is_plain, local_bytes, parts_of
from tb_opgraph.frameworks.pytorch.logged_step import VariableRole
from tb_opgraph.frameworks.pytorch.places import OpNamer
from tb_opgraph.model.capture import LayerNote

# The attribute under which a wrapper keeps the model. It is left out of the paths.
_WRAPPERS = {
    "OptimizedModule": "_orig_mod",
    "DistributedDataParallel": "module",
    "DataParallel": "module",
    "FullyShardedDataParallel": "_fsdp_wrapped_module",
    "CheckpointWrapper": "_checkpoint_wrapped_module",
}
_PARAMETER_LISTS = (torch.nn.ParameterList, torch.nn.ParameterDict)


class LiveModules:
    """Every module, optimizer and tensor of the process."""

    def __init__(self, called: Mapping[int, Any], outermost_calls: Mapping[int, int]) -> None:
        self._called = called
        self._outermost = {module for module, calls in outermost_calls.items() if calls}
        keras_bases = [kind for kind in object.__subclasses__() if is_keras(kind, "KerasSaveable")]
        found = instances_of(torch.nn.Module, torch.optim.Optimizer, torch.Tensor, *keras_bases)
        others = [each for each in found if not isinstance(each, torch.Tensor)]
        everything = {id(each): each for each in others} | dict(called)
        self._modules = [each for each in everything.values() if _is_whole_module(each)]
        self._optimizers = [each for each in others if _is_optimizer(each)]
        weights = [tensor for module in self._modules for _, tensor, _ in _own_tensors(module)]
        weights += [tensor for each in self._optimizers for tensor in _optimized(each)]
        slots = (tensor for each in self._optimizers for _, tensor, _ in _slots(each))
        gradients = (each.grad for each in weights if each.is_leaf and each.grad is not None)
        self._owned = {id(each): each for each in chain(weights, slots, gradients)}
        # Those with a part in the step, once that is chosen.
        self.optimizers: list[Any] = []
        self._host = HostTensors(found if all(each.is_cpu for each in weights) else ())

    def tensors(self) -> list[Any]:
        """Those that the profiler must be shown, to know them by its own numbers."""
        parts = (part for each in self._owned.values() for part in parts_of(each)[:1])
        shown = chain(filter(is_plain, parts), self._host.inspected)
        return list({id(tensor): tensor for tensor in shown}.values())

    def choose(self, shown: Mapping[int, TensorUse], ran: Sequence[Execution]) -> PytorchModel:
        """`shown` are by the id of each of the `tensors`."""
        parts = ((key, part) for key, each in self._owned.items() for part in parts_of(each)[:1])
        uses = {key: shown[id(part)] for key, part in parts if id(part) in shown}
        read = _among([tensor for each in ran for tensor in each.inputs], uses)
        written = _among([tensor for each in ran for tensor in each.written], uses)
        self.optimizers = [
            o for o in self._optimizers if not read.isdisjoint(map(id, _optimized(o)))
        ]
        optimized = {id(tensor) for each in self.optimizers for tensor in _optimized(each)}
        roots = [root for root in self._roots(read) if self._is_model(root, written - optimized)]
        models = [root for root in roots if any(each._parameters for each in _descendants(root))]
        builder, names = _ModelBuilder(uses), OpNamer()
        for root in roots:
            inner = _unwrapped(root)
            if is_keras(type(inner), "Layer"):
                builder.add_keras(root, inner)
            elif models == [root] and _children(inner):
                builder.add_module(root, "")
            else:
                builder.add_module(root, names.unique(type(inner).__name__))
        for optimizer in self.optimizers:
            builder.add_optimizer(optimizer)
        # An earlier model of a notebook or of a search may be garbage that awaits its collection.
        idle = {use.storage for key, use in uses.items() if key not in read}
        listed = {each.use.storage for each in builder.model.variables if each.use}
        sizes = self._host.bytes_by_storage(shown)
        builder.model.host_bytes = {key: sizes[key] for key in sizes.keys() - idle - listed}
        builder.model.uninspected_bytes = self._host.uninspected_bytes
        return builder.model

    def _is_model(self, root: Any, overwritten: Set[int]) -> bool:
        """Not a function in a module's clothes that a layer calls, nor an average of weights."""
        modules = _descendants(root)
        own = [(tensor, is_weight) for m in modules for _, tensor, is_weight in _own_tensors(m)]
        if self._called.keys().isdisjoint(map(id, modules)):
            weights = [tensor for tensor, is_weight in own if is_weight and tensor.is_leaf]
            return not any(id(each) in overwritten and each.grad is None for each in weights)
        return bool(own) or not self._outermost.isdisjoint(map(id, modules))

    def _roots(self, read: Set[int]) -> list[Any]:
        """The outermost modules with a part in the step, in the order of their first calls."""
        inner = {id(child) for module in self._modules for child in _children(module)}
        order = {number: place for place, number in enumerate(self._called)}
        parts = []
        for root in (module for module in self._modules if id(module) not in inner):
            modules = _descendants(root)
            tensors = (id(tensor) for each in modules for _, tensor, _ in _own_tensors(each))
            own = (order.keys() & map(id, modules)) | (read & set(tensors))
            # torch.compile builds modules of its own, which hold no others.
            if own and not (isinstance(root, torch.fx.GraphModule) and len(modules) == 1):
                # `model[1:]` is a module too, and has nothing of its own.
                parts.append((own - {id(root)} or own, root))
        chosen: list[tuple[int, Any]] = []
        covered: set[int] = set()
        for own, root in sorted(parts, key=lambda part: -len(part[0])):
            if not own <= covered:
                covered |= own
                chosen.append((min(order.get(each, len(order)) for each in (id(root), *own)), root))
        return [root for _, root in sorted(chosen, key=lambda each: each[0])]


class _ModelBuilder:
    """A module or a tensor that has several names goes by its first, as in PyTorch."""

    def __init__(self, uses: Mapping[int, TensorUse]) -> None:
        self.model = PytorchModel()
        self._uses = uses
        self._variables: dict[int, PytorchVariable] = {}
        self._names = OpNamer()
        self._whole_shapes: dict[int, Sequence[int]] = {}

    def add_module(self, module: Any, path: str) -> None:
        if id(module) in self.model.paths:
            return
        self.model.paths[id(module)] = path
        self._whole_shapes |= private.unsharded_shapes(module)
        if (wrapped := _WRAPPERS.get(type(module).__name__)) in module._modules:
            self.add_module(module._modules[wrapped], path)
            return
        if path:
            trainable = [weight.requires_grad for weight in module.parameters()]
            self.model.layers.append(
                LayerNote(
                    path, type(module).__name__, trainable=any(trainable) if trainable else None
                )
            )
        if vars(module).get("batch_first") is False:
            self.model.time_first.add(id(module))
        for name, tensor, is_parameter in _own_tensors(module):
            self._add(tensor, path, name, "parameter" if is_parameter else "buffer")
        for name, child in module.named_children():
            if not isinstance(child, _PARAMETER_LISTS):
                self.add_module(child, _joined(path, name.replace("/", "_")))

    def add_keras(self, root: Any, model: Any) -> None:
        tree = LayerTree([model])
        self.model.layers += tree.notes
        self.model.paths[id(root)] = model.name
        self._add_keras_paths(model, model.name)
        for path, weight in tree.weights:
            self._add(weight.value, path, weight.name, "parameter")

    def _add_keras_paths(self, layer: Any, path: str) -> None:
        self.model.paths[id(layer)] = path
        for inner in sublayers(layer):
            if id(inner) not in self.model.paths:
                self._add_keras_paths(inner, f"{path}/{inner.name}")

    def add_optimizer(self, optimizer: Any) -> None:
        for tensor in _optimized(optimizer):
            self._add(tensor, "", "parameter", "parameter")
        for name, tensor, weight in _slots(optimizer):
            served = self._variables.get(id(weight))
            scope = _joined("optimizer", served.name) if served else "optimizer"
            slot = self._add(tensor, "", f"{scope}/{name}", "slot")
            slot.serves = slot.serves or served

    def _add(self, tensor: Any, layer: str, name: str, role: VariableRole) -> PytorchVariable:
        if id(tensor) not in self._variables:
            use = self._uses.get(id(tensor))
            self._variables[id(tensor)] = variable = PytorchVariable(
                self._names.unique(_joined(layer, name.replace(":", "_"))),
                layer or None,
                role,
                str(tensor.dtype).removeprefix("torch."),
                tuple(self._whole_shapes.get(id(tensor), tensor.shape)),
                local_bytes(tensor),
                str(tensor.device),
                (role == "parameter" and tensor.requires_grad) if use else None,
                id(tensor),
                use,
                self._uses.get(id(tensor.grad)) if use and tensor.is_leaf else None,
            )
            self.model.variables.append(variable)
        return self._variables[id(tensor)]


def _among(tensors: Sequence[TensorUse], uses: Mapping[int, TensorUse]) -> set[int]:
    """The keys of the uses that are one of these. `p.data = ...` gives a tensor another storage."""
    storages = {tensor.storage for tensor in tensors}
    numbers = {(tensor.number, tensor.shape) for tensor in tensors}
    return {
        key
        for key, use in uses.items()
        if use.storage in storages or (use.number, use.shape) in numbers
    }


def _joined(path: str, name: str) -> str:
    return f"{path}/{name}" if path else name


def _children(module: Any) -> list[Any]:
    """Keras keeps a list of layers to itself."""
    inner = (
        sublayers(module) if is_keras(type(module), "Layer") and "_layers" in vars(module) else ()
    )
    return [*module.children(), *inner]


def _descendants(root: Any) -> list[Any]:
    found, pending = {}, [root]
    while pending:
        if id(module := pending.pop()) not in found:
            found[id(module)] = module
            pending += _children(module)
    return list(found.values())


def _unwrapped(module: Any) -> Any:
    while (name := _WRAPPERS.get(type(module).__name__)) in module._modules:
        module = module._modules[name]
    return module


def _own_tensors(module: Any) -> Iterator[tuple[str, Any, bool]]:
    """The name of each, and whether it is a parameter. A lazy one has no shape yet."""
    tables = [("", module._parameters, True), ("", module._buffers, False)]
    for name, child in module._modules.items():
        if isinstance(child, _PARAMETER_LISTS):
            tables.append((f"{name}.", child._parameters, True))
    for prefix, table, is_parameter in tables:
        for name, tensor in table.items():
            if tensor is not None and not torch.nn.parameter.is_lazy(tensor):
                yield prefix + name, tensor, is_parameter


def _is_whole_module(candidate: Any) -> bool:
    """A constructor that raised leaves an object without its fields."""
    return isinstance(candidate, torch.nn.Module) and "_modules" in vars(candidate)


def _is_optimizer(candidate: Any) -> bool:
    is_torch = isinstance(candidate, torch.optim.Optimizer) and "param_groups" in vars(candidate)
    return is_torch or (is_keras(type(candidate), "BaseOptimizer") and vars(candidate).get("built"))


def _optimized(optimizer: Any) -> Iterable[Any]:
    if isinstance(optimizer, torch.optim.Optimizer):
        return (weight for group in optimizer.param_groups for weight in group["params"])
    weights = (weight.value for weight in optimizer._trainable_variables)
    return filter(torch.is_tensor, weights)


def _slots(optimizer: Any) -> Iterator[tuple[str, Any, Any]]:
    """The name of each, its tensor, and the weight that it serves if that is known."""
    if isinstance(optimizer, torch.optim.Optimizer):
        for weight, state in optimizer.state.items():
            for name, tensor in state.items() if isinstance(state, dict) else ():
                if torch.is_tensor(tensor):
                    yield str(name), tensor, weight
    else:
        served = {slot: weight.value for slot, weight in served_weights(optimizer).items()}
        values = ((each.name, each.value, served.get(id(each))) for each in optimizer.variables)
        yield from (slot for slot in values if torch.is_tensor(slot[1]))
