"""The notes that no framework is needed for."""

import dataclasses
from types import GeneratorType
from typing import Any

from tb_opgraph.capture.notes.batch_shapes import Batch, batch_size
from tb_opgraph.capture.notes.keras_layers import LayerTree, batches_per_step, is_keras
from tb_opgraph.capture.notes.loaders import loader_note
from tb_opgraph.capture.notes.sources import definition_of
from tb_opgraph.capture.protocol import Observed, Training
from tb_opgraph.capture.window.unprofiled_steps import UnprofiledSteps
from tb_opgraph.model.capture import CaptureNotes, InputFunctionNote, OptimizerNote, SetupNote


def with_common_notes(
    notes: CaptureNotes,
    training: Training,
    observed: Observed[Any, Any],
    unprofiled: UnprofiledSteps | None,
) -> CaptureNotes:
    """What the framework has noted stays."""
    models = [] if training.model is None else [training.model]
    batches = batches_per_step(training.model)
    return dataclasses.replace(
        notes,
        made_by="Callback" if models else "record",
        layers=notes.layers or LayerTree(models).notes,
        examples_per_step=notes.examples_per_step or _examples(observed, batches) or None,
        batches_per_step=batches,
        setup=_with_common_setup(notes.setup, training),
        input_functions=notes.input_functions or _generator(training),
        unprofiled_steps_us=unprofiled.steps_us if unprofiled else (),
        unprofiled_fetches_us=unprofiled.fetches_us
        if unprofiled and any(unprofiled.fetches_us)
        else (),
    )


def _with_common_setup(setup: SetupNote, training: Training) -> SetupNote:
    setup = dataclasses.replace(setup, loader=loader_note(training.data))
    if (model := training.model) is None:
        return setup
    # A LossScaleOptimizer holds the real one.
    optimizer = getattr(model.optimizer, "inner_optimizer", model.optimizer)
    policies = (layer.dtype_policy for layer in model._flatten_layers())
    mixed = (each.compute_dtype for each in policies if each.compute_dtype != each.variable_dtype)
    return dataclasses.replace(
        setup,
        optimizers=setup.optimizers or [OptimizerNote(type(optimizer).__name__)] * bool(optimizer),
        is_compiled=setup.is_compiled or bool(model.jit_compile),
        mixed_precision=setup.mixed_precision or next(mixed, None),
    )


def _examples(observed: Observed[Any, Any], batches: int) -> float:
    if not observed.timed_batches or observed.timing is None:
        return _stacked_size(observed.batch, batches) or batch_size(observed.batch) * batches
    # A step fetches either each of its batches, or one stack of them.
    timed, steps = observed.timed_batches, observed.timing.step_count
    sizes = [
        (len(timed) == steps and _stacked_size(batch, batches)) or batch_size(batch)
        for batch in timed
    ]
    return float(sum(sizes) / steps) if all(sizes) else 0


def _stacked_size(stack: Batch, batches: int) -> int:
    """Of several batches that Keras on JAX has stacked; 0 if this is no such stack."""
    is_stack = batches > 1 and batch_size(stack) == batches
    return batches * batch_size(shape[1:] for shape in stack) if is_stack else 0


def _generator(training: Training) -> list[InputFunctionNote]:
    """Keras runs a PyDataset or a Sequence as one."""
    function: Any = training.data
    if is_keras(type(function), "PyDataset", "Sequence"):
        function = function.__getitem__
    elif not isinstance(function, GeneratorType):
        return []
    source = definition_of(function) if training.sources else None
    return [InputFunctionNote("Generator", source, runs_python=True)]
