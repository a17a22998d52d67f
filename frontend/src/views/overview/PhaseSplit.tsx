import { PhaseStack } from "../../components/Bars";
import { Card } from "../../components/Card";
import { PhaseLabel } from "../../components/Phase";
import { formatCount, formatShare, formatTime } from "../../format";
import { showOps } from "../../state/opFilter";
import type { Overview, Statistics } from "./types";

const OVER_STEPS: [string, keyof Statistics][] = [
  ["Mean", "mean_us"],
  ["Median", "median_us"],
  ["Min", "min_us"],
  ["Max", "max_us"],
  ["Std dev", "stdev_us"],
];

export function PhaseSplit({ overview }: { overview: Overview }) {
  const { op_time, phases } = overview;
  const whole = op_time ? op_time.mean_us : overview.op_count;
  const times: typeof OVER_STEPS = !op_time
    ? []
    : op_time.stdev_us === null
      ? [["Time", "mean_us"]]
      : OVER_STEPS;
  const costs = Object.fromEntries(
    phases.map(({ phase, op_count, time }) => [phase, { op_count, self: time?.mean_us ?? null }]),
  );
  return (
    <Card title={op_time ? "Op time by phase" : "Ops by phase"} class="phase-split">
      <PhaseStack phases={costs} largest={whole} timed={!!op_time} />
      <table class="plain">
        <thead>
          <tr>
            <th scope="col">Phase</th>
            {["Ops", "Share", ...times.map(([label]) => label)].map((label) => (
              <th key={label} scope="col" class="numeric">
                {label}
              </th>
            ))}
          </tr>
        </thead>
        <tbody>
          {phases.map(({ phase, op_count, time }) => {
            const size = op_time ? time?.mean_us : op_count;
            return (
              <tr key={phase}>
                <th scope="row">
                  <button type="button" class="link" onClick={() => showOps({ phase })}>
                    <PhaseLabel phase={phase} />
                  </button>
                </th>
                <td class="numeric">{formatCount(op_count)}</td>
                <td class="numeric strong">
                  {formatShare(size === undefined || !whole ? null : size / whole)}
                </td>
                {times.map(([label, key]) => (
                  <td key={label} class={`numeric ${key === "mean_us" ? "strong" : "muted"}`}>
                    {formatTime(time?.[key])}
                  </td>
                ))}
              </tr>
            );
          })}
        </tbody>
      </table>
    </Card>
  );
}
