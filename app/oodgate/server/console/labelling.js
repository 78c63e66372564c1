// A page of records under the keyboard: moving, selecting, labelling and undoing.

import { admin } from "./api.js";
import { byId, html, plural } from "./dom.js";
import { Tile } from "./tile.js";

export class Grid {
  tiles = [];
  current = null;
  undone = []; // for each labelling, the labels that it replaced
  saving = Promise.resolve(); // changes go one at a time, in the order of the keys
  unsaved = 0;
  loading = new AbortController();
  detailing = new AbortController();

  /** `changed` is called after the gate has taken a change, and `failed` with the error if not. */
  constructor(changed, failed) {
    Object.assign(this, { changed, failed });
  }

  show(records, grouped) {
    this.loading.abort();
    this.loading = new AbortController();
    const groups = [...Map.groupBy(records, (x) => (grouped ? x.group : x.id)).values()];
    const alike = groups.filter((x) => x.length > 1).sort((a, b) => b.length - a.length);
    const sections = [...alike, groups.filter((x) => x.length === 1).flat()].filter((x) => x.length);
    this.sections = sections.map((section) => section.map((record) => new Tile(record, this.loading.signal)));
    this.tiles = this.sections.flat();
    this.groups = this.sections.slice(0, alike.length);
    byId("records").replaceChildren(...this.sections.map((tiles, i) => {
      const name = i < alike.length ? plural(tiles.length, "look-alike") : alike.length ? "The others" : "The newest first";
      return html("div", { role: "group", "aria-label": name },
        html("h3", { "aria-hidden": true }, name), html("div", { class: "tiles" }, tiles.map((x) => x.node)));
    }));
    for (const tile of this.tiles) tile.node.onclick = (event) => this.click(tile, event);
    this.current = null;
    this.moveTo(this.tiles[0], false);
  }

  click(tile, { shiftKey, ctrlKey, metaKey }) {
    if (shiftKey) {
      const [from, to] = [this.current, tile].map((x) => this.tiles.indexOf(x)).sort((a, b) => a - b);
      for (const between of this.tiles.slice(from, to + 1)) between.selected = true;
    } else if (ctrlKey || metaKey) {
      tile.selected = !tile.selected;
    }
    this.moveTo(tile);
  }

  moveTo(tile, focus = true) {
    if (tile && tile !== this.current) {
      if (this.current) this.current.node.tabIndex = -1;
      this.current = tile;
      tile.node.tabIndex = 0;
      this.detailing.abort();
      this.detailing = new AbortController();
      byId("detail").replaceChildren(...tile.details(this.detailing.signal, () => this.remove(tile)));
    }
    byId("detail").hidden = !this.current;
    if (focus) this.current?.node.focus();
    this.tell();
  }

  /** The nearest tile in the next row up or down. */
  vertical(direction) {
    const from = this.current.node.getBoundingClientRect();
    const distance = (tile) => {
      const { top, left } = tile.node.getBoundingClientRect();
      return direction * (top - from.top) > 1 ? 1000 * Math.abs(top - from.top) + Math.abs(left - from.left) : Infinity;
    };
    return this.tiles.reduce((best, tile) => (distance(tile) < distance(best) ? tile : best), this.current);
  }

  /** Returns whether the key means anything. */
  press(key) {
    const { tiles, current } = this;
    const step = (by) => this.moveTo(tiles[tiles.indexOf(current) + by]);
    const action = key === "u" ? () => this.undo() : current && {
      arrowleft: () => step(-1),
      arrowright: () => step(1),
      arrowup: () => this.moveTo(this.vertical(-1)),
      arrowdown: () => this.moveTo(this.vertical(1)),
      n: () => this.label("normal"),
      o: () => this.label("outlier"),
      c: () => this.label(null),
      x: () => {
        current.selected = !current.selected;
        step(1);
      },
      g: () => this.select(this.groups.find((group) => group.includes(current)) ?? [current]),
      a: () => this.select(tiles.filter((tile) => !tile.label)),
      escape: () => this.select([]),
      h: () => byId("review").classList.toggle("cool"),
    }[key];
    action?.();
    return Boolean(action);
  }

  /** The same again takes the selection off. */
  select(wanted) {
    const same = this.tiles.every((tile) => tile.selected === wanted.includes(tile));
    for (const tile of this.tiles) tile.selected = !same && wanted.includes(tile);
    this.moveTo(this.current);
  }

  label(label) {
    const selected = this.tiles.filter((tile) => tile.selected);
    const targets = selected.length ? selected : [this.current];
    for (const tile of targets) tile.selected = false;
    const rest = this.tiles.filter((tile) => !tile.label && !targets.includes(tile));
    const next = rest.find((tile) => this.tiles.indexOf(tile) > this.tiles.indexOf(this.current)) ?? rest[0];
    const labels = Object.fromEntries(targets.map((tile) => [tile.record.id, label]));
    for (const tile of targets) tile.label = label;
    this.save(async () => this.undone.push(await this.send(labels)));
    this.moveTo(label ? next : this.current);
  }

  undo() {
    this.save(async () => {
      const labels = this.undone.at(-1);
      if (!labels) return;
      await this.send(labels);
      this.undone.pop();
      const tiles = this.tiles.filter((tile) => tile.record.id in labels);
      for (const tile of tiles) tile.label = tile.record.label;
      this.moveTo(tiles[0]);
    });
  }

  /** A tile shows its label at once. Its record has the one that the gate has acknowledged. */
  async send(labels) {
    const { previous } = await admin("PUT", "records/labels", { labels });
    for (const { record } of this.tiles) if (record.id in labels) record.label = labels[record.id];
    return previous;
  }

  remove(tile) {
    this.save(async () => {
      await admin("DELETE", `records/${tile.record.id}`);
      for (const labels of this.undone) delete labels[tile.record.id];
      const place = this.tiles.indexOf(tile);
      this.tiles = this.tiles.filter((x) => x !== tile);
      tile.node.remove();
      this.current = null;
      this.moveTo(this.tiles[place] ?? this.tiles.at(-1));
    });
  }

  save(change) {
    this.unsaved += 1;
    this.saving = this.saving.then(change).then(this.changed, this.failed).then(() => {
      this.unsaved -= 1;
      if (this.unsaved === 0) for (const tile of this.tiles) tile.label = tile.record.label;
      this.tell();
    });
  }

  tell() {
    const count = (test) => this.tiles.filter(test).length;
    const selected = count((tile) => tile.selected);
    byId("progress").textContent = this.tiles.length === 0 ? "No records match." : [
      `${count((tile) => tile.label)} of ${this.tiles.length} on this page labelled`,
      selected && `${selected} selected`,
      this.unsaved ? "saving" : "all saved",
    ].filter(Boolean).join(" · ");
  }
}
