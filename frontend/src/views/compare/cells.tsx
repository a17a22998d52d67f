/** How a status, a time and a change in time are written. Colour is never the only signal. */
import { formatTime, UNKNOWN } from "../../format";
import type { Status, TimeChange, Verdict } from "./types";

const VERDICTS: Record<Verdict, string> = {
  slower: "Slower, beyond the spread between steps",
  faster: "Faster, beyond the spread between steps",
  noise: "No more than two runs of one program differ by",
  hidden: "Only input changed, which runs beside the step and does not hold it up",
  drift: "It moved only as far as layers and ops that did not change",
  too_few_steps: "The steps vary too much for their number to tell",
};

export const isReal = (verdict: Verdict | null) => verdict === "slower" || verdict === "faster";

function signed(value: number, text: string): string {
  return `${value > 0 ? "+" : value < 0 ? "−" : ""}${text}`;
}

export function formatDelta(delta: number | null, format = formatTime): string {
  return delta === null ? UNKNOWN : signed(delta, format(Math.abs(delta)));
}

export function formatPercent(percent: number | null): string {
  if (percent === null) return UNKNOWN;
  const whole = Math.round(percent);
  return signed(whole, `${Math.abs(whole).toLocaleString("en-US")}%`);
}

export function StatusLabel({ status }: { status: Status }) {
  return <span class={status === "same" ? "muted" : `compare-tag ${status}`}>{status}</span>;
}

export function VerdictLabel({ verdict }: { verdict: Verdict | null }) {
  return (
    <span class={toneOf(verdict)} title={verdict ? VERDICTS[verdict] : undefined}>
      {verdict === "too_few_steps" ? "unsure" : (verdict ?? UNKNOWN)}
    </span>
  );
}

export function toneOf(verdict: Verdict | null): string {
  return isReal(verdict) ? `compare-${verdict}` : "muted";
}

export function Time({ time, side }: { time: TimeChange; side: "a" | "b" }) {
  const spread = time[`${side}_stdev_us`];
  const title = spread === null ? undefined : `± ${formatTime(spread)} between steps`;
  return <span title={title}>{formatTime(time[`${side}_us`])}</span>;
}

export const arrowOf = (verdict: Verdict | null) =>
  verdict === "slower" ? "▲ " : verdict === "faster" ? "▼ " : "";

/** The difference where there is no room for the verdict, which its arrow then gives. */
export function Delta({ time }: { time?: TimeChange }) {
  if (!time || time.delta_us === null) return <span class="muted">{UNKNOWN}</span>;
  const title = `${formatTime(time.a_us)} → ${formatTime(time.b_us)}. ${time.verdict ? VERDICTS[time.verdict] : ""}`;
  return (
    <span class={toneOf(time.verdict)} title={title}>
      {arrowOf(time.verdict) + formatDelta(time.delta_us)}
    </span>
  );
}

/** The difference, with a bar that goes left for faster and right for slower. */
export function DeltaBar({ time, largest }: { time: TimeChange; largest: number }) {
  const delta = time.delta_us ?? 0;
  const half = largest ? (50 * Math.abs(delta)) / largest : 0;
  return (
    <span class={`compare-delta ${toneOf(time.verdict)}`}>
      <span class="track">
        <span style={{ width: `${half}%`, left: `${delta < 0 ? 50 - half : 50}%` }} />
      </span>
      <span class="value">{formatDelta(time.delta_us)}</span>
    </span>
  );
}
