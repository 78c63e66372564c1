// Switches between the views, and keeps what they show up to date.

import { get } from "./api.js";
import { byId, say } from "./dom.js";
import { showStale } from "./findings.js";
import { fetchMask, offerSamples, useInfo } from "./images.js";
import { showReview } from "./review.js";
import { showSilence, showTraffic } from "./traffic.js";

const POLL_MILLISECONDS = 2000;
let shown = null;

async function update() {
  try {
    const info = await get("info");
    const { zoo, calibration, rule, engine, precision, device, alpha } = info;
    if (shown !== `${calibration.id} ${alpha} ${rule}`) {
      await fetchMask(info);
      useInfo(info);
      await offerSamples();
      shown = `${calibration.id} ${alpha} ${rule}`;
    }
    say(byId("about"), `${zoo.name} zoo · ${rule} · ${engine} ${precision} on ${device} · ${calibration.id}`);
    if (!byId("traffic-view").hidden) await showTraffic(info);
    if (!byId("review-view").hidden) await showReview(info);
    await get("readyz");
    say(byId("trouble"), null);
  } catch (error) {
    say(byId("trouble"), error.message);
    showSilence(error);
    showStale();
  }
}

function showView() {
  const view = ["#traffic", "#review"].includes(location.hash) ? location.hash : "#images";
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
