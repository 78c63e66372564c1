// Switches between the views, and keeps what they show up to date.

import { get, getOfServer, ROOT } from "./api.js";
import { byId, say } from "./dom.js";
import { showStale } from "./findings.js";
import { showGates } from "./gates.js";
import { fetchMask, offerSamples, useInfo } from "./images.js";
import { showReview } from "./review.js";
import { showSilence, showTraffic } from "./traffic.js";

const POLL_MILLISECONDS = 2000;
let shown = null;

// A store's one gate opens on its images, and several on their table.
const { names } = await showGates().catch(() => ({ names: ["default"] }));
const named = String(names) !== "default";
const opening = named && location.pathname === ROOT ? "#gates" : "#images";

async function update() {
  try {
    if (!byId("gates-view").hidden) {
      await showGates();
      byId("gates").classList.remove("outdated");
      say(byId("about"), null);
      await getOfServer("readyz");
      return say(byId("trouble"), null);
    }
    const info = await get("info");
    const { zoo, calibration, rule, engine, precision, device, alpha } = info;
    if (shown !== `${calibration.id} ${alpha} ${rule}`) {
      await fetchMask(info);
      useInfo(info);
      await offerSamples();
      shown = `${calibration.id} ${alpha} ${rule}`;
    }
    say(byId("about"), `${named ? `gate ${info.gate} · ` : ""}${zoo.name} zoo · ${rule} · ${engine} ${precision} on ${device} · ${calibration.id}`);
    if (!byId("traffic-view").hidden) await showTraffic(info);
    if (!byId("review-view").hidden) await showReview(info);
    await getOfServer("readyz");
    say(byId("trouble"), null);
  } catch (error) {
    say(byId("trouble"), error.message);
    showSilence(error);
    showStale();
    byId("gates").classList.add("outdated");
  }
}

function showView() {
  const view = ["#gates", "#images", "#traffic", "#review"].includes(location.hash) ? location.hash : opening;
  for (const link of document.querySelectorAll("nav a")) {
    link.ariaCurrent = link.hash === view ? "page" : null;
    byId(`${link.hash.slice(1)}-view`).hidden = link.hash !== view;
  }
  return update();
}

window.onhashchange = showView;
await showView();
while (true) {
  await new Promise((resolve) => setTimeout(resolve, POLL_MILLISECONDS));
  if (!document.hidden) await update();
}
