import { useSnapshotData } from "../../api/hooks";
import { Card } from "../../components/Card";
import { Loaded } from "../../components/Loaded";
import { NO_LAYER, OpLink, Path } from "../../components/Names";
import { formatBytes, formatCount, formatTime, plural } from "../../format";
import { showLayer } from "../../state/app";
import { NONE } from "../../state/opFilter";
import type { KernelDetails } from "./types";

function describe(launches: KernelDetails["launches"]): string {
  const [first] = launches;
  if (!first) return "";
  const { grid, block, registers_per_thread: registers, shared_memory_bytes: shared } = first;
  return [
    launches.length > 1 ? `${launches.length} launch shapes` : `Grid ${grid.join("×")}`,
    `blocks of ${block.join("×")}`,
    registers !== null && `${formatCount(registers)} registers per thread`,
    shared !== null && `${formatBytes(shared)} of shared memory`,
  ]
    .filter(Boolean)
    .join(", ");
}

/** One kernel, with its time in each layer and op that launches it. */
export function Launchers({ kernel }: { kernel: string }) {
  const remote = useSnapshotData<KernelDetails>("kernel", { kernel });
  return (
    <Card title="Launched by" class="launchers">
      <Loaded remote={remote}>
        {(data) => (
          <div class="scrolls">
            <code>{data.name}</code>
            <p class="muted">{describe(data.launches)}</p>
            {data.layers.some(({ name }) => name) && (
              <>
                <h3>{plural(data.layer_count, "layer")}</h3>
                {data.layers.map(({ name, time }) => (
                  <button
                    key={name}
                    type="button"
                    class="row-button"
                    onClick={() => showLayer(name || NONE)}
                  >
                    <Path name={name || NO_LAYER} />
                    <span class="amount">{formatTime(time)}</span>
                  </button>
                ))}
              </>
            )}
            <h3>{plural(data.op_count, "op")}</h3>
            {data.ops.map(({ op, time }) => (
              <OpLink key={op.name} op={op} detail={formatTime(time)} />
            ))}
          </div>
        )}
      </Loaded>
    </Card>
  );
}
