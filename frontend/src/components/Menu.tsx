import type { ComponentChildren } from "preact";
import { useEffect, useRef, useState } from "preact/hooks";

interface Props {
  label: ComponentChildren;
  children: (close: () => void) => ComponentChildren;
}

/** A button that opens a card below it, until Escape or a click or the focus goes elsewhere. */
export function Menu({ label, children }: Props) {
  const [isOpen, setOpen] = useState(false);
  const root = useRef<HTMLDivElement>(null);
  const button = useRef<HTMLButtonElement>(null);
  const close = () => {
    setOpen(false);
    button.current?.focus();
  };

  useEffect(() => {
    if (!isOpen) return;
    const listening = new AbortController();
    const options = { signal: listening.signal, capture: true };
    const closeIfOutside = ({ target }: Event) => {
      if (!root.current?.contains(target as Node)) setOpen(false);
    };
    const closeOnEscape = (event: KeyboardEvent) => {
      if (event.key !== "Escape") return;
      event.stopPropagation();
      close();
    };
    document.addEventListener("pointerdown", closeIfOutside, options);
    document.addEventListener("focusin", closeIfOutside, options);
    document.addEventListener("keydown", closeOnEscape, options);
    return () => listening.abort();
  }, [isOpen]);

  return (
    <div class="menu" ref={root}>
      <button
        type="button"
        class="button"
        ref={button}
        aria-expanded={isOpen}
        onClick={() => setOpen(!isOpen)}
      >
        {label}
      </button>
      {isOpen && (
        <div class="menu-card" tabIndex={-1}>
          {children(close)}
        </div>
      )}
    </div>
  );
}
