/** The state of one drawing: which groups are open, their content, and the scene that they make. */
import { batch, type Signal } from "@preact/signals";
import { useEffect, useMemo, useRef, useState } from "preact/hooks";
import { fetchJson, type Params, routeUrl } from "../../api/client";
import { readChoices, withChoices } from "../../state/lists";
import { layOut, startWorker } from "./layoutClient";
import { buildScene, type LayOut, type Scene } from "./scene";
import type { Box, Found, GraphData, Group, Scope, Target } from "./types";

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
  /** After an error, which leaves the previous drawing in place. */
  retry(): void;
  toggle(box: Box, open: boolean): void;
  /** Back to the groups and the position that it started with. */
  reset(): void;
  /** Opens the groups of a path but for the last, and goes to that. */
  showPath(path: string[]): void;
  /** Goes to an op or a layer in any scope, and gives its box. `from` replaces the open groups. */
  reveal(target: Target, from?: string): Promise<string | undefined>;
  /** Draws another part of the step, and goes to what is nearest to `target` in it. */
  changeScope(scope: Scope, target?: Target): Promise<void>;
}

/** Where groups and their layouts come from. A report holds its own. */
export interface GraphSource {
  groups(params: Params, ids?: string[]): Promise<GraphData>;
  layOut: LayOut;
}

const SERVER: GraphSource = {
  groups(params, ids) {
    startWorker();
    return fetchJson(routeUrl("graph", { ...params, open: ids && JSON.stringify(ids) }));
  },
  layOut,
};

interface Content {
  source: GraphSource;
  first: Promise<GraphData>;
  groups: Map<string, Group | undefined>;
}

/** The layers that are open in one pass open in the other too. Their ids start with the pass. */
function mirrored(open: string, from: Scope | undefined, to: Scope): string {
  if (from === "step" || to === "step") return open;
  const ids = [...readChoices(open)].filter(([id, isOpen]) => isOpen && id.startsWith(`${from}:`));
  return withChoices(
    open,
    ids.map(([id]) => id.replace(`${from}:`, `${to}:`)),
    true,
  );
}

async function draw(content: Content, params: Params, chosen: Map<string, boolean>) {
  const data = await content.first;
  for (const group of data.groups) content.groups.set(group.id, group);
  const missing = [...chosen.keys()].filter((id) => chosen.get(id) && !content.groups.has(id));
  while (missing.length) {
    const ids = missing.splice(0, GROUPS_PER_REQUEST);
    const { groups } = await content.source.groups(params, ids);
    for (const id of ids)
      content.groups.set(
        id,
        groups.find((group) => group.id === id),
      );
  }
  const isOpen = (id: string) => chosen.get(id) ?? data.groups.some((group) => group.id === id);
  const root = data.groups[0] as Group;
  const scene = await buildScene(
    root,
    (id) => (isOpen(id) ? content.groups.get(id) : undefined),
    content.source.layOut,
  );
  return { data, scene, params: { ...params, scope: data.scope } };
}

/** `snapshot` holds run, snapshot and step. A new `revision` fetches everything again. */
export function useGraph(
  snapshot: Params,
  revision: number,
  settings: GraphSettings,
  source = SERVER,
): Graph {
  const params = { ...snapshot, scope: settings.scope.value, plumbing: settings.plumbing.value };
  const [tries, setTries] = useState(0);
  const asked = JSON.stringify([revision, tries, params]);
  const open = settings.open.value;
  const [moves, setMoves] = useState(0);
  const wanted = `${asked} ${moves} ${open}`;
  const [state, setState] = useState<{ drawing?: Drawing; error?: string; answered?: string }>({});
  const focus = useRef<Focus | null>(null);
  const reveals = useRef(0);

  const content = useMemo<Content>(
    () => ({ source, first: source.groups(params), groups: new Map() }),
    [asked],
  );

  useEffect(() => {
    let current = true;
    draw(content, params, readChoices(open)).then(
      (drawn) => {
        if (!current) return;
        setState({ drawing: { ...drawn, focus: focus.current }, answered: wanted });
        focus.current = null;
      },
      (error: Error) =>
        current && setState(({ drawing }) => ({ drawing, error: error.message, answered: wanted })),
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

  /** A selection can outlive its snapshot, and the op panel says so already. */
  async function locate(asking: Params): Promise<Found | null> {
    const turn = ++reveals.current;
    const url = routeUrl("graph_locate", { ...params, ...asking });
    const found = await fetchJson<Found>(url).catch(() => null);
    return turn === reveals.current && found?.path.length ? found : null;
  }

  return {
    settings,
    drawing: state.drawing,
    error: state.answered === wanted ? state.error : undefined,
    retry: () => setTries(tries + 1),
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
      const shown = await content.first.catch(() => null);
      const found = await locate({ ...target, in_scope: !!target.box });
      if (!found) return undefined;
      batch(() => {
        if (found.scope !== shown?.scope) settings.scope.value = found.scope;
        if (found.plumbing) settings.plumbing.value = "1";
        showPath(found.path, from);
      });
      return found.path.at(-1);
    },
    async changeScope(scope, target) {
      const found = target ? await locate({ ...target, scope, in_scope: true }) : null;
      batch(() => {
        settings.scope.value = scope;
        settings.open.value = mirrored(settings.open.peek(), state.drawing?.data.scope, scope);
        if (found) showPath(found.path);
      });
    },
  };
}
