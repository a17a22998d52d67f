"""Logs a step with plain TensorFlow, and notes what is true of it while it is being built."""

import collections
import contextlib
import dataclasses
import pathlib
from unittest import mock

import tensorflow as tf
from tensorflow.python import pywrap_tfe
from tensorflow.python.eager import backprop, context, execute
from tensorflow.tsl.profiler.protobuf import xplane_pb2

STEPS = 3
UNSCORED = {"Const", "NoOp", "Identity", "IdentityN", "ReadVariableOp", "Placeholder"}


@dataclasses.dataclass
class Truth:
    """About the top-level ops of the step."""

    phases: dict = dataclasses.field(default_factory=dict)
    types: dict = dataclasses.field(default_factory=dict)
    forward_ops: dict = dataclasses.field(default_factory=dict)
    # The names of the Keras layers that were being called as the op was made, joined by "/".
    layers: dict = dataclasses.field(default_factory=dict)
    # Name to (type, count, microseconds), read from the profile with TensorFlow's own protos.
    timed: dict = dataclasses.field(default_factory=dict)
    without_gradient: int = 0


class Builder:
    """Handed to a step, which wraps each of its parts in `with part(phase)`."""

    def __init__(self):
        self.truth = Truth()
        self.graph = None

    @contextlib.contextmanager
    def __call__(self, phase):
        graph = tf.compat.v1.get_default_graph()
        if graph is not self.graph:
            self.graph, self.truth = graph, Truth(without_gradient=self.truth.without_gradient)
        with self._new_ops(graph) as ops:
            yield
        for op in ops:
            if op.type not in UNSCORED:
                self.truth.phases.setdefault(op.name, phase)
                self.truth.types[op.name] = op.type

    @contextlib.contextmanager
    def _new_ops(self, graph):
        ops, before = [], len(graph.get_operations())
        yield ops
        ops.extend(graph.get_operations()[before:])

    def noting_layers(self):
        plain_call, path = tf.keras.layers.Layer.__call__, []

        def call(layer, *arguments, **options):
            if tf.compat.v1.get_default_graph() is not self.graph:
                return plain_call(layer, *arguments, **options)
            path.append(layer.name)
            with self._new_ops(self.graph) as ops:
                result = plain_call(layer, *arguments, **options)
            for op in ops:
                self.truth.layers.setdefault(op.name, "/".join(path))
            path.pop()
            return result

        return mock.patch.object(tf.keras.layers.Layer, "__call__", call)

    @contextlib.contextmanager
    def noting_gradients(self):
        """A tape hands a gradient function the op's attributes, so the op's name rides there."""
        plain_record, plain_gradient = execute.record_gradient, backprop._gradient_function

        def record(op_type, inputs, attrs, results):
            if results and tf.is_symbolic_tensor(results[0]):
                attrs = (*attrs, "_made_by", results[0].op.name)
            plain_record(op_type, inputs, attrs, results)

        def gradient(op_type, attrs, *arguments):
            graph = tf.compat.v1.get_default_graph()
            with self._new_ops(graph) as ops:
                result = plain_gradient(op_type, attrs, *arguments)
            if graph is self.graph and attrs and attrs[-2] == "_made_by":
                self.truth.forward_ops.update((op.name, attrs[-1]) for op in ops)
            return result

        pywrap_tfe.TFE_Py_RegisterGradientFunction(gradient)
        try:
            with mock.patch.object(execute, "record_gradient", record):
                yield
        finally:
            pywrap_tfe.TFE_Py_RegisterGradientFunction(plain_gradient)
        # tf.gradients keeps the forward op on each op that it makes.
        for op in self.graph.get_operations() if self.graph else ():
            if op._original_op is not None and "_grad" in op.name:
                self.truth.forward_ops[op.name] = op._original_op.name
        scored = self.truth.phases
        self.truth.forward_ops = {b: f for b, f in self.truth.forward_ops.items() if b in scored}


def forget_earlier_graphs():
    """Once a process has traced, its next trace holds every graph that first ran since."""
    context.enable_graph_collection()
    context.export_run_metadata()
    context.disable_graph_collection()


def trace(logdir, function, tag="step"):
    forget_earlier_graphs()
    writer = tf.summary.create_file_writer(str(logdir))
    tf.summary.trace_on(graph=True)
    function()
    with writer.as_default():
        tf.summary.trace_export(tag, step=0)
    writer.close()


def profile(logdir, function, steps=STEPS):
    with tf.profiler.experimental.Profile(str(logdir)):
        for number in range(steps):
            with tf.profiler.experimental.Trace("train", step_num=number, _r=1):
                function()


def timed_ops(logdir):
    (path,) = pathlib.Path(logdir).rglob("*.xplane.pb")
    durations = collections.defaultdict(list)
    for plane in xplane_pb2.XSpace.FromString(path.read_bytes()).planes:
        for line in plane.lines if plane.name == "/host:CPU" else ():
            for event in line.events:
                durations[plane.event_metadata[event.metadata_id].name].append(event.duration_ps)
    timed = {}
    for title, times in durations.items():
        if title.count(":") == 1 and " " not in title:
            name, op_type = title.split(":")
            _, count, total_us = timed.get(name, (op_type, 0, 0.0))
            timed[name] = op_type, count + len(times), total_us + sum(times) / 1e6
    return timed


def log_step(make_step, logdir):
    """Trace and profile the step that `make_step(part)` returns."""
    tf.keras.backend.clear_session()
    tf.keras.utils.set_random_seed(0)
    builder = Builder()
    step = tf.function(make_step(builder), autograph=False)
    with builder.noting_gradients(), builder.noting_layers():
        trace(logdir, step)
    profile(logdir, step)
    builder.truth.timed = timed_ops(logdir)
    return builder.truth


def log_keras_json(logdir, model):
    """As Keras' TensorBoard callback does."""
    metadata = tf.compat.v1.SummaryMetadata(plugin_data={"plugin_name": "graph_keras_model"})
    writer = tf.summary.create_file_writer(str(logdir), filename_suffix=".keras")
    with writer.as_default():
        tf.summary.write("keras", tf.constant(model.to_json()), step=0, metadata=metadata)
    writer.close()
