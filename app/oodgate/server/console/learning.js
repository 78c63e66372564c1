// From the labels to a version in service: learn, compare, activate, and roll back.

import { admin } from "./api.js";
import { byId, html, share } from "./dom.js";
import { picture } from "./tile.js";

const BUTTONS = ["learn", "compare", "activate", "rollback"];
const SHOWN = 12;
let learnt = null;

const paragraphs = (lines, kind = "") => lines.map((line) => html("p", { class: kind }, line));

function describe([name, { first, second, changes, left_out }]) {
  const changed = [true, false].flatMap((flagged) => {
    const images = changes.filter((x) => x.flagged === flagged);
    return images.length === 0 ? [] : [
      html("p", {}, `Newly ${flagged ? "flagged" : "passed"}: ${images.length}`),
      html("div", { class: "changes" }, images.slice(0, SHOWN).map((x) => picture({ id: x.image }, 96))),
    ];
  });
  return html("div", {}, html("h3", {}, `Records: ${name}`),
    first.of > 0 && html("p", {}, `Flagged now: ${share(first)}`, html("br"), `By the new version: ${share(second)}`),
    left_out > 0 && html("p", { class: "quiet" }, `Left out, since a version has seen them: ${left_out}`), changed);
}

const ACTIONS = {
  async learn() {
    const reply = await admin("POST", "learn");
    learnt = reply.calibration;
    return [...paragraphs([`Version ${learnt} is stored, and not active.`]), ...paragraphs(reply.notes, "quiet")];
  },
  async compare() {
    const { sets, warnings } = await admin("POST", `calibrations/${learnt}/compare`);
    return [...paragraphs(warnings, "problem"), ...Object.entries(sets).map(describe)];
  },
  activate: () => swap(`calibrations/${learnt}/activate?note=learnt+in+the+console`),
  rollback: () => swap("calibrations/rollback"),
};

async function swap(path) {
  const { calibration, active, warnings = [] } = await admin("POST", path);
  if (active && calibration === learnt) learnt = null;
  const words = active ? `Version ${calibration} is active.` : "Another version was activated meanwhile.";
  return [...paragraphs([words]), ...paragraphs(warnings, "problem")];
}

/** `saved` gives a promise that the labels on their way have arrived. */
export function offerLearning(saved) {
  const rollback = byId("rollback");
  const disarm = (rollback.onblur = () => (rollback.textContent = "Roll back"));
  for (const name of BUTTONS) {
    byId(name).onclick = async () => {
      if (name === "rollback" && rollback.textContent === "Roll back") {
        rollback.textContent = "Roll back on every replica?";
        return;
      }
      disarm();
      for (const x of BUTTONS) byId(x).disabled = true;
      byId("outcome").replaceChildren(...paragraphs(["Working…"], "quiet"));
      await saved();
      byId("outcome").replaceChildren(...await ACTIONS[name]().catch((error) => paragraphs([error.message], "problem")));
      for (const x of BUTTONS) byId(x).disabled = false;
      byId("compare").hidden = byId("activate").hidden = !learnt;
    };
  }
}
