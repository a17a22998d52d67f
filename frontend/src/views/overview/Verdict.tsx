/** Why the step takes as long as it does: one sentence, its parts as one bar, and the fixes. */
import { link } from "../../components/link";
import { Fix } from "../../components/Notice";
import { formatShare, formatTime, plural } from "../../format";
import { opened, step, view } from "../../state/app";
import { showOps } from "../../state/opFilter";
import { PartLabel, partColor } from "../timeline/parts";
import type { Cause, Part, Speed } from "./types";

export function Verdict({ speed, fixCount }: { speed: Speed; fixCount: number }) {
  const isPicked = !!step.value && (opened.value?.steps.length ?? 0) > 1;
  const fixes = fixCount === 0 ? "" : fixCount === 1 ? ", and the fix" : ", and the fixes";
  return (
    <section class="card verdict" aria-label="Verdict">
      <h2>{speed.verdict}</h2>
      {speed.parts.length > 0 && <PartsBar parts={speed.parts} />}
      {speed.remarks.length > 0 && (
        <p class="muted">
          {speed.remarks.join(" ")}{" "}
          {isPicked &&
            link(`Show all steps${fixes}`, () => {
              step.value = "";
            })}
        </p>
      )}
      {speed.causes.length > 0 && (
        <ol class="causes" aria-label="Fixes, the largest saving first">
          {speed.causes.map((cause) => (
            <CauseItem key={cause.index} cause={cause} />
          ))}
        </ol>
      )}
    </section>
  );
}

function PartsBar({ parts }: { parts: Part[] }) {
  const describe = ({ label, us }: Part) => `${label} ${formatTime(us)}`;
  return (
    <>
      <button
        type="button"
        class="parts-bar"
        aria-label={`Parts of the step: ${parts.map(describe).join(", ")}. Show the timeline.`}
        onClick={() => {
          view.value = "timeline";
        }}
      >
        {parts.map((each) => (
          <span
            key={each.part}
            title={describe(each)}
            style={{ flexGrow: each.share, background: partColor(each.part) }}
          />
        ))}
      </button>
      <ul class="parts-legend">
        {parts.map(({ part, label, help, us, share }) => (
          <li key={part} title={help}>
            <PartLabel part={part} label={label} /> <strong>{formatTime(us)}</strong>{" "}
            <span class="muted">{formatShare(share)}</span>
          </li>
        ))}
      </ul>
    </>
  );
}

function CauseItem({ cause }: { cause: Cause }) {
  return (
    <li>
      <div class="saving">
        <span class="muted">Saves about</span>
        <strong>{cause.saving}</strong>
        <small class="muted">{Math.round(100 * cause.share)}% of the step</small>
      </div>
      <div class="advice">
        <p>
          {cause.detail && `${cause.detail} `}
          {cause.op_count > 0 && (
            <button
              type="button"
              class="link"
              onClick={() => showOps({ finding: String(cause.index) })}
            >
              Show {plural(cause.op_count, "op")}
            </button>
          )}{" "}
          {cause.ranks.length > 0 &&
            opened.value?.has_ranks &&
            link("Compare the ranks", () => {
              view.value = "ranks";
            })}
        </p>
        <div class="fix muted">
          <Fix text={cause.fix} />
        </div>
      </div>
    </li>
  );
}
