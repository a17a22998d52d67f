import type { ComponentChildren } from "preact";

export function link(text: ComponentChildren, onClick: () => void) {
  return (
    <button type="button" class="link" onClick={onClick}>
      {text}
    </button>
  );
}
