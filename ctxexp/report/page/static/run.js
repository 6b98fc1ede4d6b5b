// The page of a run: the charts, and the selection, which is stored in the URL so that Back and links work.

const MAX_COLLAPSED_BARS = 20;

const map = new CollectionMap(getElement("map"));
let selectedItem = null;

function showItem(item) {
  selectedItem = item;
  renderItem(item);
  map.setSelectedItem(item);
}

function selectItem(item, { focus = false } = {}) {
  showItem(item);
  location.hash = `item=${item}`;
  getElement("browser").scrollIntoView({ block: "nearest" });
  if (focus) getElement("query").focus({ preventScroll: true });
}

function showItemFromUrl() {
  const requestedItem = Number(/^#item=(\d+)$/.exec(location.hash)?.[1]);
  const item = requestedItem < data.names.length ? requestedItem : data.queries[data.defaultRow];
  if (item !== selectedItem) showItem(item);
}

function setUpShortcuts() {
  const queryCount = data.queries.length;
  const moveSelection = (step) =>
    selectItem(data.queries[((queryRows.get(selectedItem) ?? -step) + step + queryCount) % queryCount]);
  const actions = {
    "/": () => getElement("search").select(),
    n: (getElement("next").onclick = () => moveSelection(1)),
    p: (getElement("previous").onclick = () => moveSelection(-1)),
    r: (getElement("random").onclick = () => selectItem(data.queries[Math.floor(Math.random() * queryCount)])),
  };
  if (getElement("highest")) {
    actions.h = getElement("skip-highest").onclick = () => focusTileGroup(getElement("highest"));
    actions.l = getElement("skip-lowest").onclick = () => focusTileGroup(getElement("lowest"));
  }
  document.onkeydown = (event) => void (event.target !== getElement("search") && dispatchKey(actions, event));
}

function drawPrecisionChart() {
  const traces = data.stages.map((stage, index) => ({
    name: escapePlotlyText(stage.label),
    y: stage.curve,
    x0: 1,
    mode: "lines",
    line: { color: stage.color, width: 2.5, dash: index ? "solid" : "dot" },
  }));
  const ticks = [0, 1, 2, 3, 4, 5].flatMap((power) => [1, 2, 5].map((digit) => digit * 10 ** power));
  return drawChart(getElement("precision"), traces, {
    xaxis: { ...makeAxisTitle("Depth"), type: "log", tickvals: ticks, hoverformat: "d" },
    yaxis: { ...makeAxisTitle("Precision (%)"), hoverformat: ".2f" },
    hovermode: "x unified",
    showlegend: true,
  });
}

function drawClassChart() {
  const [means, half] = [data.classMeans, MAX_COLLAPSED_BARS / 2];
  const isCollapsed = means.length > MAX_COLLAPSED_BARS && !getElement("all-classes").checked;
  const bars = isCollapsed ? [...means.slice(0, half), ...means.slice(-half)] : means;
  const positions = bars.map((_, index) => index + (isCollapsed && index >= half ? 0.7 : 0));
  const values = bars.map(([, , value]) => value);
  const [minimum, maximum] = [Math.min(0, ...values), Math.max(0, ...values)];
  const labelPadding = (innerWidth < 600 ? 0.3 : 0.12) * (maximum - minimum) || 1;
  const trace = {
    type: "bar",
    orientation: "h",
    y: positions,
    x: values,
    text: values.map((value) => (data.hasGain ? formatSigned(value) : value.toFixed(1))),
    textposition: "outside",
    textfont: { size: 11 },
    constraintext: "none",
    cliponaxis: false,
    customdata: bars.map(([name]) => name),
    hovertext: bars.map(
      ([name, queryCount, value]) => `${escapePlotlyText(name)}: ${value.toFixed(2)} over ${queryCount} queries`,
    ),
    hoverinfo: "text",
    marker: { color: values.map((value) => data.barColors[Number(value < 0)]) },
  };
  const height = Math.max(400, 16 * bars.length + 70);
  getElement("classes").style.height = `${height}px`;
  getElement("classes-note").textContent = [
    data.hasGain ? `${data.improvedClassCount} of ${data.classCount} classes gain.` : "",
    bars.length < data.classCount ? `The ${bars.length / 2} highest and ${bars.length / 2} lowest are shown.` : "",
    "Click a bar to list the class.",
  ].join(" ");
  const xTitle = data.hasGain ? `${data.measure} gain (points)` : `${data.measure} (%)`;
  return drawChart(getElement("classes"), [trace], {
    height,
    xaxis: { ...makeAxisTitle(xTitle), range: [minimum && minimum - labelPadding, maximum + labelPadding], fixedrange: true },
    yaxis: {
      tickvals: positions,
      ticktext: bars.map(([name]) => escapePlotlyText(truncateText(name, innerWidth < 600 ? 16 : 30))),
      ticklabelstandoff: 6,
      range: [positions.at(-1) + 0.7, -0.7],
      showgrid: false,
      zeroline: false,
      fixedrange: true,
    },
    hovermode: "y",
  });
}

async function setUpClassChart() {
  const checkbox = getElement("all-classes");
  checkbox.parentElement.hidden = data.classMeans.length <= MAX_COLLAPSED_BARS;
  checkbox.nextElementSibling.textContent = `Show ${data.classMeans.length}`;
  checkbox.onchange = drawClassChart;
  (await drawClassChart()).on("plotly_click", ({ points }) => listClass(points[0].customdata));
}

showItemFromUrl();
if (getElement("highest")) renderExtremes();
renderClassLegend();
ignoreRepeatedClicks(".tile, #map, #matches, #classes");
setUpSearch();
setUpShortcuts();
addEventListener("hashchange", showItemFromUrl);

if (getElement("precision")) {
  await loadPlotly();
  await drawPrecisionChart();
  if (getElement("classes")) await setUpClassChart();
}
document.body.dataset.ready = "";
