import "./ranks.css";
import { useSnapshotData } from "../../api/hooks";
import { Card } from "../../components/Card";
import { Collectives } from "../../components/Collectives";
import { Findings } from "../../components/Findings";
import { Loaded } from "../../components/Loaded";
import { formatTime } from "../../format";
import { opened, showRankAlone, step } from "../../state/app";
import { hashParam } from "../../state/hash";
import { PartLabel, partColor, STEP_PARTS } from "../timeline/parts";
import { showOnTimeline } from "../timeline/state";
import { describeRank, HeatMap } from "./HeatMap";
import { RankTable } from "./RankTable";
import type { Rank, Ranks } from "./types";

/** Empty for the latest rank. */
const selectedRank = hashParam("ranks.selected");

function select(rank: number): void {
  selectedRank.value = String(rank);
}

export function RanksView() {
  const remote = useSnapshotData<Ranks>("ranks", { step: null });
  return <Loaded remote={remote}>{(data) => <Job data={data} />}</Loaded>;
}

function Job({ data }: { data: Ranks }) {
  const { ranks } = data;
  const numbered = (number: unknown) => ranks.find(({ rank }) => String(rank) === String(number));
  const selected = numbered(selectedRank.value) ?? (numbered(data.latest) as Rank);
  const typical = numbered(selected.rank === data.typical ? data.latest : data.typical) as Rank;
  const findings = opened.value?.findings.filter((finding) => finding.ranks?.length) ?? [];
  const map = {
    ranks,
    stepUs: data.step_us ?? 0,
    selected: ranks.indexOf(selected),
    onSelect: select,
  };
  return (
    <div class="cards ranks">
      <section class="card" aria-label="Latest rank">
        <h2 class="headline">{data.headline}</h2>
        {findings.length > 0 && <Findings findings={findings} />}
        {step.value && <p class="muted">This view is of all steps, whichever one is picked.</p>}
      </section>
      <HeatMap title="Delay and parts of the step, by rank" rows={data.by_part} {...map} />
      <SideBySide data={data} selected={selected} other={typical} />
      {data.by_step.length > 0 && (
        <HeatMap title="Delay in each step, by rank" rows={data.by_step} {...map} />
      )}
      <Collectives table={data.collectives} />
      <RankTable table={data.table} selected={selected.rank} onSelect={select} />
    </div>
  );
}

function SideBySide({ data, selected, other }: { data: Ranks; selected: Rank; other: Rank }) {
  const both = [selected, other];
  const total = ({ parts }: Rank) => parts.reduce((sum, { us }) => sum + us, 0);
  const longest = Math.max(...both.map(total));
  const used = STEP_PARTS.filter((wanted) =>
    both.some(({ parts }) => parts.some(({ part, us }) => part === wanted && us > longest / 500)),
  );
  const legend = (
    <span class="legend">
      {used.map((part) => (
        <PartLabel key={part} part={part} label={data.part_labels[part]} />
      ))}
    </span>
  );
  const bar = (rank: Rank) => {
    const times = rank.parts.filter(({ part }) => used.includes(part));
    const texts = times.map(({ part, us }) => `${data.part_labels[part]} ${formatTime(us)}`);
    const role = rank.rank === data.typical ? "typical" : rank.rank === data.latest ? "latest" : "";
    return (
      <div key={rank.rank} class="heat-row">
        <span>
          Rank {rank.rank} <span class="muted">{role}</span>
        </span>
        <div class="rank-bar" role="img" aria-label={texts.join(", ")}>
          {times.map(({ part, us }, place) => (
            <span
              key={part}
              title={texts[place]}
              style={{ width: `${(100 * us) / longest}%`, background: partColor(part) }}
            />
          ))}
        </div>
        <span>{formatTime(total(rank))}</span>
      </div>
    );
  };
  return (
    <Card title={describeRank(selected)} note={legend} class="selected-rank">
      <div class="heat-map">{both.map(bar)}</div>
      <div class="rank-actions">
        <button type="button" class="button" onClick={() => showRankAlone(selected.rank)}>
          Show rank {selected.rank} alone
        </button>
        <button
          type="button"
          class="button"
          onClick={() => showOnTimeline([other.rank, selected.rank])}
        >
          Show both on the timeline
        </button>
      </div>
    </Card>
  );
}
