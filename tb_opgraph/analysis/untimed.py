"""The finding of a capture whose step ran on an accelerator that the profiler did not record."""

from tb_opgraph.model.finding import Finding


def untimed_accelerator(kind: str) -> Finding:
    message = (
        f"The step ran on an accelerator ({kind}) of which the profiler recorded no kernels, so "
        "its ops have no times. The host's times would only be those of launching them."
    )
    fix = (
        "If it is an NVIDIA GPU, run without Nsight or another tool that holds CUPTI. For another "
        "accelerator, use its maker's profiler."
    )
    return Finding("untimed_accelerator", message, fix)
