import type { ComponentChildren } from "preact";

interface Props {
  title: string;
  /** Shown beside the title. */
  note?: ComponentChildren;
  class?: string;
  children: ComponentChildren;
}

export function Card({ title, note, children, class: extra = "" }: Props) {
  return (
    <section class={`card ${extra}`} aria-label={title}>
      <header>
        <h2>{title}</h2>
        {note && <span class="muted">{note}</span>}
      </header>
      {children}
    </section>
  );
}
