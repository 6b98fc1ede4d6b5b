// The query browser: the selected item, its results at each stage, and the search box.

const MAX_SEARCH_MATCHES = 50;
const MAX_CLASS_MATCHES = 500;
const CLASS_FILTER_PREFIX = "class:";
const MAX_RETRIEVING_QUERIES = 60;
const MAX_PIXELATED_SIDE = 32;
const SCORE_LABELS = { distance: "distances, lower is closer", score: "scores, higher ranks first" };
const RELEVANCE_NAMES = { 1: "right", 0: "wrong", "-1": "ignored" };

const queryRows = new Map(data.queries.map((item, row) => [item, row]));
const depth = data.stages[0].top.length / data.queries.length;
const imageBlocks = new Map();

const getClassName = (item) => data.classNames[data.classIndices[item]] ?? null;
const getClassColor = (item) => data.classColors[data.classIndices[item]];
const describeItem = (item) => data.names[item] + (data.classNames.length ? `, class ${getClassName(item)}` : "");
const getTopItems = (stage, row) => stage.top.slice(row * depth, (row + 1) * depth);
const formatSigned = (value) => (value < 0 ? "−" : "+") + Math.abs(value).toFixed(1);

function formatScore(score) {
  const magnitude = Math.abs(score);
  if (magnitude && (magnitude < 1e-3 || magnitude >= 1e7)) return score.toExponential(3);
  return magnitude < 1e4 ? score.toPrecision(4) : score.toFixed(0);
}

/** Return the data URL of an item's thumbnail, or null if it has none. */
function getImageUrl(item) {
  if (!data.hasImages) return null;
  const block = Math.floor(item / data.imageBlockSize);
  if (!imageBlocks.has(block)) imageBlocks.set(block, getElement(`images-${block}`).textContent.split(" "));
  const encoded = imageBlocks.get(block)[item % data.imageBlockSize];
  return encoded ? `data:image/webp;base64,${encoded}` : null;
}

const isPixelated = (image) => Math.max(image.naturalWidth, image.naturalHeight) <= MAX_PIXELATED_SIDE;

/** Create an item's image, or a placeholder with its name. */
function createThumbnail(item) {
  const src = getImageUrl(item);
  if (src) {
    const onload = ({ target }) => target.classList.toggle("pixelated", isPixelated(target));
    return createElement("img", { className: "thumbnail", alt: "", onload, src });
  }
  const name = createElement("span", {}, data.names[item]);
  const placeholder = createElement("span", { className: "thumbnail placeholder" }, name);
  placeholder.classList.toggle("compact", !data.hasImages);
  placeholder.style.setProperty("--class-color", getClassColor(item));
  return placeholder;
}

function createTile(item, captionLines, { rank = null, relevance = "", score = null, scoreKind } = {}) {
  const scoreText = score === null ? null : formatScore(score);
  const fields = [rank && `Rank ${rank}`, describeItem(item), scoreText && `${scoreKind} ${scoreText}`, relevance];
  const title = fields.filter(Boolean).join(", ");
  const badge = { wrong: "✕", ignored: "–" }[relevance];
  return createElement(
    "button",
    { className: `tile ${relevance}`, title, ariaLabel: title, onclick: () => selectItem(item, { focus: true }) },
    createThumbnail(item),
    badge ? createElement("b", { className: `badge ${relevance}` }, badge) : null,
    rank ? createElement("span", { className: "rank" }, `${rank}`) : null,
    scoreText && createElement("span", { className: "score" }, scoreText),
    ...captionLines.map((line) => createElement("span", { className: "caption" }, createElement("bdi", {}, line))),
  );
}

function createSwatch(color) {
  const swatch = createElement("i", { className: "swatch" });
  swatch.style.background = color;
  return swatch;
}

