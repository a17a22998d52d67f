import "./chart.css";
import { useState } from "preact/hooks";
import { PHASES, type Phase } from "../api/types";
import { formatTime } from "../format";
import { opened, step } from "../state/app";
import { PhaseLabel, phaseColor } from "./Phase";

const BAR = 0.6;
const MAX_NAMED_STEPS = 5;

interface Props {
  label: string;
  /** For each phase, its time in every profiled step. */
  series: Partial<Record<Phase, number[]>>;
  withWallTime?: boolean;
}

/** The next round number whose half is round too. */
export function roundUp(value: number): number {
  if (value <= 0) return 1;
  const unit = 10 ** Math.floor(Math.log10(value));
  return unit * ([1, 1.2, 1.6, 2, 3, 4, 5, 6, 8].find((size) => size * unit >= value) ?? 10);
}

/** A stacked bar for each step; a click picks that step. One path a phase, so any count draws. */
export function StepChart({ label, series, withWallTime }: Props) {
  const [hovered, setHovered] = useState<number | null>(null);
  const steps = opened.value?.steps ?? [];
  const namesAll = steps.length <= MAX_NAMED_STEPS;
  const picked = step.value ? Number(step.value) : null;
  const walls = steps.map((each) => (withWallTime ? each.wall_us : null));
  const phases = PHASES.filter((phase) => series[phase]);
  const below = (place: number, index: number) =>
    phases.slice(0, place).reduce((sum, phase) => sum + (series[phase]?.[index] ?? 0), 0);
  const top = roundUp(
    steps.reduce(
      (most, _, index) => Math.max(most, below(phases.length, index), walls[index] ?? 0),
      0,
    ),
  );
  const y = (us: number) => 100 * (1 - us / top);
  const left = (index: number) => index + (1 - BAR) / 2;
  const bars = (place: number) =>
    steps
      .map((_, i) => `M${left(i)} ${y(below(place, i))}h${BAR}V${y(below(place + 1, i))}h${-BAR}z`)
      .join("");
  const wallMarks = walls
    .map((us, i) => (us === null ? "" : `M${left(i) - 0.05} ${y(us)}h${BAR + 0.1}`))
    .join("");

  function stepAt(event: MouseEvent): number {
    const box = (event.currentTarget as Element).getBoundingClientRect();
    const index = Math.floor(((event.clientX - box.left) / box.width) * steps.length);
    return Math.max(0, Math.min(steps.length - 1, index));
  }

  return (
    <div class="step-chart" style={{ maxWidth: `${120 + 160 * steps.length}px` }}>
      <div class="scale">
        {[top, top / 2, 0].map((us) => (
          <span key={us}>{us ? formatTime(us).replace(/\.0+ |(\.\d)0 /, "$1 ") : "0"}</span>
        ))}
      </div>
      <div class="plot">
        {/* biome-ignore lint/a11y/useKeyWithClickEvents: the Step picker does this by keyboard. */}
        <svg
          role="img"
          aria-label={label}
          viewBox={`0 0 ${steps.length} 100`}
          preserveAspectRatio="none"
          onPointerMove={(event) => setHovered(stepAt(event))}
          onPointerLeave={() => setHovered(null)}
          onClick={(event) => {
            step.value = stepAt(event) === picked ? "" : String(stepAt(event));
          }}
        >
          {hovered !== null && <rect x={hovered} width={1} height={100} fill="var(--hover)" />}
          {picked !== null && <rect class="picked" x={picked} width={1} height={100} />}
          <path class="rule" d={[0, 50, 100].map((at) => `M0 ${at}H${steps.length}`).join("")} />
          {phases.map((phase, place) => (
            <path key={phase} d={bars(place)} fill={phaseColor(phase)} />
          ))}
          <path class="wall" d={wallMarks} />
        </svg>
        {hovered !== null && (
          <dl class={`readout ${hovered < steps.length / 2 ? "right" : "left"}`}>
            <dt>Step</dt>
            <dd>{steps[hovered]?.name}</dd>
            {withWallTime && [
              <dt key="t">Wall-clock time</dt>,
              <dd key="d">{formatTime(walls[hovered])}</dd>,
            ]}
            {phases.flatMap((phase) => [
              <dt key={`${phase} label`}>
                <PhaseLabel phase={phase} />
              </dt>,
              <dd key={phase}>{formatTime(series[phase]?.[hovered])}</dd>,
            ])}
          </dl>
        )}
      </div>
      <div class={`steps ${namesAll ? "each" : ""}`}>
        {(namesAll ? steps : [steps[0], steps.at(-1)]).map((each, index) => (
          <span key={index} class="clipped">
            {each?.name}
          </span>
        ))}
      </div>
    </div>
  );
}
