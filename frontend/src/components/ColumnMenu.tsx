import type { Signal } from "@preact/signals";
import type { Measure } from "../api/measures";
import { toggled } from "../state/lists";
import { Icon } from "./Icon";
import { Menu } from "./Menu";

interface Props {
  columns: Measure[];
  shown: string[];
  /** Gets the keys, with commas between. */
  choice: Signal<string>;
}

export function ColumnMenu({ columns, shown, choice }: Props) {
  const label = (
    <>
      <Icon name="columns" />
      Columns
    </>
  );
  return (
    <Menu label={label}>
      {() => (
        <div class="column-menu">
          {columns.map(({ key, label, help }) => (
            <label key={key}>
              <input
                type="checkbox"
                aria-label={label}
                aria-describedby={`help-${key}`}
                checked={key === "name" || shown.includes(key)}
                disabled={key === "name"}
                onChange={() => {
                  choice.value = toggled(shown, key).join(",");
                }}
              />
              <span>{label}</span>
              <small class="muted" id={`help-${key}`}>
                {help}
              </small>
            </label>
          ))}
        </div>
      )}
    </Menu>
  );
}
