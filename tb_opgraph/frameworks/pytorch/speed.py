"""PyTorch's fixes for a slow step."""

from tb_opgraph.analysis.diagnosis.advice import Advice
from tb_opgraph.model import how_to_log

_RECOMPILED = """Call torch.compile once, outside the loop, pass numbers that change as tensors, \
and allow for shapes that vary. TORCH_LOGS=recompiles prints what changed.
    model = torch.compile(model, dynamic=True)"""

_FIXES = {
    "no_graph": how_to_log.RECORD,
    "no_timing": how_to_log.RECORD,
    "no_backward_pass": how_to_log.RECORD,
    "no_gradient": """If it should train, give it to the optimizer, and look for detach(), .data \
or torch.no_grad() on the way to the loss. If it should not, freeze it:
    parameter.requires_grad_(False)""",
    "input_bound": """Load batches in other processes, ahead of the step:
    DataLoader(dataset, batch_size, num_workers=8, persistent_workers=True, pin_memory=True)
If it has workers already, raise num_workers, or decode and resize the data once, beforehand.""",
    "host_bound": """Do that work every few hundred steps, or in another thread. On a GPU, \
loss.item() and print(loss) also make the next step wait:
    if step % 200 == 0:
        log(loss.item())""",
    "retraced": _RECOMPILED,
    "recompiled": _RECOMPILED,
    "python_op": """Write that function with PyTorch's ops. If it only prepares data, move it to \
the loader's workers:
    DataLoader(dataset, collate_fn=prepare, num_workers=8)""",
    "float64": """NumPy makes float64 by default. Cast the data and the model:
    x = torch.from_numpy(array).float()
    model.float()""",
    "eager_overhead": """Compile the model, or use a larger batch:
    model = torch.compile(model, mode="reduce-overhead")""",
    "small_ops": """Let the compiler fuse them, or give each more to do with a larger batch:
    model = torch.compile(model, mode="reduce-overhead")""",
    "dense_embedding_update": """Ask for a sparse gradient, and use an optimizer that takes one:
    table = nn.Embedding(rows, width, sparse=True)
    table_optimizer = torch.optim.SparseAdam(table.parameters())""",
    "transfer_bound": """Copy from pinned memory without waiting, and send few bytes:
    loader = DataLoader(dataset, pin_memory=True)
    x = x.to("cuda", non_blocking=True)""",
    "host_sync": """Keep values on the device, and read them every few hundred steps. Copy from \
pinned memory without waiting, and choose with torch.where instead of an if:
    running_loss += loss.detach()
    x = x.to("cuda", non_blocking=True)""",
    "runtime_stall": """Let PyTorch reuse its memory: unset PYTORCH_NO_CUDA_MEMORY_CACHING, and do \
not call torch.cuda.empty_cache() in the loop. Where shapes vary or memory is nearly full, start \
with:
    PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True""",
    "communication_bound.all_to_all": """Send fewer bytes, in bfloat16 for instance, or keep the \
ranks that exchange them on one host. Start the exchange early, with async_op=True, and compute \
meanwhile.""",
    "communication_bound": """Exchange less often, by accumulating gradients, or half the bytes:
    with model.no_sync():
        loss.backward()
    model.register_comm_hook(None, default_hooks.bf16_compress_hook)""",
}

_CALLED_AS = {"aten::item": ".item()", "aten::is_nonzero": "A tensor in a condition"}
# The autograd engine and the optimizer's Python stay after torch.compile.
ADVICE = Advice(_FIXES, event_cost_us=4.0, compiling_removes=0.5, called_as=_CALLED_AS)
