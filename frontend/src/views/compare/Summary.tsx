import type { ComponentChildren } from "preact";
import type { Phase } from "../../api/types";
import { PhaseLabel } from "../../components/Phase";
import { formatBytes, formatCount } from "../../format";
import { PartLabel } from "../timeline/parts";
import { Delta, formatDelta, formatPercent, Time, toneOf } from "./cells";
import { Notes } from "./Notes";
import { SIDES } from "./state";
import type { Overview, TimeChange } from "./types";

const CHANGE = ["A", "B", "Change", "%"];

export function Summary({ overview, isBrief }: { overview: Overview; isBrief: boolean }) {
  const notes = overview.findings.filter((note) => !isBrief || note.severity === "warning");
  return (
    <section class="compare-summary" aria-label="Summary">
      <h2>{overview.summary}</h2>
      {!isBrief && (
        <p class="muted">
          {overview.how}
          {overview.per_example && " Times are per example."}
          {overview.time_level && " ▲ and ▼ mark a change beyond noise."}
        </p>
      )}
      <Notes notes={notes} />
      {!isBrief && (
        <div class="compare-totals">
          {overview.time_level && <WholeStep overview={overview} />}
          {(overview.time_level || overview.phases.length > 0) && <Phases overview={overview} />}
          {overview.memory.length > 0 && <Memory overview={overview} />}
        </div>
      )}
    </section>
  );
}

function WholeStep({ overview }: { overview: Overview }) {
  const { step_time, step_parts, labels } = overview;
  return (
    <Table label="Whole step" title="Whole step" headings={CHANGE}>
      <tbody>
        <Line label="Step time" cells={timeCells(step_time)} />
      </tbody>
      <tbody>
        {step_parts.map(({ part, time }, place) => (
          <Line
            key={part}
            label={<PartLabel part={part} label={labels.step_parts[place] ?? part} />}
            cells={timeCells(time)}
          />
        ))}
      </tbody>
    </Table>
  );
}

function Phases({ overview }: { overview: Overview }) {
  const timed = overview.time_level !== null;
  const rows = overview.phases.filter(({ time }) => !timed || time.a_us || time.b_us);
  const headings = timed ? CHANGE : ["Ops in A", "Ops in B"];
  return (
    <Table label="Phases" title="Phase" headings={headings}>
      {timed && (
        <tbody>
          <Line label="Op time" cells={timeCells(overview.op_time)} />
        </tbody>
      )}
      <tbody>
        {rows.map((row) => (
          <Line
            key={row.a ?? row.b}
            label={<PhaseLabel phase={(row.a ?? row.b) as Phase} />}
            cells={
              timed
                ? timeCells(row.time)
                : SIDES.map((side) => formatCount(row[`${side}_op_count`]))
            }
          />
        ))}
      </tbody>
    </Table>
  );
}

/** Of many devices, those that come first are the fullest. */
const MEMORY_ROWS = 8;

function Memory({ overview }: { overview: Overview }) {
  return (
    <Table label="Memory" title={overview.memory_title} headings={CHANGE}>
      <tbody>
        {overview.memory.slice(0, MEMORY_ROWS).map((row, place) => {
          const changes = [
            formatDelta(row.delta_bytes, formatBytes),
            formatPercent(row.delta_percent),
          ].map((text) => <span class={row.delta_bytes ? undefined : "muted"}>{text}</span>);
          const cells = [formatBytes(row.a_bytes), formatBytes(row.b_bytes), ...changes];
          return <Line key={place} label={overview.labels.memory[place]} cells={cells} />;
        })}
      </tbody>
    </Table>
  );
}

function timeCells(time: TimeChange): ComponentChildren[] {
  return [
    ...SIDES.map((side) => <Time time={time} side={side} />),
    <Delta time={time} />,
    <span class={toneOf(time.verdict)}>{formatPercent(time.delta_percent)}</span>,
  ];
}

interface TableProps {
  label: string;
  title: string;
  headings: string[];
  children: ComponentChildren;
}

function Table({ label, title, headings, children }: TableProps) {
  return (
    <table class="plain" aria-label={label}>
      <thead>
        <tr>
          <th scope="col">{title}</th>
          {headings.map((heading) => (
            <th key={heading} scope="col" class="numeric">
              {heading}
            </th>
          ))}
        </tr>
      </thead>
      {children}
    </table>
  );
}

function Line({ label, cells }: { label: ComponentChildren; cells: ComponentChildren[] }) {
  return (
    <tr>
      <th scope="row">{label}</th>
      {cells.map((cell, place) => (
        <td key={place} class="numeric">
          {cell}
        </td>
      ))}
    </tr>
  );
}
