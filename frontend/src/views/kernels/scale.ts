/** A logarithmic axis. */
export interface Scale {
  /** From 0 at the low end to 100 at the high end. */
  at: (value: number) => number;
  ticks: number[];
  low: number;
  high: number;
}

const MAX_DECADES = 6;
const FEW_DECADES = 2.5;

/** What lies more than a few decades below the largest value is drawn at the low end. */
export function logScale(values: number[]): Scale {
  const powers = values.filter((value) => value > 0 && value < Infinity).map(Math.log10);
  const top = powers.length ? Math.max(...powers) : 0;
  const bottom = Math.max(Math.min(...powers, top - 0.6), top - MAX_DECADES);
  const margin = 0.13 * (top - bottom);
  const [first, last] = [bottom - margin, top + margin];
  const digits = last - first < FEW_DECADES ? [1, 2, 5] : [1];
  const [low, high] = [10 ** first, 10 ** last];
  const decades = Array.from({ length: MAX_DECADES + 4 }, (_, n) => 10 ** (Math.floor(first) + n));
  return {
    at: (value) => Math.max(0, (100 * (Math.log10(value) - first)) / (last - first)),
    ticks: decades
      .flatMap((each) => digits.map((d) => d * each))
      .filter((t) => t >= low && t <= high),
    low,
    high,
  };
}
