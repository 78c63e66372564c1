// One image's card: its verdict at any alpha, and the reasons.

import { heatOverlay, thresholdChart } from "./charts.js";
import { html, percent, short } from "./dom.js";

/** What the gate would have answered at another alpha. The explanation holds all that it takes. */
function atAlpha({ p_value, detectors, explanation }, alpha) {
  const flagged = p_value <= alpha;
  const level = flagged ? Math.max(alpha, explanation.least_level) : alpha;
  return {
    flagged,
    level,
    detectors: explanation.thresholds.map(({ threshold, active_from }, i) => ({
      ...detectors[i],
      threshold: (threshold * level) / explanation.level,
      active: active_from <= alpha,
    })),
  };
}

function neighbours(list) {
  const groups = [...new Set(list.map((x) => x.detector))].map((detector) => [
    html("h3", {}, `Nearest reference images, by ${detector}`),
    html("ul", { class: "neighbours" }, list.filter((x) => x.detector === detector).map((x) =>
      html("li", {},
        x.thumbnail && html("img", { src: x.thumbnail, alt: "" }),
        x.label && html("b", {}, x.label),
        html("span", {}, `distance ${x.distance.toFixed(2)}`),
        x.file && html("span", { class: "quiet" }, x.file)))),
  ]);
  const hint = list.length === 0 ? "This zoo has no KNN detector, so it knows no neighbours."
    : list[0].thumbnail ? null : "Calibrate with --thumbnails to see these images here.";
  return html("div", {}, groups.flat(), hint && html("p", { class: "quiet" }, hint));
}

export class Card {
  verdict = null;

  constructor(file) {
    this.file = file;
    const picture = html("img", { src: URL.createObjectURL(file), alt: "" });
    picture.onload = () => URL.revokeObjectURL(picture.src);
    picture.onerror = () => {
      URL.revokeObjectURL(picture.src);
      picture.replaceWith(html("p", { class: "quiet" }, "No preview"));
    };
    this.frame = html("div", { class: "frame" }, picture);
    this.badge = html("span", { class: "badge" });
    this.reasons = html("div");
    this.more = html("div");
    this.node = html("li", { class: "panel card" },
      html("div", { class: "picture" }, this.frame),
      html("div", { class: "body" },
        html("h2", {}, this.badge, " ", html("bdi", {}, file.name)), this.reasons, this.more));
    this.wait();
  }

  label(words, kind) {
    this.badge.textContent = words;
    this.badge.className = `badge ${kind}`;
  }

  wait() {
    this.label("Waiting", "");
    this.reasons.replaceChildren();
  }

  fail(words, retry) {
    this.label("No verdict", "error");
    this.reasons.replaceChildren(html("p", { class: "problem", role: "alert" }, words));
    if (retry) {
      this.reasons.append(html("button", { type: "button" }, "Try again"));
      this.reasons.lastChild.onclick = retry;
    }
  }

  settle(verdict) {
    this.verdict = verdict;
    const { heatmap } = verdict.explanation;
    if (heatmap && this.frame.querySelector("img")) this.frame.append(heatOverlay(heatmap));
    this.more.replaceChildren(neighbours(verdict.explanation.neighbours));
  }

  /** Returns whether the image is flagged. */
  show(alpha, calibration) {
    const { flagged, level, detectors } = atAlpha(this.verdict, alpha);
    const models = new Set(detectors.filter((x) => x.active).map((x) => x.model));
    this.label(flagged ? "Out of distribution" : "Normal", flagged ? "ood" : "id");
    const outcome = flagged ? `at most alpha. Raised by ${[...models].join(" and ")}.` : "above alpha.";
    const raised = level > alpha ? ` The rule calibrates the thresholds to a level of ${percent(level)}.` : "";
    this.reasons.replaceChildren(
      html("p", {}, `Its p-value is ${short(this.verdict.p_value)}, ${outcome}${raised}`),
      thresholdChart(detectors, Math.min(1 / (calibration.calibration_images + 1), ...detectors.map((x) => x.p_value))));
    if (this.verdict.calibration !== calibration.id) {
      this.reasons.append(html("p", { class: "quiet" }, `Judged by calibration ${this.verdict.calibration}, not the one now serving.`));
    }
    return flagged;
  }
}
