import { useEffect, useLayoutEffect, useRef, useState } from "preact/hooks";
import { Icon } from "../components/Icon";
import { search, searchIsRegex, stepThroughHits } from "../state/app";

const PAUSE_MS = 150;

export function SearchBox() {
  const input = useRef<HTMLInputElement>(null);
  const pause = useRef(0);
  const [typed, setTyped] = useState(search.value);
  const isRegex = searchIsRegex.value === "1";
  useLayoutEffect(() => setTyped(search.value), [search.value]);

  useEffect(() => {
    const focusOnSlash = (event: KeyboardEvent) => {
      if (event.key !== "/" || (event.target as Element).matches("input, select")) return;
      event.preventDefault();
      input.current?.select();
      input.current?.focus();
    };
    document.addEventListener("keydown", focusOnSlash);
    return () => document.removeEventListener("keydown", focusOnSlash);
  }, []);

  function type(text: string) {
    setTyped(text);
    clearTimeout(pause.current);
    pause.current = setTimeout(() => {
      search.value = text;
    }, PAUSE_MS);
  }

  return (
    <search class="search">
      <Icon name="search" />
      <input
        ref={input}
        type="search"
        aria-label="Search"
        aria-keyshortcuts="/"
        placeholder="Search ops, types, layers and kernels"
        spellcheck={false}
        autocomplete="off"
        value={typed}
        onInput={(event) => type(event.currentTarget.value)}
        onKeyDown={(event) => {
          if (event.key !== "Enter" || event.isComposing) return;
          if (typed === search.peek()) stepThroughHits.current?.(event.shiftKey ? -1 : 1);
          search.value = typed;
        }}
      />
      <button
        type="button"
        aria-label="Regular expression"
        title="Regular expression"
        aria-pressed={isRegex}
        onClick={() => {
          searchIsRegex.value = isRegex ? "" : "1";
        }}
      >
        .*
      </button>
    </search>
  );
}
