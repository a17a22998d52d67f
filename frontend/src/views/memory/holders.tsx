/** What holds memory, in the colours of the phases that make it. */
import { formatBytes } from "../../format";
import type { Holder, HolderInfo } from "./types";

const PHASE_OF: Record<Holder, string> = {
  weights: "input",
  optimizer: "optimizer",
  held: "forward",
  gradients: "backward",
  other: "other",
};

export const holderColor = (holder: Holder) => `var(--phase-${PHASE_OF[holder]})`;

export function HolderLabel({ holder }: { holder: HolderInfo }) {
  return (
    <span class="phase-label">
      <span class="phase-mark" style={{ background: holderColor(holder.key) }} />
      {holder.label}
    </span>
  );
}

interface StackProps {
  holders: HolderInfo[];
  sizes: Partial<Record<Holder, number>>;
  largest: number;
}

/** Always in the same order, so that position tells the holders apart too. */
export function HolderStack({ holders, sizes, largest }: StackProps) {
  const parts = holders.filter(({ key }) => sizes[key]);
  const text = parts.map(({ key, label }) => `${label} ${formatBytes(sizes[key])}`).join(", ");
  return (
    <span class="phase-stack" role="img" aria-label={text || "Nothing"} title={text}>
      {parts.map(({ key }) => (
        <span
          key={key}
          style={{ width: `${(100 * (sizes[key] ?? 0)) / largest}%`, background: holderColor(key) }}
        />
      ))}
    </span>
  );
}