function createResultRow(stage, summary, tiles) {
  const scoreLabel = stage.scores && SCORE_LABELS[stage.scoreKind];
  const detail = [summary, scoreLabel].filter(Boolean).join(" · ");
  return createElement(
    "div",
    { className: "row", role: "group", ariaLabel: stage.label },
    createElement("h3", {}, createSwatch(stage.color), stage.label, createElement("small", {}, detail)),
    fillTileGroup(createElement("div", { className: "tile-row" }), tiles),
  );
}

/** Return the item's class; without labels, the directory and the file name of its image. */
function getCaptionLines(item) {
  const className = getClassName(item);
  // A bare number could be mistaken for a rank.
  if (className !== null) return [/^-?\d+$/.test(className) ? `class ${className}` : className];
  if (!getImageUrl(item)) return [];
  const name = data.names[item];
  const fileNameStart = name.lastIndexOf("/") + 1;
  return [name.slice(0, fileNameStart), name.slice(fileNameStart)].filter(Boolean);
}

/** Create the tile of `item` for the entry `offset` of a stage's flattened lists. */
function createResultTile(stage, offset, item) {
  const relevance = RELEVANCE_NAMES[stage.hits?.[offset]];
  const [rank, score] = [(offset % depth) + 1, stage.scores?.[offset] ?? null];
  return createTile(item, getCaptionLines(item), { rank, relevance, score, scoreKind: stage.scoreKind });
}

function createStageRow(stage, row) {
  const tiles = getTopItems(stage, row).flatMap((item, column) =>
    item === data.queries[row] ? [] : createResultTile(stage, row * depth + column, item),
  );
  const value = stage.values[row];
  const detail = value === null ? "no match to find" : `${data.queryMeasure} ${value.toFixed(1)}`;
  return createResultRow(stage, data.hasGroundTruth || stage !== data.stages[0] ? detail : "", tiles);
}

/** For an item that has no list: the queries that retrieve it, by ascending rank. */
function createRetrievingQueriesRow(stage, item) {
  const offsets = [];
  for (let offset = stage.top.indexOf(item); offset >= 0; offset = stage.top.indexOf(item, offset + 1)) {
    offsets.push(offset);
  }
  offsets.sort((a, b) => (a % depth) - (b % depth));
  const tiles = offsets
    .slice(0, MAX_RETRIEVING_QUERIES)
    .map((offset) => createResultTile(stage, offset, data.queries[Math.floor(offset / depth)]));
  const subject = `${offsets.length} ${offsets.length === 1 ? "query has" : "queries have"}`;
  return createResultRow(stage, `${subject} it in the top ${depth}`, tiles);
}

function renderItem(item) {
  const row = queryRows.get(item);
  const isQuery = row !== undefined;
  const role = isQuery ? "Query" : data.hasSeparateQueries ? "Not a query here" : "Not a sampled query";
  getElement("query").replaceChildren(
    createThumbnail(item),
    createElement(
      "div",
      {},
      createElement("p", { className: "overline" }, role),
      createElement("p", { id: "query-name" }, data.names[item]),
      data.classNames.length ? createElement("p", { className: "muted" }, `class ${getClassName(item)}`) : null,
      row === data.defaultRow && data.valueName
        ? createElement("p", { id: "query-note", className: "note" }, `The query with the median ${data.valueName}`)
        : null,
    ),
  );
  const container = getElement("rows");
  const restoreFocus = saveTileFocus(container);
  container.replaceChildren(
    ...data.stages.map((stage) => (isQuery ? createStageRow(stage, row) : createRetrievingQueriesRow(stage, item))),
  );
  container.scrollLeft = 0;
  restoreFocus();
  getElement("ignored")?.toggleAttribute("hidden", !container.querySelector(".ignored"));
}

