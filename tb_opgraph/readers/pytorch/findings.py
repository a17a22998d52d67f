"""What a user should know about how a PyTorch trace was recorded."""

from collections.abc import Sequence

from tb_opgraph.model.finding import Finding
from tb_opgraph.model.wording import counted, listed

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


def kernels_without_launch(share: float) -> Finding:
    return Finding(
        "kernels_without_launch",
        f"{share:.0%} of the GPU's time is in kernels whose launch is not in the trace, mostly "
        "because the GPU was still at work on earlier steps. They are rows of their own in the "
        "phase Other, and make the figures per step too high.",
        "Let the GPU catch up just before the first recorded step:\n    torch.cuda.synchronize()",
    )


def empty_steps(names: Sequence[str]) -> Finding:
    return Finding(
        "empty_steps",
        f"No op ran in {listed(names)}, which makes the means over all steps too low.",
        "Pick a single step. The profiler begins a new one at each profile.step(), so let the "
        "loop run until its schedule has ended.",
    )


def damaged_events(path: str, count: int) -> Finding:
    return Finding(
        "damaged_events",
        f"{path}: {counted(count, 'event')} of the trace cannot be read.",
        "All others are shown. PyTorch writes a name that holds a quote or a line break as it is, "
        "which is no JSON: look at the names that you give to record_function.",
        "info",
    )
