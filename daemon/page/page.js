// Names come from users' data, so they only ever enter the page as text nodes.
const COLOURS = ["#2f7ed8", "#e8871e", "#2a9d62", "#b456c9", "#d6455d", "#17a2b8", "#a8892b", "#6f6fe0"];
const NO_MODE = "#9aa1ad";
const PLOT = { left: 64, right: 990, top: 10, bottom: 226 };
const MATRIX_COLUMNS = 24;

const $ = (id) => document.getElementById(id);
const chosen = { stream: "", channel: 0 };
const colours = new Map();
let modes = new Map();

function fill(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.append(...children);
  return element;
}
const html = (tag, attributes = {}, ...children) => fill(document.createElement(tag), attributes, children);
const svg = (tag, attributes = {}, ...children) =>
  fill(document.createElementNS($("plot").namespaceURI, tag), attributes, children);

const figure = (value, digits = 3) => (value === null ? "–" : String(Number(value.toPrecision(digits))));
const percent = (share) => (share === null ? "–" : `${Math.round(100 * share)}%`);
const title = (mode) => (mode ? (modes.get(mode)?.name ?? mode) : "none yet");
const forgotten = (error, rise) => rise > Math.max(0.01, 0.25 * (error - rise));

function duration(seconds) {
  const [size, unit] = [[86400, "d"], [3600, "h"], [60, "min"]].find(([size]) => seconds >= 2 * size) ?? [1, "s"];
  return `${Math.round(seconds / size)} ${unit}`;
}

function colour(mode) {
  if (mode && !colours.has(mode)) colours.set(mode, COLOURS[colours.size % COLOURS.length]);
  return colours.get(mode) ?? NO_MODE;
}

function badge(mode) {
  const dot = html("span", { class: "dot" });
  dot.style.background = colour(mode);
  return [dot, html("bdi", {}, title(mode))];
}

function drawTiles(status) {
  const { forecast, linear, last_value: last } = status.errors;
  const lost = [...modes.values()].filter((mode) => forgotten(mode.errors.probes, mode.forgetting)).length;
  const jobs = status.training_jobs;
  const tiles = [
    ["Error, last 10 min", figure(forecast), `last value ${figure(last)}, linear ${figure(linear)}`, forecast > 1.05 * last],
    ["Inside the 90% interval", percent(status.coverage), "of the values that followed", status.coverage !== null && status.coverage < 0.8],
    ["Modes", modes.size, jobs ? `${jobs} in training, at ${percent(status.training_progress_ratio)}` : "none in training"],
    ["Forgotten", lost || "none", `average forgetting ${status.average_forgetting.toFixed(4)}`, lost],
    ["Streams", status.total, `${status.consumer_lag} records wait`],
  ];
  $("tiles").replaceChildren(
    ...tiles.map(([name, value, note, bad]) =>
      html("div", {}, html("dt", {}, name), html("dd", { class: bad ? "bad" : "" }, value, html("small", {}, note))),
    ),
  );
}

function drawPlot(plot) {
  $("shown").textContent = plot?.stream ?? "";
  if (!plot) return $("plot").replaceChildren(svg("text", { x: PLOT.left, y: 120 }, "No forecast has been made yet."));
  if ([...$("channel").options].map((option) => option.textContent).join("\n") !== plot.channels.join("\n")) {
    $("channel").replaceChildren(...plot.channels.map((name, at) => html("option", { value: at }, name)));
  }
  $("channel").value = plot.channel;

  // From the newest back, leaving out those that would overlap. None reaches into a new history.
  const forecasts = [];
  for (const own of plot.forecasts.toReversed()) {
    const end = Math.min(own.from + own.mean.length, ...plot.breaks.filter((at) => at >= own.from));
    if (end > own.from && end <= (forecasts.at(-1)?.from ?? Infinity)) forecasts.push({ ...own, length: end - own.from });
  }
  const shown = [plot.values, ...forecasts.flatMap((own) => [own.lower, own.upper].map((band) => band.slice(0, own.length)))];
  const known = shown.flat().filter((value) => value !== null);
  const [least, most] = [known.reduce((a, b) => Math.min(a, b), Infinity), known.reduce((a, b) => Math.max(a, b), -Infinity)];
  const [low, high] = !known.length ? [-1, 1] : least < most ? [least, most] : [least - 1, most + 1];
  const frames = Math.max(2, plot.values.length, ...forecasts.map((own) => own.from + own.length));
  const x = (frame) => PLOT.left + (frame / (frames - 1)) * (PLOT.right - PLOT.left);
  const y = (value) => PLOT.bottom - ((value - low) / (high - low)) * (PLOT.bottom - PLOT.top);
  const points = (own, band) => own[band].slice(0, own.length).map((value, at) => `${x(own.from + at)},${y(value)}`);
  const joined = (at) => at > 0 && plot.values[at - 1] !== null && !plot.breaks.includes(at);
  const truth = plot.values.map((value, at) => (value === null ? "" : `${joined(at) ? "L" : "M"}${x(at)},${y(value)}h0`));
  const digits = Math.min(8, 3 + Math.max(0, Math.ceil(Math.log10(Math.abs(high) / (high - low)))));

  $("plot").replaceChildren(
    ...[low, (low + high) / 2, high].flatMap((value) => [
      svg("line", { class: "grid", x1: PLOT.left, x2: PLOT.right, y1: y(value), y2: y(value) }),
      svg("text", { x: PLOT.left - 8, y: y(value) + 4, "text-anchor": "end" }, figure(value, digits)),
    ]),
    svg("text", { x: PLOT.left, y: 244 }, `${plot.values.length - 1} frames of ${figure(plot.step)} s ago`),
    svg("text", { x: x(plot.values.length - 1), y: 244, "text-anchor": "end" }, "now"),
    ...plot.breaks.map((at) => svg("line", { class: "break", x1: x(at), x2: x(at), y1: PLOT.top, y2: PLOT.bottom })),
    ...forecasts.flatMap((own) => [
      svg("polygon", { class: "band", fill: colour(own.mode), points: [...points(own, "upper"), ...points(own, "lower").reverse()].join(" ") }),
      svg("polyline", { class: "mean", stroke: colour(own.mode), points: points(own, "mean").join(" ") }),
    ]),
    svg("path", { class: "truth", d: truth.join("") }),
  );
}

