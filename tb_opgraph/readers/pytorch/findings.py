"""What a user should know about how a PyTorch trace was recorded."""

from collections.abc import Sequence

from tb_opgraph.model.finding import Finding
from tb_opgraph.model.wording import counted, listed, rough_time

NO_STEPS = Finding(
    "no_steps",
    "The trace has no step markers and no work that repeats, so all of it counts as one step.",
    "Give the profiler a schedule, and mark the end of each step:\n    profile.step()",
    "info",
)
NO_KERNEL_TIMES = Finding(
    "no_kernel_times",
    "The trace lists a GPU, and no work on it. If ops ran there, their times are only what the "
    "host took to launch them.",
    "Record the GPU too, and look for CUPTI errors in the training's output:\n"
    "    torch.profiler.profile(activities=[ProfilerActivity.CPU, ProfilerActivity.CUDA])",
)


def kernels_without_launch(microseconds: float) -> Finding:
    return Finding(
        "kernels_without_launch",
        f"The trace begins with {rough_time(microseconds)} of kernels that earlier steps launched. "
        "They are in no figure.",
        "Nothing needs fixing: the host runs ahead of its device, as it should.",
        "info",
    )


def unread_device(categories: Sequence[str]) -> Finding:
    return Finding(
        "unread_device",
        "The trace holds an accelerator's events of a kind that is not read: "
        f"{listed(categories)}. "
        "The ops' times are only what the host took to launch them.",
        "Open the trace in Perfetto to see that work.",
    )


def damaged_events(path: str, count: int) -> Finding:
    return Finding(
        "damaged_events",
        f"{path}: {counted(count, 'event')} of the trace cannot be read.",
        "All others are shown. PyTorch writes a name that holds a quote or a line break as it is, "
        "which is no JSON: look at the names that you give to record_function.",
        "info",
    )
