import { routeUrl } from "../../api/client";
import type { GroupLayout, GroupRequest, Reply } from "../../workers/protocol";

const REMEMBERED = 500;

const waiting = new Map<number, (reply: Reply) => void>();
const layouts = new Map<string, Promise<GroupLayout>>();
let worker: Worker | undefined;
let nextId = 0;

/** Call it early, so that the worker loads while the graph does. */
export function startWorker(): Worker {
  if (worker) return worker;
  worker = new Worker(routeUrl("layout_worker.js"));
  worker.onmessage = ({ data }: MessageEvent<Reply>) => waiting.get(data.id)?.(data);
  worker.onerror = () => {
    worker = undefined;
    for (const [id, answer] of waiting) answer({ id, error: "its worker did not start" });
  };
  return worker;
}

/** Groups of the same build share a layout, and so do those that a change leaves alone. */
export function layOut(request: GroupRequest): Promise<GroupLayout> {
  const key = JSON.stringify(request);
  const known = layouts.get(key);
  if (known) return known;
  const id = nextId++;
  const layout = new Promise<GroupLayout>((resolve, reject) => {
    waiting.set(id, (reply) => {
      waiting.delete(id);
      if ("layout" in reply) return resolve(reply.layout);
      layouts.delete(key);
      reject(new Error(`The graph's layout failed: ${reply.error}`));
    });
    startWorker().postMessage({ id, request });
  });
  if (layouts.size >= REMEMBERED) layouts.clear();
  layouts.set(key, layout);
  return layout;
}
