"""What a profile of any format can lack."""

from collections.abc import Sequence

from tb_opgraph.model.finding import Finding
from tb_opgraph.model.kinds import Framework
from tb_opgraph.model.wording import listed

_MARKED_STEP = {
    "tensorflow": """with tf.profiler.experimental.Trace("train", step_num=step, _r=1):
        train_step(batch)""",
    "jax": """with jax.profiler.StepTraceAnnotation("train", step_num=step):
        train_step(batch)""",
    "pytorch": "profile.step()  # after each step, with a schedule given to the profiler",
}
_NEEDS_CUPTI = (
    "On an NVIDIA GPU the profiler needs CUPTI: look for CUPTI errors in the training's output, "
    "put libcupti on LD_LIBRARY_PATH, and allow access to the GPU's performance counters."
)
_RECORD_THE_GPU = """ And record the GPU too:
    torch.profiler.profile(activities=[ProfilerActivity.CPU, ProfilerActivity.CUDA])"""


def no_steps(framework: Framework) -> Finding:
    message = "The profile has no step markers and no work that repeats, so all of it is one step."
    return Finding("no_steps", message, f"Mark each step:\n    {_MARKED_STEP[framework]}", "info")


def no_kernel_times(framework: Framework) -> Finding:
    return Finding(
        "no_kernel_times",
        "The profile lists an accelerator, and no work on it. If ops ran there, their times are "
        "only what the host took to launch them.",
        _NEEDS_CUPTI + (_RECORD_THE_GPU if framework == "pytorch" else ""),
    )


def unread_device(names: Sequence[str]) -> Finding:
    return Finding(
        "unread_device",
        f"The profile holds an accelerator's work of a kind that is not read: {listed(names)}. The "
        "times of ops that ran there are only what the host took to launch them.",
        "Open the profile in Perfetto or XProf to see that work.",
    )
