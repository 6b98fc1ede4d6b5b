// The collection map. A 2-D canvas handles tens of thousands of points without WebGL, and can draw images.

const PICK_RADIUS = 16; // the pointer picks points within this many pixels
const CELL_SIZE = 42; // the side, in pixels, of a grid cell that shows one image
const MAX_LEGEND_CLASSES = 500;

function renderClassLegend() {
  const entries = data.classNames.slice(0, MAX_LEGEND_CLASSES).map((name, index) =>
    createElement("li", { title: name }, createSwatch(data.classColors[index]), truncateText(name, 40)),
  );
  const omittedCount = data.classNames.length - entries.length;
  if (omittedCount) entries.push(createElement("li", {}, `and ${omittedCount.toLocaleString("en")} more`));
  getElement("class-legend").replaceChildren(...entries);
  getElement("class-legend").hidden = !entries.length;
}

const getCellKey = (x, y) => `${Math.floor(x / CELL_SIZE)} ${Math.floor(y / CELL_SIZE)}`;

class CollectionMap {
  constructor(canvas) {
    this.canvas = canvas;
    this.pointIndices = new Map(data.mapItems.map((item, index) => [item, index]));
    this.extent = [1e-3, 1e-3];
    data.xy.forEach((value, offset) => (this.extent[offset % 2] = Math.max(this.extent[offset % 2], value)));
    this.images = new Map();
    this.pointLayer = createElement("canvas"); // cached, since the points change less often than the selection
    this.selectedItem = null;
    this.resetView();
    this.addListeners();
    new ResizeObserver(() => this.scheduleRedraw()).observe(canvas);
  }

  resetView() {
    Object.assign(this, { zoom: 1, center: [0, 0] });
    this.scheduleRedraw();
  }

  updateScale() {
    [this.width, this.height] = [this.canvas.clientWidth, this.canvas.clientHeight];
    const [halfWidth, halfHeight] = [this.width / 2 - 24, this.height / 2 - 24];
    this.scale = this.zoom * Math.min(halfWidth / this.extent[0], halfHeight / this.extent[1]);
  }

  getPointPixel(index) {
    return [
      this.width / 2 + (data.xy[2 * index] - this.center[0]) * this.scale,
      this.height / 2 - (data.xy[2 * index + 1] - this.center[1]) * this.scale,
    ];
  }

  getItemPixel(item) {
    return this.getPointPixel(this.pointIndices.get(item));
  }

  panBy(dx, dy) {
    this.center = [this.center[0] - dx / this.scale, this.center[1] + dy / this.scale];
    this.scheduleRedraw();
  }

  /** Zoom around the pixel `anchor`: by default that of the selected item, if it is visible. */
  zoomBy(factor, anchor = this.getSelectedPixel() ?? [this.width / 2, this.height / 2]) {
    const zoom = Math.min(Math.max(this.zoom * factor, 1), 2000);
    if (zoom === 1) return this.resetView();
    const shift = 1 - zoom / this.zoom;
    this.zoom = zoom;
    this.updateScale();
    this.panBy((anchor[0] - this.width / 2) * shift, (anchor[1] - this.height / 2) * shift);
  }

  isVisible([x, y]) {
    return x >= 0 && y >= 0 && x < this.width && y < this.height;
  }

  getSelectedPixel() {
    const pixel = this.getItemPixel(this.selectedItem);
    return this.isVisible(pixel) ? pixel : null;
  }

  setSelectedItem(item) {
    this.selectedItem = item;
    this.scheduleRedraw({ points: false });
  }

  /** Return the item whose image covers the pixel, or else the nearest item within `maxDistance`. */
  findItem([x, y], maxDistance = PICK_RADIUS) {
    let nearestItem = this.cellItems?.get(getCellKey(x, y));
    if (nearestItem !== undefined) return nearestItem;
    data.mapItems.forEach((item, index) => {
      const [pointX, pointY] = this.getPointPixel(index);
      const distance = Math.hypot(pointX - x, pointY - y);
      if (distance < maxDistance) [nearestItem, maxDistance] = [item, distance];
    });
    return nearestItem;
  }

  scheduleRedraw({ points = true } = {}) {
    this.updateScale();
    this.isLayerStale ||= points;
    this.frameId ??= requestAnimationFrame(() => {
      if (this.isLayerStale) this.drawPoints(this.resetCanvas(this.pointLayer));
      const context = this.resetCanvas(this.canvas);
      context.drawImage(this.pointLayer, 0, 0, this.width, this.height);
      this.drawSelection(context);
      Object.assign(this, { frameId: null, isLayerStale: false });
    });
  }

  /** Resize and clear `canvas`, and return its context in CSS pixels. */
  resetCanvas(canvas) {
    [canvas.width, canvas.height] = [this.width, this.height].map((side) => Math.max(side * devicePixelRatio, 1));
    const context = canvas.getContext("2d");
    context.scale(devicePixelRatio, devicePixelRatio);
    return context;
  }

