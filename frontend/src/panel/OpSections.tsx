import type { ComponentChildren } from "preact";
import { formatValue } from "../api/measures";
import type { Output } from "../api/types";
import { link } from "../components/link";
import { AmongNames, DeviceName, OpLink, Path } from "../components/Names";
import { PhaseLabel } from "../components/Phase";
import { StepChart } from "../components/StepChart";
import { TwiceAsFast } from "../components/WhatIf";
import { capitalize, formatCount, formatShape, formatShare, formatTime, plural } from "../format";
import { opened, showKernel, showLayer, step, view } from "../state/app";
import { showOps } from "../state/opFilter";
import { OnRanks } from "./OnRanks";
import { type Fact, Facts, Section, type SectionProps } from "./Section";
import type { Input, Listed, OpDetails, Relation } from "./types";

const ORIGINS = {
  graph: null,
  runtime: "Added by the framework at run time",
  profile: "Only in the profile; no logged graph holds it",
};

/** The measures that have a place of their own here. Any other is listed as it is declared. */
const PLACED = new Set(
  `name type phase layer device requested_device fate origin variable source self share total calls
  per_call median min max spread launch fused_with forward_op parent outputs critical rank_spread`.split(
    /\s+/,
  ),
);

const known = <T,>(value: T | null, format: (value: T) => ComponentChildren) =>
  value === null ? null : format(value);

const describeOutput = ({ dtype, shape }: Output) =>
  [dtype, shape ? formatShape(shape) : "shape not logged"].filter(Boolean).join(", ");

export function OpSections({ op }: { op: OpDetails }) {
  const related = (title: string, relation: Relation, folded = false) => (
    <OpList title={title} list={op.related[relation]} folded={folded}>
      {(each) => <OpLink op={each} />}
    </OpList>
  );
  const attrs = Object.entries(op.attrs);
  const listed = [
    ...Object.values(op.related).flatMap(({ ops }) => ops),
    ...op.inputs.ops.flatMap(({ op }) => op ?? []),
  ];
  return (
    <AmongNames names={listed.map(({ name }) => name)}>
      <Facts facts={identity(op)} />
      {op.nested_count > 0 && (
        <p class="muted nested-note">
          Its figures include the {plural(op.nested_count, "op")} nested in it.
        </p>
      )}
      {related("Forward op", "forward_op")}
      {related("Backward ops", "backward_ops")}
      {related("Fused into", "fused_into")}
      {op.self !== null && <Timing op={op} />}
      {op.on_ranks && <OnRanks {...op.on_ranks} phase={op.phase} />}
      {op.self !== null && <WhatIf op={op} />}
      {related("Fusion members", "members")}
      {op.kernels.length > 0 && <Kernels kernels={op.kernels} />}
      <OpList title="Inputs" list={op.inputs}>
        {(input) => <InputLink input={input} />}
      </OpList>
      {!!op.outputs?.length && (
        <Section title="Outputs" count={op.outputs.length}>
          <Facts facts={op.outputs.map((output, index) => [`:${index}`, describeOutput(output)])} />
        </Section>
      )}
      {related("Consumers", "consumers")}
      {related("Parent op", "parent")}
      {related("Nested ops", "children", true)}
      {related("Runs after", "control_inputs", true)}
      {related("Runs before", "control_consumers", true)}
      {attrs.length > 0 && (
        <Section title="Attributes" count={attrs.length}>
          <Facts facts={attrs.map(([name, text]) => [name, <code key={name}>{text}</code>])} />
        </Section>
      )}
    </AmongNames>
  );
}

function identity(op: OpDetails): Fact[] {
  const phase = (
    <>
      <PhaseLabel phase={op.phase} />
      {op.evidence === "name" && <span class="muted"> (from its name alone)</span>}
    </>
  );
  const inGraph = op.origin === "graph" && view.value !== "graph";
  return [
    ["Type", link(op.type, () => showOps({ type: op.type }))],
    ["Phase", phase],
    ["Layer", known(op.layer, (layer) => link(layer, () => showLayer(layer)))],
    ["Device", op.device ? <DeviceName key="device" name={op.device} /> : "Not logged"],
    ["Requested", op.requested_device],
    ["At run time", known(op.fate, capitalize)],
    ["Origin", ORIGINS[op.origin]],
    ["Variable", op.variable],
    ...op.measures
      .filter(({ key }) => !PLACED.has(key) && (key !== "flops" || op.flops !== op.step_flops))
      .map(({ key, label, unit }): Fact => [label, known(op[key], (v) => formatValue(unit, v))]),
    ["Source", known(op.source, (line) => <SourceLine line={line} inside={op.source_function} />)],
    [
      "Show in",
      inGraph &&
        link("Graph", () => {
          view.value = "graph";
        }),
    ],
  ];
}

