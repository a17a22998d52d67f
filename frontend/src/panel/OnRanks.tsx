import { useState } from "preact/hooks";
import type { Phase } from "../api/types";
import { TimeBar } from "../components/Bars";
import { link } from "../components/link";
import { formatTime, plural } from "../format";
import { showRankAlone, step } from "../state/app";
import { Facts, Section } from "./Section";
import type { OpOnRanks } from "./types";

const FIRST_LISTED = 8;

export function OnRanks({ ranks, stdev_us, phase }: OpOnRanks & { phase: Phase }) {
  const [listsAll, setListsAll] = useState(false);
  const [slowest, fastest] = [ranks[0]?.us ?? 0, ranks.at(-1)?.us];
  return (
    <Section title={`Time on each rank${step.value && ", in the mean step"}`} count={ranks.length}>
      <Facts
        facts={[
          ["Range", `${formatTime(fastest)} to ${formatTime(slowest)}`],
          ["Std dev", formatTime(stdev_us)],
        ]}
      />
      <ul class="on-ranks" aria-label="Ranks, the slowest first">
        {ranks.slice(0, listsAll ? undefined : FIRST_LISTED).map(({ rank, host, device, us }) => (
          <li key={rank}>
            <button
              type="button"
              class="row-button"
              title={`Show rank ${rank} alone`}
              onClick={() => showRankAlone(rank)}
            >
              <span>Rank {rank}</span>
              <span class="clipped muted">{[device, host].filter(Boolean).join(" on ")}</span>
              <TimeBar us={us} largest={slowest} phase={phase} />
            </button>
          </li>
        ))}
      </ul>
      {!listsAll &&
        ranks.length > FIRST_LISTED &&
        link(`List all ${plural(ranks.length, "rank")}`, () => setListsAll(true))}
    </Section>
  );
}
