import "./panel.css";
import { useEffect, useLayoutEffect, useRef } from "preact/hooks";
import { useSnapshotData } from "../api/hooks";
import { Icon } from "../components/Icon";
import { Loaded } from "../components/Loaded";
import { layerOfSelectedOp, selectedOp } from "../state/app";
import { OpSections } from "./OpSections";
import type { OpDetails } from "./types";

export function OpPanel() {
  const remote = useSnapshotData<OpDetails>("op", { op: selectedOp.value });
  const panel = useRef<HTMLElement>(null);
  const opener = useRef(document.activeElement);
  const { name, layer } = remote.data ?? {};

  function close() {
    if (panel.current?.contains(document.activeElement))
      (opener.current as HTMLElement | null)?.focus();
    selectedOp.value = "";
  }

  useEffect(() => {
    const closeOnEscape = (event: KeyboardEvent) => {
      if (event.key === "Escape" && !(event.target as Element).matches("input")) close();
    };
    document.addEventListener("keydown", closeOnEscape);
    return () => document.removeEventListener("keydown", closeOnEscape);
  }, []);

  useLayoutEffect(() => {
    panel.current?.scrollTo(0, 0);
    layerOfSelectedOp.value = layer ?? null;
    return () => {
      layerOfSelectedOp.value = null;
    };
  }, [name, layer]);

  // The link that was followed is about to go, and would take the focus with it.
  useLayoutEffect(() => {
    if (panel.current?.contains(document.activeElement)) panel.current.focus();
  }, [selectedOp.value]);

  return (
    <aside
      class="op-panel"
      aria-label="Op details"
      aria-busy={remote.loading}
      tabIndex={-1}
      ref={panel}
    >
      <header>
        <h2>{withBreaks(name ?? selectedOp.value)}</h2>
        <button type="button" class="icon-button" aria-label="Close op details" onClick={close}>
          <Icon name="close" />
        </button>
      </header>
      <Loaded remote={remote}>{(op) => <OpSections key={op.name} op={op} />}</Loaded>
    </aside>
  );
}

function withBreaks(name: string) {
  return name.split(/(?<=\/)/).flatMap((part, index) => [part, <wbr key={index} />]);
}