/** The file with its folder; the whole path is the tooltip. */
function SourceLine({ line, inside }: { line: string; inside: string | null }) {
  const short = line.split(/[/\\]/).slice(-2).join("/");
  return <code title={line}>{inside ? `${short} in ${inside}` : short}</code>;
}

const timeAndShare = (us: number | null, share: number | null) =>
  `${formatTime(us)}, ${formatShare(share)} of op time`;

function Timing({ op }: { op: OpDetails }) {
  const [hasSteps, nests] = [op.spread !== null, op.nested_count > 0];
  const facts: Fact[] = [
    [nests ? "Time" : "Self time", timeAndShare(op.self, op.share)],
    ["Self time", nests && op.without_nested !== op.self && known(op.without_nested, formatTime)],
    ["With backward", known(op.with_backward, ({ us, share }) => timeAndShare(us, share))],
    ["Total time", op.total !== op.self && formatTime(op.total)],
    ["Critical path", known(op.critical, (us) => (us ? formatTime(us) : "Not on it"))],
    ["Launch time", known(op.launch, formatTime)],
    [
      "Calls",
      op.calls !== null &&
        formatCount(op.calls) +
          (op.calls && op.calls !== 1 ? `, ${formatTime(op.per_call)} each` : ""),
    ],
    ["Median", hasSteps && formatTime(op.median)],
    ["Range", hasSteps && `${formatTime(op.min)} to ${formatTime(op.max)}`],
    ["Std dev", known(op.spread, formatTime)],
  ];
  return (
    <Section title={step.value ? "Time in this step" : "Time per step"}>
      <Facts facts={facts} />
      {op.step_self && op.step_self.length > 1 && (
        <StepChart
          label={`${nests ? "Time" : "Self time"} in each step`}
          series={{ [op.phase]: op.step_self }}
        />
      )}
    </Section>
  );
}

function WhatIf({ op: { type, layer } }: { op: OpDetails }) {
  const whyNot = opened.value?.why_no_replay;
  const ask = (kind: "types" | "layers", name: string | null) =>
    !!name && <TwiceAsFast subject={{ kind, name }} question="Predict the step time" />;
  const facts: Fact[] = [
    ["Its op type", ask("types", type)],
    ["Its layer", ask("layers", layer)],
  ];
  return (
    <Section title="If this were twice as fast">
      {whyNot ? <p class="muted">{whyNot}</p> : <Facts facts={facts} />}
    </Section>
  );
}

function Kernels({ kernels }: Pick<OpDetails, "kernels">) {
  return (
    <Section title="Kernels" count={kernels.length}>
      <ul class="kernels">
        {kernels.map((kernel) => (
          <li key={kernel.name}>
            <code title={kernel.name}>
              {kernel.short_name
                ? link(kernel.short_name, () => showKernel(kernel.short_name ?? ""))
                : kernel.name}
            </code>
            <span class="amount">
              {kernel.calls !== 1 && <span class="muted">{formatCount(kernel.calls)} calls, </span>}
              {formatTime(kernel.time)}
            </span>
          </li>
        ))}
      </ul>
    </Section>
  );
}

function InputLink({ input: { op, tensor, output } }: { input: Input }) {
  if (!op) {
    return (
      <span class="row-button">
        <Path name={tensor} />
        <span class="amount muted">not in the graph</span>
      </span>
    );
  }
  const suffix = tensor.slice(op.name.length).replace(/^:0$/, "");
  return <OpLink op={op} suffix={suffix} detail={output?.shape ? describeOutput(output) : ""} />;
}

interface OpListProps<T> extends Pick<SectionProps, "title" | "folded"> {
  list: Listed<T>;
  children: (entry: T) => ComponentChildren;
}

function OpList<T>({ list, children, ...section }: OpListProps<T>) {
  if (list.count === 0) return null;
  const left = list.count - list.ops.length;
  return (
    <Section {...section} count={list.count}>
      <ul>
        {list.ops.map((entry, index) => (
          <li key={index}>{children(entry)}</li>
        ))}
      </ul>
      {left > 0 && <p class="muted">and {formatCount(left)} more, which the export lists</p>}
    </Section>
  );
}
