/** Which ranks of a job are shown side by side. */
import { Icon } from "../../components/Icon";
import { Select } from "../../components/Select";
import { opened } from "../../state/app";
import { showOnTimeline } from "./state";

/** As in tb_opgraph/plugin/timeline_routes.py. */
const MAX_RANKS = 16;

export function RankChoice({ shown }: { shown: number[] }) {
  const others = (opened.value?.rank_choices ?? []).filter((rank) => !shown.includes(rank));
  return (
    <span class="timeline-group">
      {shown.map((rank) => (
        <button
          key={rank}
          type="button"
          class="chip"
          aria-label={`Remove rank ${rank}`}
          disabled={shown.length === 1}
          onClick={() => showOnTimeline(shown.filter((each) => each !== rank))}
        >
          Rank {rank}
          {shown.length > 1 && <Icon name="close" />}
        </button>
      ))}
      {others.length > 0 && shown.length < MAX_RANKS && (
        <Select
          label="Add a rank"
          hasHiddenLabel
          value=""
          options={[
            { value: "", label: "Add a rank…" },
            ...others.map((rank) => ({ value: String(rank), label: `Rank ${rank}` })),
          ]}
          onChange={(rank) => showOnTimeline([...shown, Number(rank)])}
        />
      )}
    </span>
  );
}
