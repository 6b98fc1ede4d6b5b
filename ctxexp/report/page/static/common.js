// Shared by both pages. Strings from a run reach the DOM only through `createElement` and `escapePlotlyText`.

const getElement = (id) => document.getElementById(id);

/** Create an element. String children become text nodes, and null children are skipped. */
function createElement(tag, properties = {}, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children.filter((child) => child !== null));
  return node;
}

/** Plotly parses tags and entities in its labels. */
const escapePlotlyText = (text) => text.replaceAll("&", "&amp;").replaceAll("<", "&lt;").replaceAll(">", "&gt;");

function truncateText(text, maxLength) {
  const characters = [...text];
  return characters.length > maxLength ? `${characters.slice(0, maxLength - 1).join("")}…` : text;
}

/** Decode the base64, gzip-compressed content of the element `id`. */
function decodePayload(id) {
  const binary = atob(getElement(id).textContent);
  const bytes = new Uint8Array(binary.length);
  for (let index = 0; index < bytes.length; index++) bytes[index] = binary.charCodeAt(index);
  return new Response(new Response(bytes).body.pipeThrough(new DecompressionStream("gzip"))).text();
}

/** Let the browser paint and handle input between the slow steps of the charts. */
const waitForPaint = () => new Promise((resolve) => requestAnimationFrame(() => setTimeout(resolve)));

async function loadPlotly() {
  await waitForPaint();
  document.head.append(createElement("script", { textContent: await decodePayload("plotly") }));
}

async function drawChart(node, traces, { xaxis, yaxis, ...layout }) {
  await waitForPaint();
  const style = getComputedStyle(document.body);
  const axisDefaults = { automargin: true, gridcolor: "#eceef1", zerolinecolor: "#9ca3af" };
  return Plotly.react(
    node,
    traces,
    {
      font: { family: style.fontFamily, color: style.color, size: 13 },
      margin: { l: 10, r: 10, t: 28, b: 10 },
      legend: { orientation: "h", x: 0, y: 1, yanchor: "bottom" },
      hoverlabel: { namelength: -1 },
      dragmode: matchMedia("(pointer: coarse)").matches ? false : "zoom",
      xaxis: { ...axisDefaults, ...xaxis },
      yaxis: { ...axisDefaults, ...yaxis },
      ...layout,
    },
    { responsive: true, displaylogo: false, modeBarButtons: [["toImage", "resetScale2d"]] },
  );
}

const makeAxisTitle = (text) => ({ title: { text: escapePlotlyText(text), standoff: 10 } });

/** Run the handler in `actions` for the event's key, unless a modifier makes it a browser shortcut. */
function dispatchKey(actions, event) {
  if (!Object.hasOwn(actions, event.key) || event.ctrlKey || event.metaKey || event.altKey) return;
  event.preventDefault();
  actions[event.key]();
}

const data = JSON.parse(await decodePayload("data"));
