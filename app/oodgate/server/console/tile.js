// One record: its tile in the grid, and its larger view beside that.

import { thumbnail } from "./api.js";
import { html, short } from "./dom.js";
import { heatOutlines } from "./outlines.js";

/** The upright image, with outlines if it has a heatmap. */
export function picture({ id, heatmap }, side, signal) {
  const image = html("img", { alt: "" });
  const frame = html("div", { class: "frame" }, image);
  image.onload = () => {
    URL.revokeObjectURL(image.src);
    frame.style.setProperty("--shape", image.naturalWidth / image.naturalHeight);
    if (heatmap) frame.append(heatOutlines(heatmap));
  };
  thumbnail(id, side, signal).then(
    (blob) => (image.src = URL.createObjectURL(blob)),
    () => frame.replaceChildren(html("span", { class: "quiet" }, "No preview")));
  return html("div", { class: "stage" }, frame);
}

const badge = ({ verdict }) => html("span", { class: `badge ${verdict}` }, verdict === "ood" ? "Flagged" : "Passed");

export class Tile {
  constructor(record, signal) {
    this.record = record;
    this.mark = html("b");
    this.node = html("div", { class: "tile", role: "option", tabindex: -1, title: record.reason, "data-id": record.id },
      picture(record, 224, signal), html("p", {}, badge(record.verdict), " ", this.mark));
    this.label = record.label;
    this.selected = false;
  }

  get label() {
    return this.node.dataset.label || null;
  }

  set label(label) {
    this.node.dataset.label = this.mark.textContent = label ?? "";
  }

  get selected() {
    return this.node.ariaSelected === "true";
  }

  set selected(selected) {
    this.node.ariaSelected = String(selected);
  }

  details(signal, remove) {
    const { id, time, source, request_id, sampled, reason, verdict } = this.record;
    const facts = {
      "p-value": `${short(verdict.p_value)}, at alpha ${verdict.alpha}`,
      time: new Date(time).toLocaleString(),
      from: sampled ? `${source}, in the uniform sample` : source,
      request: request_id ?? "",
      version: verdict.calibration,
      record: id,
    };
    const button = html("button", { type: "button" }, "Delete this record");
    button.onclick = () => {
      button.textContent = "Delete it for good?";
      button.onclick = remove;
    };
    return [
      picture(this.record, 640, signal),
      html("p", {}, reason),
      html("dl", { class: "quiet" }, Object.entries(facts).flatMap(([name, value]) => [html("dt", {}, name), html("dd", {}, value)])),
      button,
    ];
  }
}
