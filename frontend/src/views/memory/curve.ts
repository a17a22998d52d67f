/** The geometry of the memory chart, in a box of 100 by 100. */
import type { Phase } from "../../api/types";
import type { Curve, Holder } from "./types";

/** A phase with less of the width is left to its neighbour: executors interleave them. */
const NARROWEST_PHASE = 2;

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
  const join = (stretches: Stretch[], least: number) =>
    stretches.reduce<Stretch[]>((joined, next) => {
      const last = joined.at(-1);
      if (last && (last.phase === next.phase || next.to - next.from < least)) last.to = next.to;
      else if (next.to - next.from >= least) joined.push({ ...next });
      return joined;
    }, []);
  const points = xs.flatMap((from, point) => {
    const phase = phases[point];
    return phase ? [{ phase, from, to: xs[point + 1] ?? 100 }] : [];
  });
  return join(join(points, Number.MIN_VALUE), NARROWEST_PHASE);
}
