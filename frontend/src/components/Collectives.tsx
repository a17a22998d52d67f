import type { MeasureTable } from "../api/measures";
import { step } from "../state/app";
import { Card } from "./Card";
import { measureColumn, Table } from "./Table";

export function Collectives({ table: { columns, rows } }: { table: MeasureTable }) {
  if (rows.length === 0) return null;
  return (
    <Card title="Collectives" note={`per step and rank${step.value && ", the mean of all steps"}`}>
      <Table label="Collectives" rows={rows} columns={columns.map(measureColumn)} />
      {!columns.some(({ key }) => key === "wait") && (
        <p class="muted">
          Their time includes waiting for other ranks. Only the traces of several ranks together
          tell that from the transfer.
        </p>
      )}
    </Card>
  );
}