function renderExtremes() {
  const formatValue = (value) =>
    data.hasGain ? formatSigned(value) : data.hasGroundTruth ? value.toFixed(1) : `${value.toFixed(0)}%`;
  for (const [id, rows, emptyText] of [
    ["highest", data.highestRows, data.hasGain ? "No query gained." : "No list changed."],
    ["lowest", data.lowestRows, "No query lost."],
  ]) {
    const tiles = rows.map((row) => createTile(data.queries[row], [formatValue(data.queryValues[row])]));
    fillTileGroup(getElement(id), tiles);
    if (!tiles.length) getElement(id).append(createElement("p", { className: "note" }, emptyText));
  }
}

/** Return the queries whose name or class contains `text`: exact names, exact classes, then substrings. */
function searchQueries(text) {
  const term = text.trim().toLowerCase();
  const [nameMatches, classMatches, partialMatches] = [[], [], []];
  for (const item of term ? data.queries : []) {
    const [name, className] = [data.names[item].toLowerCase(), getClassName(item)?.toLowerCase() ?? ""];
    if (name === term) nameMatches.push(item);
    else if (className === term) classMatches.push(item);
    else if (name.includes(term) || className.includes(term)) partialMatches.push(item);
  }
  return [...nameMatches, ...classMatches, ...partialMatches];
}

/** Return the queries of exactly the class in a `class:NAME` filter; none for any other `text`. */
function filterByClass(text) {
  if (!text.startsWith(CLASS_FILTER_PREFIX)) return [];
  const name = text.slice(CLASS_FILTER_PREFIX.length);
  const className = data.classNames.includes(name) ? name : name.trim();
  return data.queries.filter((item) => getClassName(item) === className);
}

function listClass(name) {
  const input = getElement("search");
  input.value = CLASS_FILTER_PREFIX + name;
  input.focus();
  input.oninput(); // there is no focus event if the input already had the focus
  getElement("browser").scrollIntoView({ block: "nearest" });
}

function setUpSearch() {
  const [input, list] = [getElement("search"), getElement("matches")];
  let matches = [];
  let activeIndex = 0;

  function setExpanded(isExpanded) {
    list.hidden = !isExpanded;
    input.ariaExpanded = isExpanded;
  }
  function activateOption(index) {
    activeIndex = (index + matches.length) % matches.length;
    matches.forEach((_, other) => (list.children[other].ariaSelected = other === activeIndex));
    input.setAttribute("aria-activedescendant", `match-${activeIndex}`);
    list.children[activeIndex]?.scrollIntoView({ block: "nearest" });
  }
  function selectMatch(item) {
    setExpanded(false);
    selectItem(item, { focus: true });
  }
  function createOption(item, index) {
    const properties = { id: `match-${index}`, role: "option", onclick: () => selectMatch(item) };
    const labels = [createElement("span", {}, data.names[item]), createElement("small", {}, getClassName(item))];
    return createElement("li", properties, getImageUrl(item) ? createThumbnail(item) : null, ...labels);
  }

  input.oninput = input.onfocus = () => {
    const classMatches = filterByClass(input.value);
    const allMatches = classMatches.length ? classMatches : searchQueries(input.value);
    matches = allMatches.slice(0, classMatches.length ? MAX_CLASS_MATCHES : MAX_SEARCH_MATCHES);
    const omittedCount = allMatches.length - matches.length;
    list.replaceChildren(...matches.map(createOption));
    if (omittedCount || !matches.length) {
      const note = omittedCount ? `and ${omittedCount.toLocaleString("en")} more` : "No query matches.";
      list.append(createElement("li", { className: "note" }, note));
    }
    setExpanded(input.value.trim() !== "");
    activateOption(0);
  };
  input.onkeydown = (event) => {
    const step = { ArrowDown: 1, ArrowUp: -1 }[event.key];
    if (step) activateOption(activeIndex + step);
    else if (event.key === "Enter" && matches.length) selectMatch(matches[activeIndex]);
    else if (event.key === "Escape") input.blur();
    else return;
    event.preventDefault();
  };
  input.onblur = () => setExpanded(false);
  list.onmousedown = (event) => event.preventDefault(); // otherwise blur would hide the list before the click
}
