import { type ComponentChildren, Fragment } from "preact";
import { formatCount } from "../format";

export interface SectionProps {
  title: string;
  count?: number;
  folded?: boolean;
  children: ComponentChildren;
}

export function Section({ title, count = 0, folded, children }: SectionProps) {
  return (
    <details class="section" open={!folded} aria-label={title}>
      <summary>
        {title} {count > 1 && <span class="muted">{formatCount(count)}</span>}
      </summary>
      {children}
    </details>
  );
}

/** A fact whose value is null or false is left out. */
export type Fact = [label: string, value: ComponentChildren];

export function Facts({ facts }: { facts: Fact[] }) {
  return (
    <dl class="facts">
      {facts
        .filter(([, value]) => value !== null && value !== false)
        .map(([label, value]) => (
          <Fragment key={label}>
            <dt>{label}</dt>
            <dd>{value}</dd>
          </Fragment>
        ))}
    </dl>
  );
}
