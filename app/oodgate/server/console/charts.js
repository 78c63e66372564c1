// Charts, as SVG. Positions are percentages, so they fit any width and their text keeps its size.

import { html, percent, short, svg } from "./dom.js";

const at = (share) => `${100 * Math.min(1, Math.max(0, share))}%`;
const upright = (x, top, bottom, kind) => svg("line", { x1: x, x2: x, y1: top, y2: bottom, class: kind });

/** A row a detector: its p-value and its threshold, on a log scale from `smallest` to 1. */
export function thresholdChart(detectors, smallest) {
  const decades = Math.ceil(-Math.log10(smallest));
  const x = (p) => at(1 + Math.log10(p) / decades);
  const ticks = Array.from({ length: decades + 1 }, (_, i) => 10 ** -i);
  const rows = detectors.map(({ name, p_value, threshold, active, weight }) =>
    html("div", { class: `detector${active ? " active" : ""}` },
      html("span", { class: "name" }, name),
      svg("svg", { height: 22, "aria-hidden": true },
        svg("rect", { y: 4, width: "100%", height: 14, class: "track" }),
        weight > 0 && svg("rect", { y: 4, width: x(threshold), height: 14, class: "zone" }),
        ticks.map((p) => upright(x(p), 4, 18, "grid")),
        weight > 0 && upright(x(threshold), 0, 22, "threshold"),
        svg("circle", { cx: x(p_value), cy: 11, r: 6 })),
      html("span", { class: "numbers" },
        weight > 0 ? `${short(p_value)} ${p_value <= threshold ? "≤" : ">"} ${short(threshold)}` : `${short(p_value)}, fused`,
        active && html("b", {}, " active"))));
  const axis = svg("svg", { height: 16 },
    ticks.map((p) => svg("text", { x: x(p), y: 12, "text-anchor": "middle" }, short(p))));
  return html("div", { class: "chart" }, rows,
    html("div", { class: "detector", "aria-hidden": true },
      html("span", { class: "name" }), axis, html("span", { class: "numbers quiet" }, "● p-value, | threshold")));
}

/** To lie over the image: red where it is more unusual than normal images are anywhere. */
export function heatOverlay({ values, normal_up_to }) {
  const highest = Math.max(...values.flat());
  const cells = values.flatMap((row, y) => row.map((value, x) => value > normal_up_to &&
    svg("rect", { x, y, width: 1, height: 1, opacity: 0.2 + (0.5 * (value - normal_up_to)) / (highest - normal_up_to) })));
  const viewBox = `0 0 ${values[0].length} ${values.length}`;
  return svg("svg", { viewBox, preserveAspectRatio: "none", class: "heat", "aria-hidden": true }, cells);
}

/** The flagged rate over the last `length` readings, against alpha and the rate that alarms. */
export function rateChart(readings, length, drift) {
  const known = readings.filter((rate) => rate !== null);
  const top = Math.min(1, 1.25 * Math.max(drift.expected_rate[1], drift.alarm_rate ?? 0, ...known));
  const y = (rate) => at(1 - rate / top);
  const x = (i) => at(1 - (readings.length - 1 - i) / (length - 1));
  const level = (rate, kind, name) => [
    svg("line", { x1: 0, x2: "100%", y1: y(rate), y2: y(rate), class: kind }),
    svg("text", { x: 6, y: y(rate), dy: -5 }, `${name} ${percent(rate)}`),
  ];
  const [low, high] = drift.expected_rate;
  const now = readings.at(-1);
  return svg("svg", { height: 200, class: "rate", role: "img", "aria-label": "The flagged rate, against alpha" },
    svg("rect", { width: "100%", height: "100%", class: "track" }),
    svg("rect", { y: y(high), width: "100%", height: at((high - low) / top), class: "expected" }),
    level(drift.alpha, "threshold", "alpha"),
    drift.alarm_rate !== null && drift.alarm_rate <= 1 && level(drift.alarm_rate, "alarm", "alarm at"),
    readings.map((rate, i) => i > 0 && rate !== null && readings[i - 1] !== null &&
      svg("line", { x1: x(i - 1), y1: y(readings[i - 1]), x2: x(i), y2: y(rate), class: "trace" })),
    now !== null && svg("circle", { cx: "100%", cy: y(now), r: 5 }));
}

export function histogram(name, counts) {
  const total = counts.reduce((sum, count) => sum + count);
  const flat = total / counts.length;
  const top = Math.max(1, 2 * flat, ...counts);
  const words = `${counts[0]} of ${total} p-values are in the lowest twentieth`;
  return html("figure", {},
    svg("svg", { height: 80, role: "img", "aria-label": words },
      svg("rect", { width: "100%", height: "100%", class: "track" }),
      counts.map((count, i) => svg("rect", {
        x: at(i / counts.length), width: at(0.88 / counts.length),
        y: at(1 - count / top), height: at(count / top), class: "bar",
      })),
      svg("line", { x1: 0, x2: "100%", y1: at(1 - flat / top), y2: at(1 - flat / top), class: "threshold" })),
    html("figcaption", {}, name));
}
