// The page of a sweep: the sortable table and the curves.

const MARKER_SYMBOLS = ["circle", "square", "diamond", "triangle-up", "triangle-down"];
const collator = new Intl.Collator("en", { numeric: true });

function compareCells(first, second) {
  const difference = Number(first) - Number(second);
  return Number.isNaN(difference) ? collator.compare(first, second) : difference;
}

/** The first sort is descending for measures and ascending for text columns. Empty cells are always last. */
function sortByColumn(heading) {
  const isAscending = heading.ariaSort ? heading.ariaSort === "descending" : heading.classList.contains("text");
  for (const cell of heading.parentElement.cells) cell.ariaSort = null;
  heading.ariaSort = isAscending ? "ascending" : "descending";
  const body = getElement("runs").tBodies[0];
  const rows = [...body.rows].map((row) => ({ row, text: row.cells[heading.cellIndex].textContent }));
  rows.sort((a, b) => !a.text - !b.text || (isAscending ? 1 : -1) * compareCells(a.text, b.text));
  for (const { row } of rows) body.append(row);
}

function drawPanel(panel, panelIndex) {
  const isCategorical = typeof panel.series[0].x[0] === "string";
  const traces = panel.series.map((series, index) => {
    const color = series.is_reference ? data.referenceColor : data.colors[index % data.colors.length];
    const isReferenceLine = series.is_reference && series.x.length > 1;
    return {
      name: escapePlotlyText(series.label),
      x: isCategorical ? series.x.map(escapePlotlyText) : series.x,
      y: series.mean,
      error_y: { array: series.std, visible: series.std.some(Boolean), color, thickness: 1 },
      mode: isReferenceLine ? "lines" : isCategorical ? "markers" : "lines+markers",
      marker: { color, size: isCategorical ? 11 : 8, symbol: MARKER_SYMBOLS[index % MARKER_SYMBOLS.length] },
      line: { color, width: 2, dash: !series.is_reference ? "solid" : series.label === "Baseline" ? "dash" : "dot" },
    };
  });
  return drawChart(getElement(`panel-${panelIndex}`), traces, {
    xaxis: { ...makeAxisTitle(panel.x_key), type: isCategorical ? "category" : "linear", zeroline: false },
    yaxis: { ...makeAxisTitle(`${panel.measure} (%)`), hoverformat: ".2f" },
    hovermode: "x unified",
  });
}

for (const heading of getElement("runs").tHead.rows[0].cells) heading.onclick = () => sortByColumn(heading);

await loadPlotly();
for (const [panelIndex, panel] of data.panels.entries()) await drawPanel(panel, panelIndex);
document.body.dataset.ready = "";
