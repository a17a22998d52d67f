import type { ComponentChildren } from "preact";
import { Icon } from "../../components/Icon";
import { formatCount, formatLarge, formatShare, formatTime, plural } from "../../format";
import { allFindings, opened, step, view } from "../../state/app";
import { deviceLabel } from "../../state/devices";
import { showOps } from "../../state/opFilter";
import type { Overview, Statistics } from "./types";

interface FigureProps {
  label: string;
  value: ComponentChildren;
  detail: string;
  help: string;
  onClick: () => void;
}

function Figure({ label, value, detail, help, onClick }: FigureProps) {
  return (
    <button type="button" class="card figure" title={help} onClick={onClick}>
      <span class="muted">{label}</span>
      <strong>{value}</strong>
      <small class="muted">{detail}</small>
    </button>
  );
}

function range({ min_us, max_us, stdev_us }: Statistics): string {
  if (stdev_us !== null) return `${formatTime(min_us)} to ${formatTime(max_us)}`;
  return opened.value?.steps[Number(step.value)]?.name ?? "";
}

function opsDetail(overview: Overview): string {
  if (overview.named_count === overview.op_count) return "phases from names alone";
  return overview.op_time
    ? `${formatCount(overview.timed_count)} of them timed`
    : "none of them timed";
}

const goTo = (id: string) => () => {
  view.value = id;
};

export function Figures({ overview }: { overview: Overview }) {
  const { speed, wall_time, op_time, joined_share, parameters } = overview;
  const { steps = [], devices = [], has_graph } = opened.value ?? {};
  // A picked step has only its profiled time.
  const plain = step.value ? null : speed?.unprofiled_step_us;
  const findings = allFindings.value;
  const warnings = findings.filter((finding) => finding.severity === "warning").length;
  return (
    <div class="figures">
      {wall_time && (
        <Figure
          label={steps.length > 1 ? "Step time" : "Wall time"}
          value={formatTime(plain ?? wall_time.mean_us)}
          detail={plain ? `${formatTime(wall_time.mean_us)} with the profiler` : range(wall_time)}
          help="From the start of a step to the start of the next; by a plain clock if a capture has one. A profile in which no steps are found counts as one."
          onClick={goTo("timeline")}
        />
      )}
      {speed?.examples_per_second != null && (
        <Figure
          label="Examples a second"
          value={formatLarge(speed.examples_per_second)}
          detail={`${formatCount(speed.examples_per_step)} a step`}
          help="The examples of a step over its time, by a plain clock if a capture has one."
          onClick={goTo("timeline")}
        />
      )}
      {op_time && (
        <Figure
          label="Op time"
          value={formatTime(op_time.mean_us)}
          detail={
            has_graph && joined_share !== null
              ? `${formatShare(joined_share)} joined to the graph`
              : range(op_time)
          }
          help="The self times of all ops in a step, summed over threads and devices. It can exceed the step time."
          onClick={() => showOps({})}
        />
      )}
      <Figure
        label="Ops"
        value={formatCount(overview.op_count)}
        detail={opsDetail(overview)}
        help="Every op of the step, also inside calls, loops and branches."
        onClick={() => showOps({})}
      />
      {parameters !== null && (
        <Figure
          label="Parameters"
          value={formatLarge(parameters)}
          detail={`${plural(overview.updated_variables, "variable")} updated`}
          help="The elements of the model's variables whose shapes are logged."
          onClick={goTo("layers")}
        />
      )}
      {devices.length > 0 && (
        <Figure
          label="Devices"
          value={devices.length}
          detail={devices.map(deviceLabel).join(", ")}
          help="The devices that the log names."
          onClick={goTo("devices")}
        />
      )}
      <Figure
        label="Findings"
        value={
          <>
            {findings.length} {warnings > 0 && <Icon name="warning" />}
          </>
        }
        detail={warnings > 0 ? plural(warnings, "warning") : "no warnings"}
        help="What you should know about the model or the log."
        onClick={() => document.querySelector(".findings-card")?.scrollIntoView()}
      />
    </div>
  );
}
