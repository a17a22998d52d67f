/** The geometry of the memory chart, in a box of 100 by 100. */
import type { Phase } from "../../api/types";
import type { Curve, Holder } from "./types";

/** Executors interleave the phases, so a place takes the one with most of this much around it. */
const PHASE_REACH = 1.5;

/** The next round number of bytes whose quarters are round too. */
export function roundUpBytes(bytes: number): number {
  const unit = 2 ** Math.floor(Math.log2(Math.max(bytes, 4)));
  return unit * ([1, 1.25, 1.5].find((size) => size * unit >= bytes) ?? 2);
}

export function places({ at }: Curve): number[] {
  const end = at.at(-1) || 1;
  return at.map((each) => (100 * each) / end);
}

/** For each holder, the height of it and of all before it. */
export function stacked(curve: Curve, holders: Holder[]): number[][] {
  let below = curve.at.map(() => 0);
  return holders.map((holder) => {
    below = below.map((size, point) => size + (curve.size_bytes[holder]?.[point] ?? 0));
    return below;
  });
}

/** The area under a line that holds each value until the next. */
export function areaPath(xs: number[], heights: number[], top: number): string {
  const corners = xs.map((x, point) => `H${x}V${100 * (1 - (heights[point] ?? 0) / top)}`);
  return `M0 100${corners.join("")}H100V100z`;
}

/** The highest point within `reach` of x, since a spike is narrower than a pointer is exact. */
export function pointNear(xs: number[], totals: number[], x: number, reach: number): number {
  let best = Math.max(
    0,
    xs.findLastIndex((each) => each <= x),
  );
  xs.forEach((each, point) => {
    if (Math.abs(each - x) <= reach && (totals[point] ?? 0) > (totals[best] ?? 0)) best = point;
  });
  return best;
}

export interface Stretch {
  phase: Phase;
  from: number;
  to: number;
}

export function phaseStretches(xs: number[], phases: (Phase | null)[]): Stretch[] {
  const stretches: Stretch[] = [];
  for (let from = 0; from < 100; from++) {
    const [low, high] = [from + 0.5 - PHASE_REACH, from + 0.5 + PHASE_REACH];
    const widths = new Map<Phase | null, number>();
    xs.forEach((x, point) => {
      const width = Math.min(xs[point + 1] ?? 100, high) - Math.max(x, low);
      const phase = phases[point] ?? null;
      if (width > 0) widths.set(phase, (widths.get(phase) ?? 0) + width);
    });
    const [phase] = [...widths].sort(([, a], [, b]) => b - a)[0] ?? [null];
    const last = stretches.at(-1);
    if (last?.phase === phase && last.to === from) last.to = from + 1;
    else if (phase) stretches.push({ phase, from, to: from + 1 });
  }
  return stretches;
}
