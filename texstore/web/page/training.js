// Follow a retraining run, whichever view is open. Each step is announced as a "training" event.

import { ask } from "./api.js";
import { h } from "./dom.js";
import { here } from "./route.js";
import { complain, toast } from "./toast.js";

const POLL = 400;
let following = false;

export async function follow(progress) {
  if (following || progress.state !== "running") return;
  const light = document.getElementById("training");
  following = true;
  light.hidden = false;
  try {
    while (progress.state === "running") {
      dispatchEvent(new CustomEvent("training", { detail: progress }));
      await new Promise((done) => setTimeout(done, POLL));
      progress = await ask("api/retrain");
    }
    const outcome = progress.state === "done" ? "The model is retrained." : "Retraining failed.";
    if (here().path !== "/teach") toast(outcome, h("a", { href: "#/teach" }, "See the result"));
  } catch (error) {
    progress = { ...progress, state: "failed", report: [error.message] };
    complain(error);
  }
  following = false;
  light.hidden = true;
  dispatchEvent(new CustomEvent("training", { detail: progress }));
}

export const retrain = () => ask("api/retrain", { method: "POST" }).then(follow, complain);
