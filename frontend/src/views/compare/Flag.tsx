import type { Signal } from "@preact/signals";

/** A checkbox for an entry of the URL that is "1" or empty. */
export function Flag({ label, help, flag }: { label: string; help: string; flag: Signal<string> }) {
  return (
    <label class="check" title={help}>
      <input
        type="checkbox"
        checked={flag.value === "1"}
        onChange={(event) => {
          flag.value = event.currentTarget.checked ? "1" : "";
        }}
      />
      {label}
    </label>
  );
}
