import { useId } from "preact/hooks";

export interface Option {
  value: string;
  label: string;
}

interface Props {
  label: string;
  /** For one that is a part of a sentence. */
  hasHiddenLabel?: boolean;
  value: string;
  options: readonly Option[];
  onChange: (value: string) => void;
}

/** A value that is not among the options, as from an old link, is still shown as the choice. */
export function Select({ label, hasHiddenLabel, value, options, onChange }: Props) {
  const id = useId();
  const chosen = options.find((option) => option.value === value);
  return (
    <span class="field">
      <label for={id} class={hasHiddenLabel ? "visually-hidden" : undefined}>
        {label}
      </label>
      <select
        id={id}
        value={value}
        title={chosen?.label}
        disabled={options.length === 0}
        onChange={(event) => onChange(event.currentTarget.value)}
      >
        {!chosen && <option value={value}>{value}</option>}
        {options.map((option) => (
          <option key={option.value} value={option.value}>
            {option.label}
          </option>
        ))}
      </select>
    </span>
  );
}
