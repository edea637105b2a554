// Draws the flame graph. Names come from the traced program, so they reach the page through
// `textContent` alone.
"use strict";

/**
 * @typedef {{name: string, module: string, kind: string, inlined: boolean}} Frame
 * @typedef {[frame: number, depth: number, total: number, samples: number,
 *   baseTotal?: number, baseSamples?: number, significant?: number]} Row
 *   A box, in the reverse of depth-first order. Its figures include those of its callees.
 * @typedef {{event: string, timed: boolean, rows: Row[]}} Graph
 *   A timed graph is of spans, and its weights are nanoseconds.
 * @typedef {{title: string, notes: string[], compared: boolean, frames: Frame[], graphs: Graph[]}} Data
 *   If it is compared with a base, its rows have that one's figures too.
 * @typedef {object} Box
 * @property {number} index
 * @property {Frame} frame
 * @property {number} depth
 * @property {number} start The weight to the left of it.
 * @property {number} total
 * @property {number} samples
 * @property {number} self
 * @property {number} selfSamples
 * @property {number} otherTotal In the recording that does not give the widths.
 * @property {number} otherSamples
 * @property {number} change The share that it has gained since the base.
 * @property {boolean} significant Whether that is more than sampling noise.
 * @property {number} end The index after its last callee.
 * @property {Box | undefined} caller
 */

const NARROWEST_BOX_PX = 0.4;
const NARROWEST_LABEL_PX = 28;
const KINDS = {
  program: "Program",
  library: "Library",
  kernel: "Kernel",
  jit: "JIT",
  unknown: "No symbol",
  task: "Task",
};
const CHANGES = { grew: "Larger share", shrank: "Smaller share", steady: "Within noise" };

/**
 * @template {HTMLElement} T
 * @param {string} id
 * @param {new () => T} type
 * @returns {T}
 */
function find(id, type) {
  const element = document.getElementById(id);
  if (element instanceof type) return element;
  throw new Error(`the page has no #${id}`);
}

/**
 * @param {string} id
 * @param {string} text
 */
function say(id, text) {
  find(id, HTMLElement).textContent = text;
}

/**
 * The namespace is explicit because a browser reads the page as XML if it is named `*.svg`.
 * @param {string} tag
 * @param {string} text
 * @returns {HTMLElement}
 */
function create(tag, text) {
  const element = document.createElementNS("http://www.w3.org/1999/xhtml", tag);
  element.textContent = text;
  return element;
}

/** @type {Data} */
const data = JSON.parse(find("data", HTMLElement).textContent ?? "");
const graph = find("graph", HTMLElement);
const tip = find("tip", HTMLElement);
const search = find("search", HTMLInputElement);
const events = find("event", HTMLSelectElement);
const flip = find("flip", HTMLButtonElement);
const base = find("base", HTMLButtonElement);
const reset = find("reset", HTMLButtonElement);

/** @type {Box[]} */
let boxes = [];
let zoom = 0;
let largestChange = 0;
/** @type {Set<Frame>} */
let matches = new Set();
/** @type {WeakMap<EventTarget, Box>} */
const drawn = new WeakMap();

/**
 * @param {Row[]} rows
 * @param {boolean} byBase Whether the widths are those of the base.
 * @returns {Box[]}
 */
function layOut(rows, byBase) {
  const [, , whole, , baseWhole] = rows[0];
  /** @type {Box[]} */
  const path = [];
  return rows.map(([frame, depth, own, ownSamples, old = 0, oldSamples = 0, significant], index) => {
    const [total, samples, otherTotal, otherSamples] =
      byBase ? [old, oldSamples, own, ownSamples] : [own, ownSamples, old, oldSamples];
    const change = own / (whole || 1) - old / (baseWhole || 1);
    for (const finished of path.splice(depth)) finished.end = index;
    const caller = path.at(-1);
    const start = caller ? caller.start + caller.total - caller.self : 0;
    if (caller) {
      caller.self -= total;
      caller.selfSamples -= samples;
    }
    const figures = { total, samples, self: total, selfSamples: samples };
    const compared = { otherTotal, otherSamples, change, significant: significant === 1 };
    const box = { index, frame: data.frames[frame], depth, start, end: rows.length, caller, ...figures, ...compared };
    path.push(box);
    return box;
  });
}

/**
 * A number from 0 to 1 that depends on the name alone, so a function keeps its colour.
 * @param {string} name
 * @returns {number}
 */
function shade(name) {
  let hash = 0;
  for (let i = 0; i < name.length; i++) hash = Math.imul(hash ^ name.charCodeAt(i), 16777619);
  return (hash >>> 0) % 101 / 100;
}

