import type { Phase } from "../../api/types";
import { Findings } from "../../components/Findings";
import { PhaseLabel, phaseColor } from "../../components/Phase";
import { formatCount, plural } from "../../format";
import { formatDelta, formatPercent, Time, toneOf, VerdictLabel } from "./cells";
import { SIDES } from "./state";
import type { Level, Overview, Row, TimeChange } from "./types";

const LEVELS: Record<Level, string> = {
  ops: "op",
  timed_ops: "timed op",
  layers: "layer",
  op_types: "op type",
};

export function Summary({ overview, isBrief }: { overview: Overview; isBrief: boolean }) {
  const { level, time_level, findings } = overview;
  const times = time_level && time_level !== level ? `, times by ${LEVELS[time_level]}` : "";
  return (
    <section class="compare-summary" aria-label="Summary">
      <div class="compare-words">
        <h2>{overview.summary}</h2>
        {!isBrief && (
          <p class="muted">
            Compared by {LEVELS[level]}
            {times}.{time_level && " Times are means per step."}
          </p>
        )}
        {!isBrief && findings[0] && (
          <details>
            <summary>
              <span class="when-closed">
                {findings[0].message}
                {findings.length > 1 && ` (${plural(findings.length - 1, "more note")})`}
              </span>
              <span class="when-open">{plural(findings.length, "note")}</span>
            </summary>
            <Findings findings={findings.map((finding) => ({ ...finding, op_count: 0 }))} />
          </details>
        )}
      </div>
      {!isBrief && <Phases overview={overview} />}
    </section>
  );
}

function Phases({ overview }: { overview: Overview }) {
  const timed = overview.time_level !== null;
  const size = (row: Row, side: "a" | "b") =>
    (timed ? row.time[`${side}_us`] : row[`${side}_op_count`]) ?? 0;
  const rows = overview.phases.filter((row) => size(row, "a") || size(row, "b"));
  const largest = Math.max(...rows.flatMap((row) => SIDES.map((side) => size(row, side))));
  const totals = { "Op time": overview.op_time, "Wall time": overview.wall_time };
  const headings = timed ? ["A", "B", "Change", "%", "Verdict"] : ["Ops in A", "Ops in B"];
  return (
    <table class="plain compare-phases" aria-label="Phases">
      <thead>
        <tr>
          <th scope="col">Phase</th>
          <th scope="col" class="bars">
            {rows.length > 0 && "A above B"}
          </th>
          {headings.map((heading) => (
            <th key={heading} scope="col" class="numeric">
              {heading}
            </th>
          ))}
        </tr>
      </thead>
      <tbody>
        {rows.map((row) => {
          const phase = (row.a ?? row.b) as Phase;
          return (
            <tr key={phase}>
              <th scope="row">
                <PhaseLabel phase={phase} />
              </th>
              <td class="bars">
                {SIDES.map((side) => (
                  <span
                    key={side}
                    class={side}
                    style={{
                      width: `${(100 * size(row, side)) / largest}%`,
                      background: phaseColor(phase),
                    }}
                  />
                ))}
              </td>
              {timed ? (
                <TimeCells time={row.time} />
              ) : (
                SIDES.map((side) => (
                  <td key={side} class="numeric">
                    {formatCount(size(row, side))}
                  </td>
                ))
              )}
            </tr>
          );
        })}
      </tbody>
      <tfoot>
        {Object.entries(totals)
          .filter(([, time]) => timed && time.delta_us !== null)
          .map(([label, time]) => (
            <tr key={label}>
              <th scope="row" colSpan={2}>
                {label}
              </th>
              <TimeCells time={time} />
            </tr>
          ))}
      </tfoot>
    </table>
  );
}

function TimeCells({ time }: { time: TimeChange }) {
  const toned = `numeric ${toneOf(time.verdict)}`;
  return (
    <>
      {SIDES.map((side) => (
        <td key={side} class="numeric">
          <Time time={time} side={side} />
        </td>
      ))}
      <td class={toned}>{formatDelta(time.delta_us)}</td>
      <td class={toned}>{formatPercent(time.delta_percent)}</td>
      <td class="numeric">
        <VerdictLabel verdict={time.verdict} />
      </td>
    </>
  );
}
