/** The state of one drawing: which groups are open, their content, and the scene that they make. */
import { batch, type Signal } from "@preact/signals";
import { useEffect, useMemo, useRef, useState } from "preact/hooks";
import { fetchJson, type Params, routeUrl } from "../../api/client";
import { readChoices, withChoices } from "../../state/lists";
import { startWorker } from "./layoutClient";
import { buildScene, type Scene } from "./scene";
import type { Box, GraphData, Group, Scope, Target } from "./types";

const GROUPS_PER_REQUEST = 40;

/** Strings, so that they can live in the URL. "" is the default. */
export interface GraphSettings {
  scope: Signal<string>;
  /** "1" draws constants, reads, identities and control edges. */
  plumbing: Signal<string>;
  /** A JSON object that says of a group's id whether the user opened or closed it. */
  open: Signal<string>;
}

/** What the camera should do about a box when the scene appears. */
export interface Focus {
  id: string;
  /** "stay": keep it where it is on the screen. "show": go to it. "home": start over. */
  action: "stay" | "show" | "home";
}

export interface Drawing {
  data: GraphData;
  scene: Scene;
  /** For further requests about the same boxes. */
  params: Params;
  focus: Focus | null;
}

export interface Graph {
  settings: GraphSettings;
  /** While `busy`, this is still the previous one. */
  drawing?: Drawing;
  error?: string;
  busy: boolean;
  toggle(box: Box, open: boolean): void;
  /** Back to the groups and the position that it started with. */
  reset(): void;
  /** Opens the groups of a path but for the last, and goes to that. */
  showPath(path: string[]): void;
  /** Finds an op or a layer, in another scope if need be. `from` replaces the open groups. */
  reveal(target: Target, from?: string): Promise<void>;
}

interface Content {
  first: Promise<GraphData>;
  groups: Map<string, Group | undefined>;
}

async function draw(content: Content, params: Params, chosen: Map<string, boolean>) {
  const data = await content.first;
  for (const group of data.groups) content.groups.set(group.id, group);
  const missing = [...chosen.keys()].filter((id) => chosen.get(id) && !content.groups.has(id));
  while (missing.length) {
    const ids = missing.splice(0, GROUPS_PER_REQUEST);
    const url = routeUrl("graph", { ...params, open: JSON.stringify(ids) });
    const { groups } = await fetchJson<GraphData>(url);
    for (const id of ids)
      content.groups.set(
        id,
        groups.find((group) => group.id === id),
      );
  }
  const isOpen = (id: string) => chosen.get(id) ?? data.groups.some((group) => group.id === id);
  const root = data.groups[0] as Group;
  const scene = await buildScene(root, (id) => (isOpen(id) ? content.groups.get(id) : undefined));
  return { data, scene, params: { ...params, scope: data.scope } };
}

/** `snapshot` holds run, snapshot and step. A new `revision` fetches everything again. */
export function useGraph(snapshot: Params, revision: number, settings: GraphSettings): Graph {
  const params = { ...snapshot, scope: settings.scope.value, plumbing: settings.plumbing.value };
  const url = routeUrl("graph", params);
  const open = settings.open.value;
  const [moves, setMoves] = useState(0);
  const wanted = `${revision} ${moves} ${url} ${open}`;
  const [state, setState] = useState<{ drawing?: Drawing; error?: string; answered?: string }>({});
  const focus = useRef<Focus | null>(null);
  const reveals = useRef(0);

  const content = useMemo<Content>(() => {
    startWorker();
    return { first: fetchJson<GraphData>(url), groups: new Map() };
  }, [url, revision]);

  useEffect(() => {
    let current = true;
    draw(content, params, readChoices(open)).then(
      (drawn) => {
        if (!current) return;
        setState({ drawing: { ...drawn, focus: focus.current }, answered: wanted });
        focus.current = null;
      },
      (error: Error) => current && setState({ error: error.message, answered: wanted }),
    );
    return () => {
      current = false;
    };
  }, [wanted]);

  function showPath(path: string[], from = settings.open.peek()): void {
    focus.current = { id: path.at(-1) ?? "", action: "show" };
    settings.open.value = withChoices(from, path.slice(0, -1), true);
    setMoves((count) => count + 1);
  }

  return {
    settings,
    drawing: state.drawing,
    error: state.error,
    busy: state.answered !== wanted,
    toggle(box, isOpen) {
      focus.current = { id: box.id, action: "stay" };
      settings.open.value = withChoices(
        settings.open.peek(),
        isOpen ? box.opens : [box.id],
        isOpen,
      );
    },
    reset() {
      focus.current = { id: "", action: "home" };
      settings.open.value = "";
      setMoves((count) => count + 1);
    },
    showPath,
    async reveal(target, from) {
      const turn = ++reveals.current;
      type Found = { scope: Scope; plumbing: boolean; path: string[] };
      const locate = routeUrl("graph_locate", { ...params, ...target });
      // A selection can outlive its snapshot, and the op panel says so already.
      const found = await fetchJson<Found>(locate).catch(() => null);
      const shown = await content.first.catch(() => null);
      if (!found?.path.length || turn !== reveals.current) return;
      batch(() => {
        if (found.scope !== shown?.scope) settings.scope.value = found.scope;
        if (found.plumbing) settings.plumbing.value = "1";
        showPath(found.path, from);
      });
    },
  };
}
