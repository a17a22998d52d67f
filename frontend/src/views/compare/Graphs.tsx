/** The two graphs side by side. What is picked in one is shown in the other. */
import { useEffect, useMemo, useRef } from "preact/hooks";
import { useData } from "../../api/hooks";
import { Segmented } from "../../components/Segmented";
import { reloads } from "../../state/app";
import { Swatch } from "../graph/colouring";
import { GraphCanvas } from "../graph/GraphCanvas";
import { SCOPES, type Target } from "../graph/types";
import { useGraph } from "../graph/useGraph";
import { Flag } from "./Flag";
import { colorOf, KEYS, painter } from "./paints";
import { currentPick, plumbing, SIDES, scope, setPick, sideParams, stored } from "./state";
import type { Marks, Overview, Row, SideName } from "./types";

export function GraphControls() {
  return (
    <>
      <Segmented
        label="Part of the step"
        value={scope.value || "forward"}
        options={SCOPES}
        onChange={(value) => {
          scope.value = value;
        }}
      />
      <Flag
        label="Plumbing"
        help="Constants, variable reads, identities and control edges"
        flag={plumbing}
      />
      <span class="legend">
        {KEYS.map((key) => (
          <Swatch key={key} color={colorOf(key)}>
            {key}
          </Swatch>
        ))}
      </span>
    </>
  );
}

/** `picked` is the row of the pick, once the server has said what its partner is. */
export function Graphs({ sides, picked }: { sides: Overview; picked: Row | null }) {
  const marks = useData<Marks>("compare_marks", sideParams(sides), reloads.value);
  return (
    <div class="compare-graphs" aria-busy={marks.loading}>
      {SIDES.map((side) => (
        <SideGraph key={side} side={side} sides={sides} marks={marks.data} picked={picked} />
      ))}
    </div>
  );
}

interface Props {
  side: SideName;
  sides: Overview;
  marks?: Marks;
  picked: Row | null;
}

function SideGraph({ side, sides, marks, picked }: Props) {
  const { open, position } = stored[side];
  const { run, snapshot, label } = sides[side];
  const graph = useGraph({ run, snapshot }, reloads.value, { scope, plumbing, open });
  const paint = useMemo(() => painter(marks, side), [marks, side]);
  const pick = currentPick();
  const name = pick?.side === side ? pick.name : picked?.[side];
  const selection: Target = pick && name ? { [pick.kind]: name } : {};

  // What was clicked in this graph is in sight already.
  const clicked = useRef<string | undefined>(undefined);
  useEffect(() => {
    if (name && name !== clicked.current) graph.reveal(selection);
    clicked.current = undefined;
  }, [pick?.kind, name]);

  function select({ op, layer }: Target): void {
    clicked.current = op ?? layer;
    if (clicked.current) setPick({ side, kind: op ? "op" : "layer", name: clicked.current });
  }

  const letter = side.toUpperCase();
  return (
    <section aria-label={`Side ${letter}`}>
      <h3 class="clipped">
        <strong>{letter}</strong> {label}
      </h3>
      <GraphCanvas
        label={`Graph of ${letter}`}
        graph={graph}
        paint={paint}
        selection={selection}
        onSelect={select}
        trace={false}
        position={position}
      />
    </section>
  );
}
