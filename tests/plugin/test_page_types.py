"""The routes' real answers fit the types that the page expects of them."""

import json
import subprocess
from pathlib import Path

from tb_opgraph.logdir import Logdir
from tb_opgraph.plugin.routes import JSON_ROUTES
from tests.support.gpu_logs import GPU_LOGS
from tests.support.routes import Routes

FRONTEND = Path(__file__).parents[2] / "frontend"
OP = {"op": "net/head/MatMul"}
# A route, the module of frontend/src and the type in it, and what to ask for.
ANSWERS = [
    ("runs", "api/types.Runs", {}),
    ("snapshots", "api/types.Listing", {}),
    ("outline", "api/types.OpenedSnapshot", {}),
    ("overview", "views/overview/types.Overview", {}),
    ("op_choices", "views/ops/types.Choices", {}),
    ("ops", "views/ops/types.Page", {"group": "type", "open": "MatMul", "locate": OP["op"]}),
    ("op", "panel/types.OpDetails", OP),
    ("op", "panel/types.OpDetails", {"op": "fetch/DataLoader"}),
    ("layers", "views/layers/types.Layers", {}),
    ("layer", "views/layers/types.Contents", {"layer": ""}),
    ("layer", "views/layers/types.Contents", {"layer": "net/head"}),
    ("devices", "views/devices/types.Devices", {}),
    ("kernels", "views/kernels/types.Kernels", {}),
    (
        "kernel",
        "views/kernels/types.KernelDetails",
        {"kernel": "fmha_cutlassF_f32_aligned_64x64_rf_sm80"},
    ),
    ("roofline", "views/kernels/types.Roofline", {}),
    ("ranks", "views/ranks/types.Ranks | null", {}),
    ("what_if", "components/WhatIf.Prediction", {"name": "compute", "factor": 0.5}),
    ("what_if_choices", "views/overview/types.WhatIfChoices", {"kind": "layers"}),
    ("graph_critical", "views/graph/types.BoxCriticalPath", {}),
    ("graph", "views/graph/types.GraphData", {}),
    ("graph_locate", "views/graph/types.Found", OP),
    ("graph_search", "views/graph/types.Hits", {"q": "a"}),
    ("graph_trace", "views/graph/types.Trace", OP),
    ("graph_memory", "views/graph/types.BoxMemory", {}),
    ("memory", "views/memory/types.Memory", {}),
    ("timeline", "views/timeline/events.StepEvents", {"critical": 1}),
    ("compare_runs", "views/compare/types.Runs", {}),
    ("compare_overview", "views/compare/types.Overview", {}),
    ("compare_rows", "views/compare/types.Page", {}),
    ("compare_marks", "views/compare/types.Marks", {}),
    ("compare_many", "views/compare/types.Many", {"more": "graph_only"}),
]
# The page gives these a type where it asks for them: a name, a text, or a list of names.
PLAIN = {
    "refresh", "default_run", "graph_dot", "timeline_search", "compare_partner",
    "compare_download",
}  # fmt: skip


def test_every_route_is_checked():
    assert {route for route, _, _ in ANSWERS} | PLAIN == set(JSON_ROUTES)


def test_answers_fit_their_types(routes, gpu_routes, tmp_path):
    # Unlike an assignment, this lets an answer have more fields than the page reads.
    lines = ["const fits = <Type>() => <Answer extends Type>(answer: Answer) => answer;"]
    for route, type_name, asked in ANSWERS:
        module, _, name = type_name.partition(".")
        answers = [
            routes.get(route, run=run, a_run="model", b_run=run, **asked)
            for run in ("model", "two_devices", "graph_only", "profile_only")
        ]
        if module.startswith("views/kernels"):
            answers.append(Routes(Logdir.at(str(GPU_LOGS))).get(route, run="float32", **asked))
        answers.append(gpu_routes.get(route, run="job", a_run="job", b_run="one_gpu", **asked))
        given = [answer.json for answer in answers if answer.status_code not in (404, 422)]
        assert given, route
        wanted = f"import({json.dumps(str(FRONTEND / 'src' / module))}).{name}"
        lines += [f"fits<{wanted}>()({json.dumps(answer)});" for answer in given]
    (tmp_path / "answers.ts").write_text("\n".join([*lines, "export {};"]))
    sources = ["answers.ts", str(FRONTEND / "src" / "css.d.ts")]
    settings = {"extends": str(FRONTEND / "tsconfig.json"), "include": sources}
    (tmp_path / "tsconfig.json").write_text(json.dumps(settings))
    command = [FRONTEND / "node_modules" / ".bin" / "tsc", "--project", tmp_path]
    done = subprocess.run(command, capture_output=True, text=True)
    assert (done.stdout, done.returncode) == ("", 0)
