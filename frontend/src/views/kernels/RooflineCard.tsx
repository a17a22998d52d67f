import { PHASES } from "../../api/types";
import { Card } from "../../components/Card";
import { PhaseLegend } from "../../components/Phase";
import { Segmented } from "../../components/Segmented";
import { formatLarge, formatShare } from "../../format";
import { search, selectedLayer, selectedOp, showLayer } from "../../state/app";
import { deviceLabel } from "../../state/devices";
import { hashParam } from "../../state/hash";
import { type Axis, type Roof, Scatter } from "./Scatter";
import { logScale } from "./scale";
import type { Point, Roofline } from "./types";

const pointsOf = hashParam("kernels.points", "ops");
const CHOICES = [
  { value: "ops", label: "Ops" },
  { value: "layers", label: "Layers" },
] as const;
/** Shorter than this share of the longest, a mark would only stretch the axes. */
const NEGLIGIBLE = 0.01;
const perSecond = (amount: number, { time }: Point) => (amount / time) * 1e6;

function axis(title: string, of: Axis["of"], points: Point[], more: number[] = []): Axis {
  return { title, of, scale: logScale([...points.map(of), ...more]) };
}

function withFlops(points: Point[], { roofs, device }: Roofline) {
  const bandwidth = device.peak_bytes_per_second;
  const peaks = roofs.map((roof) => roof.flops_per_second);
  const ridges = bandwidth ? peaks.map((peak) => peak / bandwidth) : [];
  const x = axis("FLOPs per byte moved", (p) => p.flops / p.bytes, points, ridges);
  const y = axis(
    "FLOP/s of matmuls, convolutions and attention",
    (p) => perSecond(p.flops, p),
    points,
    peaks,
  );
  const lines = roofs.map(({ dtype, flops_per_second: peak }): Roof => {
    const start = bandwidth ? Math.max(x.scale.low, y.scale.low / bandwidth) : x.scale.low;
    const slope: Roof["corners"] = bandwidth ? [[start, start * bandwidth]] : [];
    return {
      label: `${dtype} ${formatLarge(peak)}FLOP/s`,
      corners: [...slope, [bandwidth ? peak / bandwidth : start, peak], [x.scale.high, peak]],
    };
  });
  return { label: "Matmuls, convolutions and attention", points, x, y, roofs: lines };
}

function withoutFlops(points: Point[], { device }: Roofline) {
  const bandwidth = device.peak_bytes_per_second;
  const x = axis("Bytes moved per step", (p) => p.bytes, points);
  const y = axis(
    "Bytes/s of the other ops",
    (p) => perSecond(p.bytes, p),
    points,
    bandwidth ? [bandwidth] : [],
  );
  const corners = [x.scale.low, x.scale.high].map((at): [number, number] => [at, bandwidth ?? 0]);
  const roofs = bandwidth ? [{ label: `memory ${formatLarge(bandwidth)}B/s`, corners }] : [];
  return { label: "Ops that only move memory", points, x, y, roofs };
}

export function RooflineCard({ data }: { data: Roofline }) {
  const ofLayers = pointsOf.value === "layers" && data.layers.length > 0;
  const all = ofLayers ? data.layers : data.ops;
  const longest = Math.max(...all.map((point) => point.time));
  const points = all.filter((point) => point.time > NEGLIGIBLE * longest);
  const charts = [
    withFlops(
      points.filter((point) => point.flops > 0),
      data,
    ),
    withoutFlops(
      points.filter((point) => !point.flops),
      data,
    ),
  ].filter((chart) => chart.points.length > 0);
  const shown = points.reduce((sum, point) => sum + point.time, 0);
  const { name, model, peaks_source } = data.device;
  function pick(point: Point) {
    if (ofLayers) showLayer(point.name);
    else selectedOp.value = point.name;
  }
  return (
    <Card
      title={`Roofline of ${model ?? deviceLabel(name)}`}
      class="roofline"
      note={<PhaseLegend phases={PHASES.filter((p) => points.some(({ phase }) => phase === p))} />}
    >
      <div class="roofline-bar">
        <p>
          {data.mfu === null ? (
            <>The MFU is unknown. {data.why_no_mfu}</>
          ) : (
            <>
              The step's MFU is <strong>{formatShare(data.mfu)}</strong> of the peak for its dtypes.
            </>
          )}{" "}
          <span class="muted">
            {charts.length > 0 &&
              data.op_time &&
              `The marks cover ${formatShare(Math.min(shown / data.op_time, 1))} of the op time, and a larger one takes longer. `}
            {peaks_source && `Peaks: ${peaks_source}.`}
          </span>
        </p>
        {data.layers.length > 0 && (
          <Segmented
            label="Marks"
            value={pointsOf.value}
            options={CHOICES}
            onChange={(value) => {
              pointsOf.value = value;
            }}
          />
        )}
      </div>
      {charts.length === 0 ? (
        <p class="muted">
          {search.value
            ? "No op that matches the search tells the bytes that it moves."
            : "The log has no shapes, so it does not tell the FLOPs or the bytes of any op."}
        </p>
      ) : (
        <div class="card-row">
          {charts.map((chart) => (
            <Scatter
              key={chart.label}
              {...chart}
              longest={longest}
              selected={ofLayers ? selectedLayer.value : selectedOp.value}
              onPick={pick}
            />
          ))}
        </div>
      )}
    </Card>
  );
}
