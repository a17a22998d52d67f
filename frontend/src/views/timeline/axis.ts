/** The marks of the time axis. */
import type { Viewport } from "./coverage";

export const AXIS_HEIGHT = 24;
const TICK_SPACING = 110;
const UNITS: [number, string][] = [
  [1e9, "s"],
  [1e6, "ms"],
  [1e3, "µs"],
];

/** A time with as many digits as it takes to tell two that are `precisionNs` apart. */
export function formatInstant(ns: number, precisionNs: number, scaleNs = ns): string {
  const [size, unit] = UNITS.find(([size]) => Math.abs(scaleNs) >= size) ?? [1e3, "µs"];
  const digits = Math.max(0, Math.ceil(Math.log10(size / precisionNs) - 1e-9));
  return `${(ns / size).toFixed(digits).replace("-", "−")} ${unit}`;
}

export function ticks({ startNs, nsPerPixel, width }: Viewport): { x: number; label: string }[] {
  const rough = Math.max(1, TICK_SPACING * nsPerPixel);
  const power = 10 ** Math.floor(Math.log10(rough));
  const step = power * ([1, 2, 5].find((factor) => factor * power >= rough) ?? 10);
  const endNs = startNs + width * nsPerPixel;
  const found = [];
  for (let ns = Math.ceil(startNs / step) * step; ns <= endNs; ns += step) {
    found.push({
      x: Math.round((ns - startNs) / nsPerPixel),
      label: formatInstant(ns, step, Math.max(-startNs, endNs)),
    });
  }
  return found;
}
