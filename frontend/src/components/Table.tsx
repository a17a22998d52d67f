import "./table.css";
import type { ComponentChildren } from "preact";
import { formatValue, isNumeric, type Measure } from "../api/measures";
import { DeviceName } from "./Names";

export interface TableColumn<Row> {
  label: string;
  help?: string;
  class?: "numeric" | "wide";
  cell: (row: Row) => ComponentChildren;
}

export function measureColumn(measure: Measure): TableColumn<Record<string, unknown>> {
  const { key, label, unit, help } = measure;
  const cell = (row: Record<string, unknown>) =>
    unit === "device" ? (
      <DeviceName name={row[key] as string | null} />
    ) : (
      formatValue(unit, row[key])
    );
  return { label, help, cell, class: isNumeric(unit) ? "numeric" : undefined };
}

interface Props<Row> {
  label: string;
  columns: (TableColumn<Row> | false)[];
  rows: Row[];
}

export function Table<Row>({ label, columns, rows }: Props<Row>) {
  const shown = columns.filter((column) => column !== false);
  return (
    // biome-ignore lint/a11y/noNoninteractiveTabindex: what scrolls must be reachable by keyboard.
    <div class="table-scroller" tabIndex={0}>
      <table class="plain" aria-label={label}>
        <thead>
          <tr>
            {shown.map((column) => (
              <th key={column.label} scope="col" class={column.class} title={column.help}>
                {column.label}
              </th>
            ))}
          </tr>
        </thead>
        <tbody>
          {rows.map((row, index) => (
            <tr key={index}>
              {shown.map((column) => (
                <td key={column.label} class={column.class}>
                  {column.cell(row)}
                </td>
              ))}
            </tr>
          ))}
        </tbody>
      </table>
    </div>
  );
}