/**
 * @param {Box} box
 * @param {Box} focus The box that fills the width.
 * @param {number} pixels
 * @returns {HTMLElement}
 */
function drawBox(box, focus, pixels) {
  const isCaller = box.depth < focus.depth;
  const left = isCaller ? 0 : (box.start - focus.start) / focus.total;
  const width = isCaller ? 1 : box.total / focus.total;
  const element = create("div", width * pixels < NARROWEST_LABEL_PX ? "" : box.frame.name);
  const trend = !box.significant ? "steady" : box.change > 0 ? "grew" : "shrank";
  const colour = data.compared
    ? `--shift:0;--strength:${Math.abs(box.change) / (largestChange || 1)}`
    : `--shift:${shade(box.frame.name)}`;
  element.classList.add("frame", data.compared ? trend : box.frame.kind);
  element.classList.toggle("inlined", box.frame.inlined);
  element.classList.toggle("caller", isCaller);
  element.classList.toggle("match", matches.has(box.frame));
  element.style.cssText = `left:${left * 100}%;width:${width * 100}%;--depth:${box.depth};${colour}`;
  drawn.set(element, box);
  return element;
}

function draw() {
  const focus = boxes[zoom];
  const pixels = graph.clientWidth;
  const elements = document.createDocumentFragment();
  let deepest = 0;
  for (let box = focus.caller; box; box = box.caller) elements.prepend(drawBox(box, focus, pixels));
  for (let index = zoom; index < focus.end; ) {
    const box = boxes[index];
    const visible = box.total / focus.total * pixels >= NARROWEST_BOX_PX;
    if (visible) {
      elements.append(drawBox(box, focus, pixels));
      deepest = Math.max(deepest, box.depth);
    }
    index = visible ? index + 1 : box.end;
  }
  graph.style.setProperty("--rows", String(deepest + 1));
  graph.replaceChildren(elements);
  reset.disabled = zoom === 0;
  tip.hidden = true;
}

/**
 * @param {number} weight
 * @param {number} whole
 * @returns {string}
 */
function percent(weight, whole = boxes[0].total) {
  return `${(100 * weight / (whole || 1)).toFixed(2)}%`;
}

/**
 * @param {number} nanoseconds
 * @returns {string}
 */
function duration(nanoseconds) {
  for (const [unit, size] of Object.entries({ s: 1e9, ms: 1e6, us: 1e3 })) {
    if (nanoseconds >= size) return `${(Math.floor(nanoseconds / (size / 1000)) / 1000).toFixed(3)}${unit}`;
  }
  return `${nanoseconds}ns`;
}

/**
 * @param {number} weight
 * @param {number} samples
 * @returns {string}
 */
function amount(weight, samples) {
  const count = samples.toLocaleString("en");
  const plural = samples === 1 ? "" : "s";
  const { timed } = data.graphs[events.selectedIndex];
  return timed ? `${duration(weight)} in ${count} span${plural}` : `${count} sample${plural}`;
}

/**
 * Accepts names that hold the query as text, or match it as a regular expression. Names such as
 * `operator()` are thus found as they are written. Case matters once the query has a capital.
 * @param {string} query
 * @returns {(name: string) => boolean}
 */
function matcher(query) {
  const flags = query === query.toLowerCase() ? "i" : "";
  const literal = new RegExp(query.replace(/[\\^$.*+?()[\]{}|]/g, "\\$&"), flags);
  if (data.frames.some((frame) => literal.test(frame.name))) return (name) => literal.test(name);
  try {
    const pattern = new RegExp(query, flags);
    return (name) => pattern.test(name);
  } catch {
    return () => false;
  }
}

/** Counts a stack once, however many of its frames match, and whether or not it is drawn. */
function runSearch() {
  const accepts = search.value ? matcher(search.value) : () => false;
  matches = new Set(data.frames.filter((frame) => frame !== boxes[0].frame && accepts(frame.name)));
  let weight = 0;
  for (let index = 0; index < boxes.length; ) {
    const box = boxes[index];
    const found = matches.has(box.frame);
    if (found) weight += box.total;
    index = found ? box.end : index + 1;
  }
  const result = weight > 0 ? `Matched ${percent(weight)}` : "No match";
  say("matched", search.value ? result : "");
}

