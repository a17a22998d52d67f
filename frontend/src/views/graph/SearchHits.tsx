import { useEffect, useLayoutEffect, useReducer } from "preact/hooks";
import type { Remote } from "../../api/hooks";
import { Icon } from "../../components/Icon";
import { formatCount } from "../../format";
import { search, stepThroughHits } from "../../state/app";
import { keptPlace } from "../../state/places";
import type { Hits, Target } from "./types";
import type { Graph } from "./useGraph";

interface Props {
  graph: Graph;
  hits: Remote<Hits>;
  /** Stands for what is searched for. */
  query: string;
  /** False while this is a search whose first hit was shown before, as after a reload. */
  isNew: boolean;
  onShow(target: Target): void;
}

/** The hit that the user is at. */
export const searchPlace = () =>
  keptPlace("graph search", {
    query: "",
    target: undefined as Target | undefined,
    // Each hit starts from the groups that the user opened, so typing leaves no trail of others.
    openByUser: "",
    openBySearch: null as string | null,
  });

function indexOf(targets: Target[], at: Target): number {
  const sameBox = targets.findIndex(({ box }) => box !== undefined && box === at.box);
  if (sameBox >= 0) return sameBox;
  return targets.findIndex(({ op, layer }) => op === at.op && layer === at.layer);
}

/** Opens the way to the first hit, and steps through the others. */
export function SearchHits({ graph, hits, query, isNew, onShow }: Props) {
  const [, redraw] = useReducer<number, void>((count) => count + 1, 0);
  const place = searchPlace();
  const targets = hits.data?.targets ?? [];
  // In another part of the step, the hit may be none of these.
  const index = place.target ? indexOf(targets, place.target) : 0;

  async function show(wanted: number) {
    place.target = targets.at(wanted % targets.length);
    redraw();
    if (!place.target) return;
    onShow(place.target);
    const { open } = graph.settings;
    if (open.peek() !== place.openBySearch) place.openByUser = open.peek();
    const { target } = place;
    const box = await graph.reveal(target, place.openByUser);
    place.openBySearch = open.peek();
    // A hit in another part of the step has no box until it is drawn.
    if (place.target === target && box !== undefined && box !== target.box) {
      place.target = { ...target, box };
      onShow(place.target);
    }
  }

  const step = (by: number) => show(by > 0 ? index + 1 : Math.max(index, 0) - 1);
  useLayoutEffect(() => {
    stepThroughHits.current = (by) => !hits.loading && targets.length > 0 && step(by);
    return () => {
      stepThroughHits.current = null;
    };
  });

  useEffect(() => {
    if (!isNew && place.query !== query) Object.assign(place, { query, target: undefined });
    return () => {
      if (!search.peek().trim()) Object.assign(place, { query: "", target: undefined });
    };
  }, []);

  useEffect(() => {
    if (hits.loading || !hits.data || place.query === query) return;
    place.query = query;
    show(0);
  }, [hits.loading, hits.data, query]);

  const count = hits.data?.count ?? 0;
  const found = `${index < 0 ? "" : `${index + 1} of `}${formatCount(count)} found`;
  return (
    <span class="graph-hits">
      <span role="status">{hits.error ?? (count ? found : hits.data && "Nothing found")}</span>
      {count > 0 && (
        <>
          <button
            type="button"
            class="button"
            aria-label="Previous hit"
            title="Previous hit (Shift+Enter)"
            onClick={() => step(-1)}
          >
            <Icon name="arrow" turn={180} />
          </button>
          <button
            type="button"
            class="button"
            aria-label="Next hit"
            title="Next hit (Enter)"
            onClick={() => step(1)}
          >
            <Icon name="arrow" />
          </button>
        </>
      )}
    </span>
  );
}
