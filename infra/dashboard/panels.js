// Draws the panels of toolrail.json, which is in Grafana's format, from the Prometheus that serves it.
const REFRESH_MS = 10_000;
const POINTS = 150;
const [WIDTH, HEIGHT, LEFT, RIGHT, TOP, BOTTOM] = [440, 170, 56, 432, 8, 148];
const COLOURS = ["#2f7ed8", "#e8802a", "#2ca35a", "#d64550", "#9367c7", "#1aa6b0", "#b39b1e", "#d868b0"];

const short = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 }).format;
const UNITS = {
  short,
  ops: (value) => `${short(value)}/s`,
  s: (value) => (value > 0 && value < 1 ? `${short(value * 1000)} ms` : `${short(value)} s`),
  percentunit: (value) => `${short(value * 100)}%`,
};

// Labels come from users' tools, so they only ever become text nodes.
const maker = (namespace) => (tag, attributes, ...children) => {
  const element = document.createElementNS(`http://www.w3.org/${namespace}`, tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.append(...children);
  return element;
};
const [html, svg] = [maker("1999/xhtml"), maker("2000/svg")];

async function linesOf({ expr, legendFormat }, span) {
  const response = await fetch(`../api/v1/query_range?${new URLSearchParams({ query: expr, ...span })}`);
  const { data, error } = await response.json();
  if (error) throw new Error(error);
  return data.result
    .map(({ metric, values }) => ({
      name: legendFormat.replace(/{{(\w+)}}/g, (_, label) => metric[label] ?? ""),
      points: values.map(([time, value]) => [time, Number(value)]).filter(([, value]) => isFinite(value)),
    }))
    .filter(({ points }) => points.length);
}

function roundUp(value) {
  const power = 10 ** Math.floor(Math.log10(value));
  return [1, 2, 4, 6, 8, 10].map((digit) => digit * power).find((round) => round >= value * 0.999);
}

function chart(lines, { start, end, step }, format) {
  const top = roundUp(Math.max(...lines.map(({ points }) => Math.max(...points.map(([, value]) => value)))) || 1);
  const x = (time) => LEFT + ((time - start) / (end - start)) * (RIGHT - LEFT);
  const y = (value) => BOTTOM - (value / top) * (BOTTOM - TOP);
  const rules = [0, top / 2, top].flatMap((value) => [
    svg("line", { x1: LEFT, x2: RIGHT, y1: y(value), y2: y(value) }),
    svg("text", { x: LEFT - 6, y: y(value) + 4, "text-anchor": "end" }, format(value)),
  ]);
  const clock = { timeStyle: "short", dateStyle: end - start >= 86400 ? "short" : undefined };
  const times = Object.entries({ start, middle: (start + end) / 2, end }).map(([anchor, time]) =>
    svg("text", { x: x(time), y: HEIGHT - 6, "text-anchor": anchor }, new Date(time * 1000).toLocaleString([], clock)),
  );
  const colour = (index) => COLOURS[index % COLOURS.length];
  const paths = lines.map(({ name, points }, index) => {
    const moves = points.map(([time, value], at) => {
      const followsOn = at > 0 && time - points[at - 1][0] <= step;
      return followsOn ? `L${x(time)} ${y(value)}` : `M${x(time)} ${y(value)}h0`;
    });
    return svg("path", { d: moves.join(""), stroke: colour(index) }, svg("title", {}, name));
  });
  const legend = lines.map(({ name, points }, index) =>
    html("li", { style: `border-color: ${colour(index)}` }, `${name} `, html("b", {}, format(points.at(-1)[1]))),
  );
  return [svg("svg", { viewBox: `0 0 ${WIDTH} ${HEIGHT}` }, ...rules, ...times, ...paths), html("ul", {}, ...legend)];
}

async function section({ title, targets: [target], fieldConfig }, span) {
  const href = `../graph?${new URLSearchParams({ "g0.expr": target.expr, "g0.tab": 0 })}`;
  const body = await linesOf(target, span).then(
    (lines) => (lines.length ? chart(lines, span, UNITS[fieldConfig.defaults.unit]) : ["No data in this time."]),
    (error) => [`Prometheus did not answer: ${error.message}`],
  );
  return html("section", {}, html("h2", {}, html("a", { href }, title)), ...body);
}

const { panels } = await (await fetch("toolrail.json")).json();
const choice = document.querySelector("select");

async function draw() {
  const [seconds, end] = [choice.value, Math.floor(Date.now() / 1000)];
  const span = { start: end - seconds, end, step: seconds / POINTS };
  const sections = await Promise.all(panels.map((panel) => section(panel, span)));
  if (seconds === choice.value) document.querySelector("main").replaceChildren(...sections);
}

choice.addEventListener("change", draw);
setInterval(draw, REFRESH_MS);
await draw();
