// The view in which records are reviewed: the key, the filters and pages, and the findings.

import { admin, hasAdminKey, useAdminKey } from "./api.js";
import { byId, html, percent, plural, say, share } from "./dom.js";
import { Grid } from "./labelling.js";
import { offerLearning } from "./learning.js";

const PAGE = 60;
const FINDINGS_MILLISECONDS = 600;

let info;
let cursors = [null]; // where each page up to this one begins
let next = null;
let asked = 0;
let timer;
let trouble = null;

const grid = new Grid(() => {
  clearTimeout(timer);
  timer = setTimeout(() => showFindings().catch(fail), FINDINGS_MILLISECONDS);
}, (error) => fail(error, "The change was not saved. "));

function fail(error, lead = "") {
  trouble = lead + (error.status === 401 ? "The gate refused the admin key." : error.message);
  if (error.status === 404 && byId("review").hidden) trouble = "This gate has no admin key, so nothing can show its records.";
  say(byId("review-trouble"), trouble);
  if (error.status === 401) [byId("admin-form").hidden, byId("review").hidden] = [false, true];
}

export async function showReview(latest) {
  const first = !info?.recording;
  info = latest;
  byId("review-off").hidden = Boolean(info.recording);
  if (!info.recording) return;
  say(byId("review-trouble"), trouble ?? (info.recording.error && `Records are being dropped: ${info.recording.error}`));
  if (first) byId("admin-form").hidden = hasAdminKey();
  if (hasAdminKey() && byId("admin-form").hidden && (byId("review").hidden || grid.tiles.length === 0)) await load();
}

async function load(focus = false) {
  const { kind, label, version, grouped } = byId("filters").elements;
  const query = [kind.value, label.value, version.value && `calibration=${info.calibration.id}`,
    cursors.at(-1) && `before=${cursors.at(-1)}`, `limit=${PAGE}`];
  const mine = (asked += 1);
  try {
    await grid.saving;
    const page = await admin("GET", `records?${query.filter(Boolean).join("&")}`);
    if (mine !== asked) return;
    [byId("admin-form").hidden, byId("review").hidden] = [true, false];
    say(byId("review-trouble"), (trouble = null));
    grid.show(page.records, grouped.checked);
    if (focus) grid.moveTo(grid.current);
    next = page.next;
    byId("older").disabled = !next;
    byId("newer").disabled = cursors.length === 1;
    await showFindings();
  } catch (error) {
    fail(error);
  }
}

async function showFindings() {
  const { records, counts, flagged_but_normal, rates, skipped } = await admin("GET", "records/summary");
  const labelled = counts.filter((x) => x.label).reduce((sum, x) => sum + x.records, 0);
  const versions = rates.slice(0, 2).map((x) => html("p", {},
    html("b", {}, x.calibration === info.calibration.id ? "The version serving" : `Version ${x.calibration}`),
    `, at alpha ${percent(x.alpha)}`, html("br"),
    `False alarms: ${share(x.false_alarms)}`, html("br"), `Misses: ${share(x.misses)}`));
  const advice = skipped ? `Label the ${plural(skipped, "flagged record")} left in the uniform sample, so that the rest of it counts.`
    : rates.length ? "These come from the parts of the uniform sample that are labelled without a gap. The ranges hold 95 times in 100."
    : "For false alarms and misses, show the uniform sample, and label 20 or more without a gap.";
  byId("findings").replaceChildren(
    html("p", {}, `${labelled} of ${plural(records, "record")} labelled. Flagged, yet normal: ${share(flagged_but_normal)}.`),
    ...versions, html("p", { class: "quiet" }, advice));
}

function restart(event, focus = false) {
  event.preventDefault();
  cursors = [null];
  load(focus);
}

byId("admin-form").onsubmit = (event) => {
  useAdminKey(byId("admin-key").value.trim());
  event.target.reset();
  restart(event, true);
};
byId("filters").onchange = restart;
byId("filters").onsubmit = (event) => restart(event, true);
byId("older").onclick = () => {
  cursors.push(next);
  byId("older").disabled = true;
  load(true);
};
byId("newer").onclick = () => {
  if (cursors.length > 1) cursors.pop();
  load(true);
};
for (const button of byId("actions").children) button.onclick = () => grid.press(button.dataset.key);
document.addEventListener("keydown", (event) => {
  const undo = event.key === "z" && (event.ctrlKey || event.metaKey);
  const elsewhere = !byId("review").checkVisibility() || event.target.matches("select, input:not([type=checkbox])");
  if (elsewhere || (!undo && (event.ctrlKey || event.metaKey || event.altKey))) return;
  const key = undo ? "u" : event.key.toLowerCase();
  if (key === "]" || key === "[") byId(key === "]" ? "older" : "newer").click();
  else if (grid.press(key)) event.preventDefault();
});
window.addEventListener("beforeunload", (event) => grid.unsaved && event.preventDefault());
offerLearning(() => grid.saving);
