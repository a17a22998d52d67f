import "./memory.css";
import { useSnapshotData } from "../../api/hooks";
import { formatValue } from "../../api/measures";
import { Card } from "../../components/Card";
import { Findings } from "../../components/Findings";
import { Loaded } from "../../components/Loaded";
import { AmongNames } from "../../components/Names";
import { Fix, Notice } from "../../components/Notice";
import { Select } from "../../components/Select";
import { formatBytes, formatShare } from "../../format";
import { opened, searchParams } from "../../state/app";
import { deviceLabel } from "../../state/devices";
import { hashParam } from "../../state/hash";
import { showOps } from "../../state/opFilter";
import { BatchThatFits, Recomputations, typedMib } from "./Advice";
import { Chart } from "./Chart";
import { FullestLayers, LargestTensors } from "./Holdings";
import { HolderLabel } from "./holders";
import type { DeviceMemory, Memory } from "./types";

const device = hashParam("memory.device");

export function MemoryView() {
  const remote = useSnapshotData<Memory>("memory", {
    ...searchParams.value,
    step: null,
    device: device.value || null,
    capacity_mib: typedMib(),
  });
  return (
    <Loaded remote={remote}>
      {({ devices, memory, fix }) => (
        <div class="cards memory" aria-busy={remote.loading}>
          <OutOfMemory />
          {memory ? (
            <>
              <Headline memory={memory} devices={devices} fix={fix} />
              <Card title="Memory over the step" note={<Legend memory={memory} />}>
                <Chart key={memory.device} memory={memory} />
              </Card>
              <div class="card-row">
                <AmongNames names={memory.layers.map(({ label }) => label)}>
                  <FullestLayers memory={memory} />
                </AmongNames>
                <div class="advice-column">
                  <BatchThatFits memory={memory} />
                  <Recomputations memory={memory} />
                </div>
              </div>
              <AmongNames
                names={memory.tensors.flatMap(({ name, layer }) => [name ?? "", layer ?? ""])}
              >
                <LargestTensors memory={memory} />
              </AmongNames>
            </>
          ) : (
            <div class="card">
              <Notice title="No memory figures" fix={fix ?? ""}>
                This log has neither an allocator's events nor the sizes of the step's tensors.
              </Notice>
            </div>
          )}
        </div>
      )}
    </Loaded>
  );
}

function OutOfMemory() {
  const findings = opened.value?.findings ?? [];
  const index = findings.findIndex(({ code }) => code === "out_of_memory");
  if (index < 0) return null;
  return (
    <Card title="Out of memory">
      <Findings
        findings={findings.slice(index, index + 1)}
        onShowOps={() => showOps({ finding: String(index) })}
      />
    </Card>
  );
}

function Headline({ memory, devices, fix }: Memory & { memory: DeviceMemory }) {
  const { headline, measures, values, measured, notes } = memory;
  return (
    <section class="card headline" aria-label="Peak memory">
      <header>
        <h2>{headline}</h2>
        {devices.length > 1 && (
          <Select
            label="Device"
            value={memory.device}
            options={devices.map(({ name, peak_bytes }) => ({
              value: name,
              label: `${deviceLabel(name)} (${formatBytes(peak_bytes)})`,
            }))}
            onChange={(name) => {
              device.value = name;
            }}
          />
        )}
      </header>
      <dl>
        {measures
          .filter(({ unit }) => unit === "bytes")
          .map(({ key, label, unit, help }) => (
            <div key={key} title={help}>
              <dt class="muted">{label}</dt>
              <dd>
                {formatValue(unit, values[key])}
                {key === "peak_bytes" && (
                  <span class={`basis ${measured ? "" : "warning"}`}>{values.basis}</span>
                )}
              </dd>
            </div>
          ))}
      </dl>
      <p class="muted">
        {notes.join(" ")} {memory.step && `Shown is the fullest profiled step: ${memory.step}.`}
      </p>
      {fix && (
        <details>
          <summary>How to measure it</summary>
          <div class="fix">
            <Fix text={fix} />
          </div>
        </details>
      )}
    </section>
  );
}

function Legend({ memory: { holders, curve, peak_bytes } }: { memory: DeviceMemory }) {
  return (
    <span class="legend">
      At the peak:
      {holders
        .filter(({ key }) => curve.size_bytes[key]?.some(Boolean))
        .map((holder) => (
          <span key={holder.key} title={`${formatBytes(holder.at_peak_bytes)}. ${holder.help}`}>
            <HolderLabel holder={holder} />{" "}
            <strong>{formatShare(holder.at_peak_bytes / peak_bytes)}</strong>
          </span>
        ))}
    </span>
  );
}
