import { useState } from "preact/hooks";
import { fetchFile, type Params, routeUrl } from "../api/client";
import { useSnapshotData } from "../api/hooks";
import { download } from "../components/download";
import { Icon } from "../components/Icon";
import { Failure } from "../components/Loaded";
import { Menu } from "../components/Menu";
import { plural } from "../format";
import { opened, snapshotParams, step, view } from "../state/app";
import { filterParams } from "../state/opFilter";
import { currentSides, sideParams } from "../views/compare/state";
import { groupBy } from "../views/ops/state";

export function ExportMenu() {
  const label = (
    <>
      <Icon name="download" />
      Export
    </>
  );
  return <Menu label={label}>{(close) => <Downloads close={close} />}</Menu>;
}

function Downloads({ close }: { close: () => void }) {
  const filtered = useSnapshotData<{ row_count: number }>("ops", {
    ...filterParams.value,
    limit: 0,
  });
  const [status, setStatus] = useState<{ fetching?: string; failure?: string }>({});

  async function save(url: string) {
    setStatus({ fetching: url });
    try {
      const file = await fetchFile(url);
      download(file, file.name);
      close();
    } catch (error) {
      setStatus({ failure: (error as Error).message });
    }
  }

  // A link all the same, so that its address can be copied for a script.
  const item = (label: string, url: string) => (
    <a
      key={label}
      class="row-button"
      href={url}
      onClick={(event) => {
        event.preventDefault();
        if (!status.fetching) save(url);
      }}
    >
      {label}
      {status.fetching === url && <span class="amount muted">preparing…</span>}
    </a>
  );
  const exportUrl = (format: string, params: Params) =>
    routeUrl("export", { ...snapshotParams.value, ...params, format });
  const links = (params: Params, suffix: string) =>
    ["json", "csv"].map((format) => item(format.toUpperCase() + suffix, exportUrl(format, params)));

  return (
    <div class="downloads">
      <h2>To send</h2>
      <p class="muted">One file that opens offline</p>
      {item("HTML report", exportUrl("html", { step: null }))}
      {view.value === "compare" &&
        item(
          "HTML report of the comparison",
          routeUrl("compare_report", sideParams(currentSides())),
        )}
      <h2>Whole snapshot</h2>
      <p class="muted">
        {plural(opened.value?.op_count ?? 0, "op")}
        {opened.value?.rank != null && ` of rank ${opened.value.rank}`}
      </p>
      {links({ step: null }, "")}
      <h2>As filtered in Ops</h2>
      <p class="muted">
        {filtered.error ?? (filtered.data ? plural(filtered.data.row_count, "op") : "…")}
        {step.value && ", one step"}
      </p>
      {!filtered.error && links({ ...filterParams.value, group: groupBy.value }, ", filtered")}
      {status.failure && <Failure message={status.failure} />}
    </div>
  );
}
