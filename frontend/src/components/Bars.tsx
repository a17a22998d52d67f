import { type Breakdown, PHASES, type Phase } from "../api/types";
import { capitalize, formatTime, plural } from "../format";
import { phaseColor } from "./Phase";

const percent = (part: number, whole: number) => `${whole > 0 ? (100 * part) / whole : 0}%`;

interface TimeBarProps {
  us: number | null | undefined;
  largest: number;
  phase?: Phase;
}

/** A time with a bar beside it. */
export function TimeBar({ us, largest, phase = "other" }: TimeBarProps) {
  return (
    <span class="time-bar">
      <span class="track">
        <span style={{ width: percent(us ?? 0, largest), background: phaseColor(phase) }} />
      </span>
      <span class="value">{formatTime(us)}</span>
    </span>
  );
}

/** Time where a snapshot has it, and else the number of ops. */
export function sizeOf(cost: { self: number | null; op_count: number }, timed: boolean): number {
  return timed ? (cost.self ?? 0) : cost.op_count;
}

interface StackProps {
  phases: Breakdown["phases"];
  largest: number;
  timed: boolean;
}

/** Always in the order of the step, so that position tells the phases apart too. */
export function PhaseStack({ phases, largest, timed }: StackProps) {
  const parts = PHASES.flatMap((phase) => {
    const cost = phases[phase];
    if (!cost || sizeOf(cost, timed) === 0) return [];
    const amount = timed ? formatTime(cost.self) : plural(cost.op_count, "op");
    return [{ phase, size: sizeOf(cost, timed), text: `${capitalize(phase)} ${amount}` }];
  });
  const label = parts.map((part) => part.text).join(", ") || "No time";
  return (
    <span class="phase-stack" role="img" aria-label={label} title={label}>
      {parts.map(({ phase, size }) => (
        <span
          key={phase}
          style={{ width: percent(size, largest), background: phaseColor(phase) }}
        />
      ))}
    </span>
  );
}