function timeline(spells, span) {
  const bars = spells.map(([age, mode], at) => {
    const length = age - (spells[at + 1]?.[0] ?? 0);
    const hint = svg("title", {}, `${title(mode)}, for ${duration(length)}`);
    return svg("rect", { x: 1 - age / span, width: length / span, height: 1, fill: colour(mode) }, hint);
  });
  return svg("svg", { viewBox: "0 0 1 1", preserveAspectRatio: "none" }, ...bars);
}

function drawStreams(status) {
  const span = Math.max(1, ...status.streams.map((stream) => stream.spells[0][0]));
  const focused = $("streams").contains(document.activeElement) && document.activeElement.value;
  $("span").textContent = `Timeline of the last ${duration(span)}`;
  $("count").textContent = status.found > status.streams.length ? `The first ${status.streams.length} of ${status.found}` : "";
  $("streams").replaceChildren(
    ...status.streams.map(({ name, spells }) => {
      const [age, mode] = spells.at(-1);
      const button = html("button", { value: name, "aria-pressed": name === status.plot?.stream }, html("bdi", {}, name));
      const cells = [[button], badge(mode), [duration(age)], [timeline(spells, span)]];
      return html("tr", {}, ...cells.map((cell) => html("td", {}, ...cell)));
    }),
  );
  [...$("streams").querySelectorAll("button")].find((button) => button.value === focused)?.focus({ preventScroll: true });
}

function drawMatrix(cells) {
  const sizes = [...new Set(cells.map(([size]) => size))].sort((a, b) => a - b);
  const columns = [...new Set(cells.map(([, mode]) => mode))].filter((mode) => modes.has(mode)).slice(0, MATRIX_COLUMNS);
  const errors = new Map(cells.map(([size, mode, error]) => [`${size} ${mode}`, error]));
  const cell = (size, mode) => {
    const [error = null, { errors: now, forgetting }] = [errors.get(`${size} ${mode}`), modes.get(mode)];
    const bad = error !== null && forgotten(error, error - now.probes + forgetting);
    return html("td", { class: bad ? "bad" : "" }, error === null ? "" : figure(error));
  };
  $("matrix").replaceChildren(
    html("tr", {}, html("th", {}, sizes.length ? "Modes in the pool" : "No mode has been learned yet."), ...columns.map((mode) => html("th", {}, ...badge(mode)))),
    ...sizes.map((size) => html("tr", {}, html("td", {}, size), ...columns.map((mode) => cell(size, mode)))),
  );
}

async function ask(path) {
  const response = await fetch(path, { signal: AbortSignal.timeout(10_000) });
  if (!response.ok) throw new Error(await response.text());
  return response.json();
}

let newest = 0;
async function refresh() {
  const turn = ++newest;
  const query = new URLSearchParams({ ...chosen, search: $("search").value });
  const [status, pool, failure] = await Promise.all([ask(`status?${query}`), ask("modes")]).catch((error) => [null, null, error]);
  if (turn !== newest) return;
  $("state").textContent = failure ? `No answer: ${failure.message}` : status.ready ? "Ready" : "Not ready";
  $("state").className = status?.ready ? "" : "bad";
  if (failure) return;
  modes = new Map(pool.map((mode) => [mode.id, mode]));
  drawTiles(status);
  drawStreams(status);
  drawMatrix(status.matrix);
  drawPlot(status.plot);
}

function choose(change) {
  Object.assign(chosen, change);
  refresh();
}
// A click would be lost if its row were redrawn between the press and the release.
for (const kind of ["pointerdown", "click"]) {
  $("streams").addEventListener(kind, ({ target }) => target.closest("button") && choose({ stream: target.closest("button").value }));
}
$("channel").addEventListener("change", () => choose({ channel: $("channel").value }));
$("search").addEventListener("input", refresh);

for (;;) {
  if (!document.hidden && !$("hold").checked) await refresh();
  await new Promise((resolve) => setTimeout(resolve, 1000));
}
