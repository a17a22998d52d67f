/** What to do about it: the batch that fits, and the layers to recompute. */
import { formatValue } from "../../api/measures";
import { Card } from "../../components/Card";
import { link } from "../../components/link";
import { Fix } from "../../components/Notice";
import { Table } from "../../components/Table";
import { formatBytes, formatCount } from "../../format";
import { showLayer } from "../../state/app";
import { hashParam } from "../../state/hash";
import { parseMib } from "./size";
import type { DeviceMemory } from "./types";

type Part = { memory: DeviceMemory };
const typedSize = hashParam("memory.gib");

/** Null unless the user typed a size. */
export const typedMib = () => parseMib(typedSize.value);

function verdict({ largest_batch, batch, capacity_bytes }: DeviceMemory): string {
  const size = formatBytes(capacity_bytes);
  if (largest_batch === null) return "Type a size to see what fits in it.";
  if (largest_batch === 0) return `Not even one example fits in ${size}.`;
  const fits = batch && batch > largest_batch ? "does not fit" : "fits";
  return `is the largest batch for ${size}. This step's batch of ${formatCount(batch)} ${fits}.`;
}

export function BatchThatFits({ memory }: Part) {
  const { fits, fit_measures, largest_batch, capacity_bytes } = memory;
  if (fits.length === 0) {
    return (
      <Card title="The batch that fits">
        <p class="muted">The log does not say which of these tensors grow with the batch.</p>
      </Card>
    );
  }
  const isInvalid = typedSize.value.trim() !== "" && typedMib() === null;
  return (
    <Card title="The batch that fits" class="batch-fit">
      <div class="size-field">
        <label class="field">
          Memory in GiB
          <input
            type="text"
            autocomplete="off"
            aria-describedby="size-hint"
            aria-invalid={isInvalid}
            value={typedSize.value}
            placeholder={capacity_bytes ? formatBytes(capacity_bytes) : ""}
            onInput={(event) => {
              typedSize.value = event.currentTarget.value;
            }}
          />
        </label>
        <span id="size-hint" class={isInvalid ? "warning" : "muted"}>
          {isInvalid ? "That is no size. Type one such" : "Such"} as 24, 10.5 or 512 MiB.
        </span>
      </div>
      <p role="status" aria-label="Largest batch">
        {!isInvalid && (
          <>
            {!!largest_batch && <strong>{formatCount(largest_batch)}</strong>} {verdict(memory)}
          </>
        )}
      </p>
      <Table
        label="Largest batch by memory"
        rows={fits}
        columns={fit_measures.map(({ key, label, help, unit }) => ({
          label,
          help,
          class: "numeric",
          cell: (fit: Record<string, number>) => formatValue(unit, fit[key]),
        }))}
      />
      <p class="muted">{memory.fit_caveat}</p>
    </Card>
  );
}

export function Recomputations({ memory: { recomputations, recompute_fix } }: Part) {
  if (recomputations.length === 0) return null;
  return (
    <Card title="Worth recomputing" class="recomputations">
      <ul>
        {recomputations.map(({ layer, text }) => (
          <li key={layer}>
            {link(layer, () => showLayer(layer))} {text}
          </li>
        ))}
      </ul>
      <div class="fix">
        <Fix text={recompute_fix} />
      </div>
    </Card>
  );
}