  drawPoints(context) {
    const radius = Math.min(Math.max((this.width / 7 / Math.sqrt(data.mapItems.length)) * this.zoom ** 0.4, 1.3), 5);
    const showsImages = getElement("map-images")?.checked;
    this.cellItems = new Map();
    Object.assign(context, { globalAlpha: showsImages ? 0.3 : 0.8, lineWidth: radius / 3 });
    data.mapItems.forEach((item, index) => {
      const [x, y] = this.getPointPixel(index);
      if (!this.isVisible([x, y])) return;
      context.fillStyle = getClassColor(item);
      context.beginPath();
      const isSquare = data.hasSeparateQueries && queryRows.has(item);
      if (isSquare) context.rect(x - radius, y - radius, 2 * radius, 2 * radius);
      else context.arc(x, y, radius, 0, 2 * Math.PI);
      context.fill();
      if (isSquare) context.stroke();
      if (showsImages && !this.cellItems.has(getCellKey(x, y)) && getImageUrl(item)) {
        this.cellItems.set(getCellKey(x, y), item);
      }
    });
    context.globalAlpha = 1;
    for (const item of this.cellItems.values()) this.drawImage(context, item);
  }

  drawImage(context, item) {
    if (!this.images.has(item)) {
      this.images.set(item, createElement("img", { onload: () => this.scheduleRedraw(), src: getImageUrl(item) }));
    }
    const image = this.images.get(item);
    if (!image.naturalWidth) return;
    const [x, y] = this.getItemPixel(item).map((value) => value - (value % CELL_SIZE));
    const scale = (CELL_SIZE - 6) / Math.max(image.naturalWidth, image.naturalHeight);
    const [width, height] = [scale * image.naturalWidth, scale * image.naturalHeight];
    const [left, top] = [x + (CELL_SIZE - width) / 2, y + (CELL_SIZE - height) / 2];
    context.fillStyle = getClassColor(item);
    context.fillRect(left - 2, top - 2, width + 4, height + 4);
    context.imageSmoothingEnabled = !isPixelated(image);
    context.drawImage(image, left, top, width, height);
  }

  drawSelection(context) {
    if (!this.pointIndices.has(this.selectedItem)) return;
    const [origin, row] = [this.getItemPixel(this.selectedItem), queryRows.get(this.selectedItem)];
    for (const stage of row === undefined ? [] : data.stages) {
      context.strokeStyle = `${stage.color}70`;
      context.beginPath();
      for (const item of getTopItems(stage, row).filter((result) => this.pointIndices.has(result))) {
        context.moveTo(...origin);
        context.lineTo(...this.getItemPixel(item));
      }
      context.stroke();
    }
    for (const [strokeStyle, lineWidth] of [["#fff", 5], ["#111827", 2.5]]) {
      Object.assign(context, { strokeStyle, lineWidth });
      context.beginPath();
      context.arc(...origin, 9, 0, 2 * Math.PI);
      context.stroke();
    }
  }

  /** Show the tooltip of the item at `pixel`. Hide it if there is no such item, or no `pixel`. */
  updateTooltip(pixel) {
    const [tooltip, item] = [getElement("tooltip"), pixel && this.findItem(pixel)];
    tooltip.hidden = item === undefined;
    this.canvas.style.cursor = tooltip.hidden ? "" : "pointer";
    if (tooltip.hidden) return;
    const thumbnails = getImageUrl(item) ? [createThumbnail(item)] : [];
    tooltip.replaceChildren(...thumbnails, createElement("p", {}, describeItem(item)));
    const getOffset = (pointer, size, limit) =>
      `${pointer + size + 14 < limit ? pointer + 14 : Math.max(pointer - size - 14, 0)}px`;
    tooltip.style.left = getOffset(pixel[0], tooltip.offsetWidth, this.width);
    tooltip.style.top = getOffset(pixel[1], tooltip.offsetHeight, this.height);
  }

  selectNearestItem(pixel, maxDistance) {
    const item = this.findItem(pixel, maxDistance);
    if (item !== undefined) selectItem(item);
  }

  addListeners() {
    const canvas = this.canvas;
    const getEventPixel = (event) => [event.offsetX, event.offsetY];
    let [dragPixel, dragDistance] = [null, 0];
    canvas.onpointerdown = (event) => {
      [dragPixel, dragDistance] = [getEventPixel(event), 0];
      canvas.setPointerCapture(event.pointerId);
    };
    canvas.onpointermove = (event) => {
      if (!dragPixel) return this.updateTooltip(getEventPixel(event));
      const delta = [event.offsetX - dragPixel[0], event.offsetY - dragPixel[1]];
      [dragPixel, dragDistance] = [getEventPixel(event), dragDistance + Math.hypot(...delta)];
      this.updateTooltip();
      this.panBy(...delta);
    };
    canvas.onpointerup = canvas.onpointercancel = () => (dragPixel = null);
    canvas.onpointerleave = () => this.updateTooltip();
    canvas.onclick = (event) => dragDistance < 5 && this.selectNearestItem(getEventPixel(event));
    canvas.onwheel = (event) => {
      if (!event.ctrlKey && !event.metaKey) return;
      event.preventDefault();
      this.zoomBy(Math.exp(-Math.max(-40, Math.min(event.deltaY, 40)) / 100), getEventPixel(event));
    };
    const actions = {
      ArrowLeft: () => this.panBy(40, 0),
      ArrowRight: () => this.panBy(-40, 0),
      ArrowUp: () => this.panBy(0, 40),
      ArrowDown: () => this.panBy(0, -40),
      Enter: () => this.selectNearestItem([this.width / 2, this.height / 2], Infinity),
      "+": (getElement("zoom-in").onclick = () => this.zoomBy(2)),
      "-": (getElement("zoom-out").onclick = () => this.zoomBy(0.5)),
      0: (getElement("zoom-reset").onclick = () => this.resetView()),
    };
    canvas.onkeydown = (event) => dispatchKey(actions, event);
    getElement("map-images")?.addEventListener("change", () => this.scheduleRedraw());
  }
}
