/** The parts of a step, as the Timeline's waits and the Overview's bar show them. */
import "./parts.css";

export const STEP_PARTS = [
  "compute",
  "communication",
  "transfer",
  "input_wait",
  "tracing",
  "framework",
  "host",
] as const;
export type StepPart = (typeof STEP_PARTS)[number];

export const partColor = (part: StepPart | "unprofiled") => `var(--part-${part})`;

export function PartLabel({ part, label }: { part: StepPart | "unprofiled"; label: string }) {
  return (
    <span class="phase-label">
      <span class="part-mark" style={{ background: partColor(part) }} />
      {label}
    </span>
  );
}
