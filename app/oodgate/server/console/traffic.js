// The view of live traffic: the flagged rate, drift, and the store's versions.

import { get } from "./api.js";
import { histogram, rateChart } from "./charts.js";
import { byId, html, percent, say } from "./dom.js";

const READINGS = 150;
let readings = [];
let version = null;

function describe(drift) {
  if (drift.images === 0) return "No images have been judged under this calibration yet.";
  const [low, high] = drift.expected_rate.map(percent);
  return `${drift.flagged} of the last ${drift.images} images were flagged on ${drift.scope}: ` +
    `${percent(drift.flagged_rate)}, against an alpha of ${percent(drift.alpha)}. ` +
    `Traffic like the calibration images gives ${low} to ${high}, the shaded band.`;
}

export function showDrift(drift) {
  if (version !== drift.calibration) [readings, version] = [[], drift.calibration];
  readings.push(drift.flagged_rate);
  if (readings.length > READINGS) readings.shift();
  const [words, kind] = drift.alarm ? ["Drift alarm", "ood"]
    : drift.alarm_rate === null ? ["Too few images to tell", ""] : ["No drift", "id"];
  say(byId("drift-state"), words);
  byId("drift-state").className = `badge ${kind}`;
  say(byId("drift-words"), describe(drift));
  byId("rate").replaceChildren(rateChart(readings, READINGS, drift));
  byId("histograms").replaceChildren(...Object.entries(drift.histograms).map((x) => histogram(...x)));
}

export async function showVersions({ store }) {
  const unloaded = store.load_error && `Calibration ${store.failed_calibration} does not load: ${store.load_error}`;
  try {
    const { serving, calibrations } = await get("calibrations");
    const rows = calibrations.reverse().map((x) => {
      const state = [x.id === serving && "serving", x.active && "active", x.error].filter(Boolean).join(", ");
      const cells = [x.id, state, new Date(x.stored).toLocaleString(), x.zoo, x.reference_images, x.calibration_images, x.parent, x.note];
      return html("tr", {}, cells.map((cell) => html("td", {}, String(cell ?? ""))));
    });
    // Rows that have not changed stay, so that an id can be selected and copied.
    if (rows.map((row) => row.textContent).join("") !== byId("versions").textContent) {
      byId("versions").replaceChildren(...rows);
    }
    say(byId("store-trouble"), unloaded ?? store.error);
  } catch (error) {
    say(byId("store-trouble"), error.message);
  }
}
