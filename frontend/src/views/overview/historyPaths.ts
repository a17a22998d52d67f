/** SVG paths of a run's history. `step` has each point's first step, and then the run's end. */

type Values = (number | null)[];

const height = (value: number, top: number) => 100 * (1 - Math.min(value / top, 1));

/** A level line over each point's steps, with a gap where a value is missing. */
export function stairs(step: number[], values: Values, top: number): string {
  return values
    .map((value, at) => {
      if (value === null) return "";
      const start = (values[at - 1] ?? null) === null ? `M${step[at]} ` : "V";
      return `${start}${height(value, top)}H${step[at + 1]}`;
    })
    .join("");
}

/** From a point's mean up to its slowest step, which the mean of many would hide. */
export function spikes(step: number[], means: Values, longest: Values, top: number): string {
  return means
    .map((mean, at) => {
      const most = longest[at] ?? 0;
      if (mean === null || most <= mean) return "";
      const middle = ((step[at] ?? 0) + (step[at + 1] ?? 0)) / 2;
      return `M${middle} ${height(mean, top)}V${height(most, top)}`;
    })
    .join("");
}

/** One box for each stretch of marked points. */
export function bands(step: number[], isMarked: boolean[]): string {
  return isMarked
    .map((marked, at) => {
      if (!marked || isMarked[at - 1]) return "";
      const end = isMarked.indexOf(false, at);
      return `M${step[at]} 0H${step[end < 0 ? isMarked.length : end]}V100H${step[at]}z`;
    })
    .join("");
}

/** The longest time to show. A step that compiles would flatten all others. */
export function timeScale(longest: number[], isProfiled: boolean[]): number {
  const counted = longest.filter((_, at) => !isProfiled[at]);
  return Math.max(...(counted.length ? counted : longest));
}

export function pointAt(step: number[], place: number): number {
  const next = step.findIndex((first) => first > place);
  return Math.max(0, (next < 0 ? step.length - 1 : next) - 1);
}
