import "./overview.css";
import { useSnapshotData } from "../../api/hooks";
import { PHASES } from "../../api/types";
import { Card } from "../../components/Card";
import { Findings } from "../../components/Findings";
import { Loaded } from "../../components/Loaded";
import { NoOps, NoTiming } from "../../components/Notice";
import { PhaseLegend } from "../../components/Phase";
import { StepChart } from "../../components/StepChart";
import { allFindings, searchParams } from "../../state/app";
import { showOps } from "../../state/opFilter";
import { Costliest } from "./Costliest";
import { Figures } from "./Figures";
import { PhaseSplit } from "./PhaseSplit";
import type { Overview } from "./types";

export function OverviewView() {
  const remote = useSnapshotData<Overview>("overview", searchParams.value);
  const hasWarning = allFindings.value.some((finding) => finding.severity === "warning");
  return (
    <Loaded remote={remote}>
      {(overview) => (
        <div class="cards overview" aria-busy={remote.loading}>
          {overview.op_count === 0 ? <NoOps /> : <Times overview={overview} />}
          {hasWarning && <FindingsCard />}
          {overview.op_count > 0 && <Costliest overview={overview} />}
          {!hasWarning && <FindingsCard />}
        </div>
      )}
    </Loaded>
  );
}

function Times({ overview }: { overview: Overview }) {
  const phases = PHASES.filter((phase) => overview.step_phases[phase]);
  const legend = (
    <span class="legend">
      <PhaseLegend phases={phases} />
      {overview.wall_time && <span class="wall-key">Wall time</span>}
    </span>
  );
  return (
    <>
      <Figures overview={overview} />
      <div class="card-row">
        <PhaseSplit overview={overview} />
        {overview.op_time ? (
          <Card title="Time per step" note={legend}>
            <StepChart
              label="Op time by phase, and wall time, in each step"
              series={overview.step_phases}
              withWallTime
            />
          </Card>
        ) : (
          <div class="card">
            <NoTiming />
          </div>
        )}
      </div>
    </>
  );
}

function FindingsCard() {
  const findings = allFindings.value;
  return (
    <Card title="Findings" class="findings-card">
      {findings.length === 0 ? (
        <p class="muted">Nothing to report about this model or its logs.</p>
      ) : (
        <Findings findings={findings} onShowOps={(index) => showOps({ finding: String(index) })} />
      )}
    </Card>
  );
}