/** @param {MouseEvent} event */
function showTip(event) {
  const box = event.target && drawn.get(event.target);
  tip.hidden = !box;
  if (!box) return;
  say("tip-name", box.frame.name);
  say("tip-place", box.frame.inlined ? `inlined, in ${box.frame.module}` : box.frame.module);
  say("tip-total", `${percent(box.total)} · ${amount(box.total, box.samples)}`);
  say("tip-self", `${percent(box.self)} · ${amount(box.self, box.selfSamples)}`);
  say("tip-other", `${percent(box.otherTotal, boxes[0].otherTotal)} · ${amount(box.otherTotal, box.otherSamples)}`);
  say("tip-change", `${box.change < 0 ? "" : "+"}${percent(box.change, 1)}${box.significant ? "" : " · within noise"}`);
  const below = event.clientY + 18;
  const fits = below + tip.offsetHeight < innerHeight;
  tip.style.left = `${Math.max(0, Math.min(event.clientX + 12, innerWidth - tip.offsetWidth - 8))}px`;
  tip.style.top = `${fits ? below : event.clientY - tip.offsetHeight - 12}px`;
}

/** Shows the view that the address names, so that a link or a reload keeps it. */
function load() {
  const view = new URLSearchParams(location.hash.slice(1));
  events.selectedIndex = Math.max(0, data.graphs.findIndex(({ event }) => event === view.get("event")));
  const { event, rows } = data.graphs[events.selectedIndex];
  const byBase = data.compared && view.has("base");
  boxes = layOut(rows, byBase);
  largestChange = boxes.reduce((most, box) => Math.max(most, box.significant ? Math.abs(box.change) : 0), 0);
  const focus = boxes[Number(view.get("zoom"))];
  zoom = focus?.total ? focus.index : 0;
  base.setAttribute("aria-pressed", String(byBase));
  const other = byBase ? "New" : "Base";
  say("tip-side", other);
  search.value = view.get("search") ?? "";
  flip.setAttribute("aria-pressed", String(view.has("flip")));
  find("view", HTMLElement).classList.toggle("flipped", view.has("flip"));
  const [all] = boxes;
  const compared = data.compared ? [`${other}: ${amount(all.otherTotal, all.otherSamples)}`] : [];
  say("summary", [event, amount(all.total, all.samples), ...compared, ...data.notes].join(" · "));
  runSearch();
  draw();
}

/**
 * The address of this view with some of its settings changed. An empty value removes one.
 * @param {Record<string, string>} changes
 * @returns {string}
 */
function address(changes) {
  const view = new URLSearchParams(location.hash.slice(1));
  for (const [key, value] of Object.entries(changes)) {
    if (value) view.set(key, value);
    else view.delete(key);
  }
  return `#${view}`;
}

/**
 * Makes a step that the browser's Back button undoes.
 * @param {Record<string, string>} changes
 */
function go(changes) {
  history.pushState(null, "", address(changes));
  load();
}

function onSearch() {
  runSearch();
  draw();
  history.replaceState(null, "", address({ search: search.value }));
}

/** @param {KeyboardEvent} event */
function onKey(event) {
  if (event.key === "/" && event.target !== search) {
    event.preventDefault();
    search.select();
  } else if (event.key === "Escape") {
    event.preventDefault();
    search.blur();
    if (search.value) go({ search: "" });
    else if (zoom !== 0) go({ zoom: "" });
  }
}

function start() {
  document.title = `${data.title} · flame graph`;
  say("title", data.title);
  events.append(...data.graphs.map(({ event }) => create("option", event)));
  events.hidden = data.graphs.length < 2;
  for (const { rows } of data.graphs) rows.reverse();
  base.hidden = find("tip-compared", HTMLElement).hidden = !data.compared;
  for (const [kind, label] of Object.entries(data.compared ? CHANGES : KINDS)) {
    if (!data.compared && !data.frames.some((frame) => frame.kind === kind)) continue;
    find("legend", HTMLElement).appendChild(create("li", label)).classList.add(kind);
  }

  graph.addEventListener("click", ({ target }) => {
    const box = target && drawn.get(target);
    if (box && box.index !== zoom) go({ zoom: box.index ? String(box.index) : "" });
  });
  graph.addEventListener("mousemove", showTip);
  graph.addEventListener("mouseleave", () => (tip.hidden = true));
  search.addEventListener("input", onSearch);
  events.addEventListener("change", () => go({ event: data.graphs[events.selectedIndex].event, zoom: "" }));
  flip.addEventListener("click", () => go({ flip: flip.getAttribute("aria-pressed") === "true" ? "" : "1" }));
  base.addEventListener("click", () => go({ base: base.getAttribute("aria-pressed") === "true" ? "" : "1" }));
  reset.addEventListener("click", () => go({ zoom: "" }));
  addEventListener("keydown", onKey);
  addEventListener("popstate", load);
  addEventListener("resize", draw);
  load();
}

start();
