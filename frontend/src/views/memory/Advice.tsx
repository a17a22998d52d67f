/** What to do about it: the batch that fits, and the layers to recompute. */
import { Card } from "../../components/Card";
import { link } from "../../components/link";
import { Fix } from "../../components/Notice";
import { formatBytes, formatCount } from "../../format";
import { showLayer } from "../../state/app";
import { hashParam } from "../../state/hash";
import type { DeviceMemory } from "./types";

type Part = { memory: DeviceMemory };
const GIB = 2 ** 30;
const MOST_GIB = 100_000;
const typedGib = hashParam("memory.gib");

/** Null unless the user typed a size. */
export function typedMib(): number | null {
  const gib = Number(typedGib.value);
  return gib > 0 && gib <= MOST_GIB ? Math.max(1, Math.round(gib * 1024)) : null;
}

function verdict({ largest_batch, batch, capacity_bytes }: DeviceMemory): string {
  const size = formatBytes(capacity_bytes);
  if (largest_batch === null) return "Type a size to see what fits in it.";
  if (largest_batch === 0) return `Not even one example fits in ${size}.`;
  const fits = batch && batch > largest_batch ? "does not fit" : "fits";
  return `is the largest batch for ${size}. This step's batch of ${formatCount(batch)} ${fits}.`;
}

export function BatchThatFits({ memory }: Part) {
  const { fits, largest_batch, capacity_bytes, measured } = memory;
  if (fits.length === 0) {
    return (
      <Card title="The batch that fits">
        <p class="muted">The log does not say which of these tensors grow with the batch.</p>
      </Card>
    );
  }
  return (
    <Card title="The batch that fits" class="batch-fit">
      <label class="field">
        Memory in GiB
        <input
          type="number"
          min="0"
          max={MOST_GIB}
          step="any"
          value={typedGib.value}
          placeholder={capacity_bytes ? (capacity_bytes / GIB).toFixed(1) : ""}
          onInput={(event) => {
            typedGib.value = event.currentTarget.value;
          }}
        />
      </label>
      <p role="status" aria-label="Largest batch">
        {!!largest_batch && <strong>{formatCount(largest_batch)}</strong>} {verdict(memory)}
      </p>
      <dl class="fits">
        {fits.map((each) => (
          <div key={each.capacity_bytes}>
            <dt class="muted">{each.capacity_bytes / GIB} GiB</dt>
            <dd>{formatCount(each.batch)}</dd>
          </div>
        ))}
      </dl>
      <p class="muted">
        These leave no room to spare. Keep a tenth free for gaps between blocks
        {measured ? "" : ", and more for the scratch space that an estimate cannot see"}.
      </p>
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
