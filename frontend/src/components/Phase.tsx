import type { Phase } from "../api/types";
import { capitalize } from "../format";

export const phaseColor = (phase: Phase) => `var(--phase-${phase})`;

/** Each phase has a shape as well as a colour. */
export function PhaseMark({ phase }: { phase: Phase }) {
  return <span class={`phase-mark ${phase}`} style={{ background: phaseColor(phase) }} />;
}

export function PhaseLabel({ phase }: { phase: Phase }) {
  return (
    <span class="phase-label">
      <PhaseMark phase={phase} />
      {capitalize(phase)}
    </span>
  );
}

export function PhaseLegend({ phases }: { phases: readonly Phase[] }) {
  return (
    <span class="legend">
      {phases.map((phase) => (
        <PhaseLabel key={phase} phase={phase} />
      ))}
    </span>
  );
}
