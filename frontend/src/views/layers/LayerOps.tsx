import { useSnapshotData } from "../../api/hooks";
import { type OpSummary, PHASES } from "../../api/types";
import { Icon } from "../../components/Icon";
import { Loaded } from "../../components/Loaded";
import { AmongNames, NO_LAYER, OpLink, Path } from "../../components/Names";
import { TwiceAsFast } from "../../components/WhatIf";
import { capitalize, formatCount, formatShape, plural, UNKNOWN } from "../../format";
import { selectedOp } from "../../state/app";
import { showOps } from "../../state/opFilter";
import type { Layer } from "./tree";
import type { Contents } from "./types";

export function LayerOps({ layer, onClose }: { layer: Layer; onClose: () => void }) {
  const { name, is_own } = layer;
  const remote = useSnapshotData<Contents>("layer", { layer: name, own: is_own });
  const { data } = remote;
  return (
    <section class="layer-ops" aria-label="Ops of the layer" aria-busy={remote.loading}>
      <header>
        <h2>
          <Path name={name || NO_LAYER} />
        </h2>
        {data && (
          <span class="muted">
            <button
              type="button"
              class="link"
              onClick={() => showOps(is_own ? { own_layer: name } : { layer: name })}
            >
              {plural(data.op_count, is_own && name ? "own op" : "op")}
            </button>
            {data.unlisted_count > 0 &&
              `, ${formatCount(data.unlisted_count)} plumbing or minor ones not listed`}
          </span>
        )}
        {!is_own && layer.cost.self !== null && (
          <span class="what-if">
            <TwiceAsFast
              subject={{ kind: "layers", name }}
              question="What if it were twice as fast?"
            />
          </span>
        )}
        <button
          type="button"
          class="icon-button"
          aria-label="Close the layer's ops"
          onClick={onClose}
        >
          <Icon name="close" />
        </button>
      </header>
      <Loaded remote={remote}>
        {(contents) => (
          <AmongNames names={namesIn(contents)}>
            {" "}
            <div class="layer-ops-body" key={contents.name}>
              {contents.pairs.length > 0 && <Pairs pairs={contents.pairs} />}
              <div class="layer-ops-rest">
                {contents.variables.length > 0 && <Variables contents={contents} />}
                {PHASES.map((phase) => {
                  const ops = contents.unpaired.filter((op) => op.phase === phase);
                  const title =
                    phase === "backward"
                      ? "Backward ops without a forward op here"
                      : `${capitalize(phase)} ops`;
                  return (
                    ops.length > 0 && (
                      <div key={phase}>
                        <h3>{title}</h3>
                        <OpLinks ops={ops} />
                      </div>
                    )
                  );
                })}
              </div>
            </div>
          </AmongNames>
        )}
      </Loaded>
    </section>
  );
}

function namesIn({ pairs, unpaired, variables }: Contents): string[] {
  const paired = pairs.flatMap(({ forward, backward }) => [forward, ...backward]);
  return [...paired, ...unpaired, ...variables].map(({ name }) => name);
}

function OpLinks({ ops }: { ops: OpSummary[] }) {
  return (
    <ul>
      {ops.map((op) => (
        <li key={op.name}>
          <OpLink op={op} />
        </li>
      ))}
    </ul>
  );
}

function Pairs({ pairs }: Pick<Contents, "pairs">) {
  return (
    <table class="plain pairs">
      <thead>
        <tr>
          <th scope="col">Forward op</th>
          <th scope="col">Its backward ops</th>
        </tr>
      </thead>
      <tbody>
        {pairs.map(({ forward, backward }) => (
          <tr key={forward.name}>
            <td>
              <OpLink op={forward} />
            </td>
            <td>
              {backward.length > 0 ? (
                <OpLinks ops={backward} />
              ) : (
                <span class="none muted">{UNKNOWN}</span>
              )}
            </td>
          </tr>
        ))}
      </tbody>
    </table>
  );
}

function Variables({ contents: { variables, variable_count } }: { contents: Contents }) {
  return (
    <div>
      <h3>
        Variables{" "}
        {variable_count > variables.length &&
          `(${variables.length} of ${formatCount(variable_count)})`}
      </h3>
      <ul>
        {variables.map((variable, index) => (
          <li key={index}>
            <button
              type="button"
              class="row-button"
              disabled={variable.op === null}
              onClick={() => {
                selectedOp.value = variable.op ?? "";
              }}
            >
              <Path name={variable.name} />
              <span class="amount muted">{variable.shape && formatShape(variable.shape)}</span>
              <span class={variable.status === "no_gradient" ? "warning" : "muted"}>
                {variable.role}
              </span>
            </button>
          </li>
        ))}
      </ul>
    </div>
  );
}
