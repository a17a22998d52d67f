const STROKES = {
  close: "M4 4l8 8M12 4l-8 8",
  chevron: "M6 4l4 4-4 4",
  search: "M10.2 10.2L14 14M11.5 7a4.5 4.5 0 1 1-9 0 4.5 4.5 0 0 1 9 0",
  download: "M8 2v8M4.5 7L8 10.5 11.5 7M3 13.5h10",
  columns: "M2.5 3h11v10h-11zM6.2 3v10M9.8 3v10",
  arrow: "M8 3v10M4.5 9.5L8 13l3.5-3.5",
  warning: "M8 2l6.5 11.5h-13zM8 6.5v3M8 11.5v.1",
  info: "M14.2 8A6.2 6.2 0 1 1 1.8 8a6.2 6.2 0 0 1 12.4 0M8 7.5V11M8 5.2v.1",
};

/** Decoration: the text or label beside it carries the meaning. */
export function Icon({ name, turn = 0 }: { name: keyof typeof STROKES; turn?: number }) {
  return (
    <svg
      class={`icon icon-${name}`}
      viewBox="0 0 16 16"
      aria-hidden="true"
      style={{ rotate: `${turn}deg` }}
    >
      <path d={STROKES[name]} />
    </svg>
  );
}
