/** The worker's entry point. Layout is slow enough to freeze a page, so none runs there. */
import { layOutGroup } from "./group";
import type { GroupRequest, Reply } from "./protocol";

self.onmessage = ({ data }: MessageEvent<{ id: number; request: GroupRequest }>) => {
  let reply: Reply;
  try {
    reply = { id: data.id, layout: layOutGroup(data.request) };
  } catch (error) {
    reply = { id: data.id, error: String(error) };
  }
  self.postMessage(reply);
};
