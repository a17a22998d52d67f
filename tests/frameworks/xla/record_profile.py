"""Records the profile beside this file: `python -m tests.frameworks.xla.record_profile`, with JAX.

It keeps only the step's program, and neither this machine's name nor its paths.
"""

import gzip
import json
import pathlib
import tempfile

import jax

from tb_opgraph.capture.xplane.xspace import parse_space
from tests.support.jax_steps import Trainer, profile, recurrent

FOLDER = pathlib.Path(__file__).parent


def main():
    jax.config.update(
        "jax_hlo_source_file_canonicalization_regex", r".*(?=/(site-packages|tests)/)"
    )
    jax.config.update("jax_traceback_in_locations_limit", 8)
    trainer = Trainer(recurrent)
    with tempfile.TemporaryDirectory() as logdir:
        profile(trainer.step, logdir)
        space = parse_space(next(pathlib.Path(logdir).rglob("*.xplane.pb")).read_bytes())
    planes = [plane for plane in space.planes if plane.name.startswith(b"/host:")]
    for plane in (plane for plane in planes if plane.name == b"/host:metadata"):
        for entry in [e for e in plane.event_metadata if b"train_step" not in e.value.name]:
            plane.event_metadata.remove(entry)
    data = type(space)(planes=planes).SerializeToString()
    (FOLDER / "recurrent.xplane.pb.gz").write_bytes(gzip.compress(data, mtime=0))
    plan = trainer.function.lower(*trainer.arguments).compile().memory_analysis()
    sizes = plan.argument_size_in_bytes, plan.output_size_in_bytes, plan.temp_size_in_bytes
    (FOLDER / "recurrent.json").write_text(json.dumps({"planned_bytes": sum(sizes)}) + "\n")


if __name__ == "__main__":
    main()
