import { useEffect, useRef, useState } from "preact/hooks";
import type { Remote } from "../../api/hooks";
import { Icon } from "../../components/Icon";
import { formatCount } from "../../format";
import type { Hits } from "./types";
import type { Graph } from "./useGraph";

interface Props {
  graph: Graph;
  hits: Remote<Hits>;
  /** Stands for what is searched for. */
  query: string;
  /** False while this is a search whose first hit was shown before, as after a reload. */
  isNew: boolean;
}

/** Opens the way to the first hit, and steps through the others. */
export function SearchHits({ graph, hits, query, isNew }: Props) {
  const [index, setIndex] = useState(0);
  const answered = useRef(isNew ? "" : query);
  // Each hit starts from the groups that the user opened, so typing leaves no trail of open groups.
  const opened = useRef({ byUser: "", bySearch: null as string | null });
  const targets = hits.data?.targets ?? [];

  async function show(place: number) {
    const wrapped = (place + targets.length) % targets.length;
    const target = targets[wrapped];
    if (!target) return;
    setIndex(wrapped);
    const { open } = graph.settings;
    if (open.peek() !== opened.current.bySearch) opened.current.byUser = open.peek();
    await graph.reveal(target, opened.current.byUser);
    opened.current.bySearch = open.peek();
  }

  useEffect(() => {
    if (hits.loading || !hits.data || answered.current === query) return;
    answered.current = query;
    show(0);
  }, [hits.loading, hits.data, query]);

  const count = hits.data?.count ?? 0;
  const place = `${Math.min(index + 1, count)} of ${formatCount(count)} found`;
  return (
    <span class="graph-hits">
      <span role="status">{hits.error ?? (count ? place : hits.data && "Nothing found")}</span>
      {count > 0 && (
        <>
          <button
            type="button"
            class="button"
            aria-label="Previous hit"
            onClick={() => show(index - 1)}
          >
            <Icon name="arrow" turn={180} />
          </button>
          <button
            type="button"
            class="button"
            aria-label="Next hit"
            onClick={() => show(index + 1)}
          >
            <Icon name="arrow" />
          </button>
        </>
      )}
    </span>
  );
}
